"""`cfdetect plot`: one figure from stored results."""

import argparse
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from cfdetect.cli.file_options import check_outputs
from cfdetect.detectors import load_detector
from cfdetect.errors import InputError
from cfdetect.result import RESULT_FILE, Result
from cfdetect.result.sweep_result import RESULT_FILE as SWEEP_FILE
from cfdetect.result.sweep_result import SweepResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cfdetect.detectors.adaptive import AdaptiveDetector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="+",
        type=Path,
        metavar="RESULT",
        help=f"a {RESULT_FILE} or {SWEEP_FILE}, its directory, or a site profile",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .png, .pdf or .svg file (default: plot.png, beside the first result)",
    )
    parser.add_argument(
        "--linear", action="store_true", help="show the probability of detection on a linear axis"
    )
    parser.add_argument(
        "--label",
        action="append",
        metavar="TEXT",
        help="a result's name in the legend; give one for each (default: its scenario)",
    )


def run_command(args: argparse.Namespace) -> None:
    from cfdetect.plots import save_figure

    paths = [_find_result_file(path) if path.is_dir() else path for path in args.results]
    output_path = args.out or paths[0].with_name("plot.png")
    check_outputs([output_path], paths)
    save_figure(_build_figure(paths, args), output_path)
    print("Wrote", output_path)


def _build_figure(paths: list[Path], args: argparse.Namespace) -> Figure:
    from cfdetect.plots import plot_roc, plot_site, plot_sweep

    if any(map(_is_site_profile, paths)):
        if len(paths) > 1:
            raise InputError("a site profile cannot be plotted with other results")
        return plot_site(cast("AdaptiveDetector", load_detector(paths[0])))
    sweeps = [SweepResult.load(path) for path in paths if path.suffix == ".json"]
    results = [Result.load(path) for path in paths if path.suffix != ".json"]
    if sweeps and results:
        raise InputError("sweeps and evaluations cannot share a plot")
    options = {"linear": args.linear, "labels": args.label}
    return plot_sweep(*sweeps, **options) if sweeps else plot_roc(*results, **options)


def _is_site_profile(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "site_format_version.npy" in archive.namelist()
    return False


def _find_result_file(directory: Path) -> Path:
    names = (RESULT_FILE, SWEEP_FILE)
    paths = [directory / name for name in names if (directory / name).exists()]
    if len(paths) != 1:
        contents = "both {} and {}: name one" if paths else "neither {} nor {}"
        raise InputError(f"{directory} holds {contents.format(*names)}")
    return paths[0]
