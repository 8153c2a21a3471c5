"""The options that state the delays and frequency offsets to search."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from cfdetect.cli.flags import format_flag
from cfdetect.cli.options import get_explicit_options
from cfdetect.errors import InputError
from cfdetect.offsets import PILOT_DOMAINS, OffsetRange

if TYPE_CHECKING:
    from cfdetect.detection.offset_selection import OffsetRangeSpec


def add_offset_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds an option for each field of `OffsetRange`, and `--no-offset-search`."""
    group = parser.add_argument_group(
        "delay and frequency offset",
        "By default their range is estimated from FILE. If part of it is stated, the rest is 0.",
    )
    group.add_argument(
        "--pilot-domain",
        choices=PILOT_DOMAINS,
        help="whether a pilot's symbols are consecutive samples or adjacent subcarriers "
        "(default: inferred with an estimated range, and time with a stated one)",
    )
    group.add_argument(
        "--delay-symbols",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the range of a user's delay",
    )
    group.add_argument(
        "--delay-spread-symbols",
        type=float,
        metavar="SPREAD",
        help="the largest excess delay of a path",
    )
    group.add_argument(
        "--frequency-offset-cycles",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the range of a user's frequency offset, in cycles over the pilot",
    )
    group.add_argument(
        "--integer-delays",
        action="store_true",
        default=None,
        help="search only integer numbers of symbols from the lowest stated delay",
    )
    group.add_argument(
        "--no-offset-search", action="store_true", help="treat the users as synchronous"
    )


def build_offset_range(args: argparse.Namespace) -> OffsetRangeSpec:
    """Returns the stated range, None if the search is off, and otherwise `"auto"`.

    Raises:
        InputError: The options conflict, or the range is invalid.
    """
    fields = get_explicit_options(args, tuple(f.name for f in dataclasses.fields(OffsetRange)))
    if args.no_offset_search:
        if fields:
            raise InputError(f"--no-offset-search conflicts with {format_flag(min(fields))}")
        return None
    if args.integer_delays and not fields.keys() & {"delay_symbols", "delay_spread_symbols"}:
        raise InputError("--integer-delays needs --delay-symbols or --delay-spread-symbols")
    return OffsetRange(**fields) if fields.keys() - {"pilot_domain"} else "auto"
