"""Times cfdetect, and prints Markdown tables."""

import argparse
import importlib
import os
import runpy
import types
from pathlib import Path

from benchmarks.markdown import print_header, print_row

# These are timed against baselines, side by side in one process.
RATIOS = ("simulator", "cnn", "detectors")
REPORTS = ("interfaces", "scaling")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--reference",
        type=Path,
        help="the Python file of plain NumPy baselines; without it, the ratios are skipped",
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="NAME",
        help=f"one of {', '.join(RATIOS + REPORTS)}, or one detector's name; may be repeated",
    )
    parser.add_argument("--repeats", type=int, default=5, help="timings of each side (default 5)")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    # These pin OpenBLAS to older kernels and so slow the baselines. NumPy reads them as it loads.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from cfdetect.detectors import DETECTOR_NAMES

    selected_names = set(args.only or (RATIOS + REPORTS if args.reference else REPORTS))
    for name in selected_names - {*RATIOS, *REPORTS, *DETECTOR_NAMES}:
        parser.error(f"there is no benchmark {name!r}")
    if selected_names - set(REPORTS):
        if not args.reference or not args.reference.is_file():
            parser.error("the ratios need --reference to name a file of baselines")
        _print_ratios(args.reference, selected_names - set(REPORTS), args.repeats)
    for module in (module for module in REPORTS if module in selected_names):
        importlib.import_module(f"benchmarks.{module}").print_report()


def _print_ratios(reference: Path, selected_names: set[str], repeats: int) -> None:
    from benchmarks import harness

    selected_modules = {name if name in RATIOS else "detectors" for name in selected_names}
    baselines = types.SimpleNamespace(**runpy.run_path(str(reference)))
    print_header(*harness.HEADER)
    for module in (module for module in RATIOS if module in selected_modules):
        for case in importlib.import_module(f"benchmarks.{module}").generate_cases(baselines):
            if module in selected_names or case.name in selected_names:
                print_row(*harness.format_row(case, *harness.measure_rates(case, repeats)))


if __name__ == "__main__":
    main()
