"""Reproduces the paper's Fig. 3 and Fig. 4, and compares the published and measured values.

Models and evaluations are kept, so running the script again resumes it. Each curve and its budgets
go into results.csv, from which the figures and the table are made. A run replaces the curves that
it measures and keeps the others. The `widened` detector is the one-antenna CNN resized to several
antennas, without further training.

python examples/reproduce_paper.py                          all of it, in some hours
python examples/reproduce_paper.py --quick                  the same steps with minimal budgets
python examples/reproduce_paper.py --antennas 1 --shipped   one antenna, in some minutes
python examples/reproduce_paper.py --antennas 2 --aps 20    one model and its curves
python examples/reproduce_paper.py --antennas               only the figures and the table
"""

import argparse
from pathlib import Path

from paper_reproduction.curves import (
    LABEL_COLUMNS,
    METRIC_COLUMNS,
    read_curves,
)
from paper_reproduction.experiment import Experiment
from paper_reproduction.figures import (
    LINE_STYLES,
    plot_figure_3,
    plot_figure_4,
)
from paper_reproduction.settings import (
    ANTENNAS,
    APS,
    BASE_APS,
    FULL_BUDGET,
    QUICK_BUDGET,
)
from paper_reproduction.table import format_table

import cfdetect
from cfdetect.atomic import atomic_path
from cfdetect.tables import write_csv


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--quick", action="store_true", help="minimal budgets, only to check that it runs"
    )
    parser.add_argument(
        "--shipped", action="store_true", help="use the pretrained CNN (1 antenna, 20 APs)"
    )
    parser.add_argument(
        "--antennas",
        type=int,
        nargs="*",
        choices=ANTENNAS,
        default=ANTENNAS,
        help="the antenna counts to run",
    )
    parser.add_argument(
        "--aps", type=int, nargs="*", choices=APS, default=APS, help="the AP counts to run"
    )
    parser.add_argument(
        "--detectors",
        nargs="*",
        choices=LINE_STYLES,
        default=LINE_STYLES,
        help="the detectors to run",
    )
    parser.add_argument(
        "--slots",
        type=int,
        nargs=3,
        metavar=("N1", "N2", "N3"),
        help="training slots at 20 APs, by antenna count",
    )
    parser.add_argument(
        "--fine-tune", type=int, metavar="SLOTS", help="fine-tuning slots at each other AP count"
    )
    parser.add_argument(
        "--test", type=int, metavar="SLOTS", help="validation slots, and test slots"
    )
    parser.add_argument(
        "--runs",
        type=Path,
        help="directory for models and scores (default: runs/paper or runs/quick)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="directory for results.csv, the figures and the table (default: as --runs)",
    )
    quick = parser.parse_args().quick
    parser.set_defaults(
        **(QUICK_BUDGET if quick else FULL_BUDGET), runs="runs/quick" if quick else "runs/paper"
    )
    return parser.parse_args()


def main():
    args = parse_arguments()
    output_directory = args.out or args.runs
    for aps in sorted(args.aps, key=lambda aps: aps != BASE_APS):
        for antennas in args.antennas:
            for key, curve in Experiment(antennas, aps, args).measure_curves():
                curves = read_curves(output_directory / "results.csv") | {key: curve}
                rows = (row.values() for each in sorted(curves) for row in curves[each])
                write_csv(output_directory / "results.csv", LABEL_COLUMNS + METRIC_COLUMNS, rows)

    curves = read_curves(output_directory / "results.csv")
    text = format_table(curves)
    for name, figure in (("fig3.png", plot_figure_3(curves)), ("fig4.png", plot_figure_4(curves))):
        with atomic_path(output_directory / name) as temporary_path:
            figure.savefig(temporary_path, dpi=150)
    with atomic_path(output_directory / "table.md") as temporary_path:
        temporary_path.write_text(text)
    print(f"{text}\nWrote fig3.png, fig4.png and table.md in {output_directory}")


if __name__ == "__main__":
    try:
        main()
    except cfdetect.InputError as error:
        raise SystemExit(error) from None
