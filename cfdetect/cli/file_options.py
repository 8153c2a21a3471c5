"""The options that say how to read a file of slots."""

import argparse
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cfdetect.cli.flags import format_flag
from cfdetect.errors import InputError
from cfdetect.slots import SIDE_ARRAYS, SIDE_AXES

if TYPE_CHECKING:
    from cfdetect.files import SlotFile

_ARRAY_DESCRIPTIONS = {
    "y": "the received symbols (default: y or Y)",
    "pilots": "the pilot matrix (default: pilots, S or Phi)",
    **{name: each.option_help for name, each in SIDE_ARRAYS.items() if each.option_help},
}


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that name a file's arrays and give their axes and units."""
    group = parser.add_argument_group(
        "reading a file",
        "An ARRAY is a variable in the file, another file (CSV too), FILE:VARIABLE, or none.",
    )
    for role, description in _ARRAY_DESCRIPTIONS.items():
        group.add_argument(
            format_flag(role), type=parse_number_or_text, metavar="ARRAY", help=description
        )
    group.add_argument(
        "--axes",
        action="append",
        default=[],
        help="the stored order of y's axes (default: inferred), "
        "such as symbol,antenna,ap,slot or 'symbol,ap*antenna'; "
        "repeat it for other arrays, as in gain=user,ap or pilots=user,symbol",
    )
    group.add_argument("--antennas", type=int, metavar="N", help="antennas per AP")
    group.add_argument(
        "--gain-unit",
        type=str.lower,
        choices=("linear", "db"),
        help="default: inferred from the values",
    )
    group.add_argument(
        "--no-pilot-check", action="store_true", help="continue even if the pilots do not fit"
    )


@contextmanager
def open_file(
    path: str, args: argparse.Namespace, side: Collection[str] = tuple(SIDE_AXES)
) -> Iterator[SlotFile]:
    """Opens a file of slots as the options describe, and prints how it was read."""
    from cfdetect.files import open_slots

    sources = {role: getattr(args, role) for role in _ARRAY_DESCRIPTIONS}
    with open_slots(
        path, axes=args.axes, antennas=args.antennas, gain_unit=args.gain_unit, side=side, **sources
    ) as file:
        print(file.describe())
        yield file


def parse_number_or_text(text: str) -> float | str:
    """Returns an option's value as a number if it is one, and otherwise unchanged."""
    try:
        return float(text)
    except ValueError:
        return text


def check_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[object]) -> None:
    """Raises `InputError` if an output is an input, under any of its names, or is repeated."""
    sources = [str(each) for each in inputs]
    # What precedes a colon may be a file too, as in FILE:VARIABLE.
    input_paths = sources + [source.rpartition(":")[0] for source in sources]
    output_paths = [Path(each).expanduser() for each in outputs if each is not None]
    for output in output_paths:
        if any(_is_same_file(output, each) for each in input_paths):
            raise InputError(f"{output} is an input, and is never overwritten: choose another name")
        if [each.resolve() for each in output_paths].count(output.resolve()) > 1:
            raise InputError(f"{output} is named for two outputs")


def _is_same_file(output: Path, other: str) -> bool:
    try:
        return output.samefile(Path(other).expanduser())
    except OSError, RuntimeError:  # An option's value need not be a path at all.
        return False
