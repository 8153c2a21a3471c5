"""The options that `evaluate` and `sweep` share."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cfdetect.cli.file_options import check_outputs
from cfdetect.detectors import DETECTOR_NAMES
from cfdetect.errors import InputError, import_extra
from cfdetect.evaluation.detector_selection import DEFAULT_DETECTORS
from cfdetect.evaluation.settings import (
    DEFAULT_ADAPT_SLOTS,
    DEFAULT_FALSE_ALARMS,
    DEFAULT_SLOT_COUNT,
)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that choose the detectors, the slots, the workers and the output."""
    parser.add_argument(
        "--detector",
        action="append",
        metavar="NAME",
        help=f"repeatable: one of {', '.join(DETECTOR_NAMES)}, with any options as "
        "NAME,KEY=VALUE; a saved model; MODULE:FUNCTION; or all, for every one that can run on "
        f"this input (default: {', '.join(DEFAULT_DETECTORS)})",
    )
    parser.add_argument(
        "--slots",
        type=float,
        metavar="N",
        help=f"test slots (default: {DEFAULT_SLOT_COUNT}, or all that are stored)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--false-alarm",
        type=parse_rates,
        action="extend",
        metavar="RATE,...",
        help=f"the rates to report (default: {','.join(map(str, DEFAULT_FALSE_ALARMS))})",
    )
    parser.add_argument(
        "--calibrate",
        type=float,
        default=0,
        metavar="N",
        help="also set thresholds on N separate labelled slots, and report the rates they give",
    )
    parser.add_argument(
        "--adapt-slots",
        type=float,
        default=DEFAULT_ADAPT_SLOTS,
        metavar="N",
        help=f"unlabelled slots that an adaptive detector adapts to first "
        f"(default: {DEFAULT_ADAPT_SLOTS})",
    )
    parser.add_argument(
        "--no-offset-search",
        action="store_true",
        help="assume synchronous users, to measure the cost of ignoring delay and frequency "
        "offset; for one detector, use NAME,offsets=ignore",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument(
        "--out",
        type=Path,
        default="results",
        metavar="DIR",
        help="the output directory (default: results)",
    )
    parser.add_argument(
        "--linear", action="store_true", help="plot the probability of detection on a linear axis"
    )


def parse_rates(text: str) -> list[float]:
    """Parses comma-separated false-alarm rates."""
    return [float(part) for part in text.split(",")]


@contextmanager
def open_run_options(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the options as keyword arguments, and keeps any cluster connected meanwhile."""
    with ExitStack() as stack:
        executor = None
        if args.scheduler:
            distributed = import_extra("distributed", "dask")
            try:
                client = distributed.Client(args.scheduler, set_as_default=False)
            except ValueError as error:
                raise InputError(f"{args.scheduler} is not a Dask address: {error}") from None
            executor = stack.enter_context(client).get_executor(pure=False)
            print(f"Connected to {args.scheduler}, with {len(client.nthreads())} workers so far")
        yield {
            "detectors": args.detector,
            "num_slots": args.slots,
            "seed": args.seed,
            "false_alarms": args.false_alarm or DEFAULT_FALSE_ALARMS,
            "adapt_slots": args.adapt_slots,
            "calibration_slots": args.calibrate,
            "offset_range": None if args.no_offset_search else "auto",
            "executor": executor,
            "progress": True,
        }


def resolve_output_paths(
    args: argparse.Namespace, names: Iterable[str], inputs: Iterable[object]
) -> list[Path]:
    """Returns the paths of `names` in `--out`, after checking they are writable and not inputs."""
    paths = [args.out / name for name in names]
    check_outputs(paths, [*inputs, *(args.detector or [])])
    existing_directory = next(each for each in (args.out, *args.out.parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=existing_directory).close()
    except OSError as error:
        raise InputError(f"cannot write into {existing_directory}: {error.strerror}") from None
    for path in filter(Path.is_dir, paths):
        raise InputError(f"{path} is a directory: choose another --out")
    return paths


def print_output_paths(paths: Sequence[Path], backup_paths: Sequence[Path]) -> None:
    """Prints the files that were written, and the new names of their previous versions."""
    print("\nWrote", ", ".join(map(str, paths)))
    if backup_paths:
        print("Kept the previous output as", ", ".join(map(str, backup_paths)))
