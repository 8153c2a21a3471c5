"""The options that describe continuous recordings."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from cfdetect.cli.flags import format_flag
from cfdetect.cli.options import get_explicit_options
from cfdetect.errors import InputError

if TYPE_CHECKING:
    from cfdetect.recordings import RecordedSlots
    from cfdetect.recordings.waveforms import Waveform

_SINGLE_CARRIER_OPTIONS = ("samples_per_symbol", "rolloff")
_OFDM_OPTIONS = ("fft_size", "cyclic_prefix_samples", "subcarriers")
WAVEFORM_OPTIONS = (*_SINGLE_CARRIER_OPTIONS, *_OFDM_OPTIONS, "sample_rate_hz")
RADIO_OPTIONS = ("sample_format", "start_sample", "radio_offset_hz", "clock_drift_ppm")
_SLOT_FILE_OPTIONS = ("gain", "noise_power", "activity_prob", "gain_unit")
_MAX_SUBCARRIER_COUNT = 2**16


def add_waveform_arguments(
    parser: argparse.ArgumentParser, description: str
) -> argparse._ArgumentGroup:
    """Adds the slot period and the waveform, and returns their group."""
    group = parser.add_argument_group("continuous recordings", description)
    group.add_argument(
        "--slot-period-samples", type=float, metavar="N", help="from one slot's start to the next"
    )
    group.add_argument("--sample-rate-hz", type=float, metavar="RATE", help="the sample rate")
    group.add_argument(
        "--samples-per-symbol",
        type=int,
        metavar="N",
        help="single carrier: above 1, the pulse is a root-raised cosine (default: 1)",
    )
    group.add_argument("--rolloff", type=float, help="of that pulse (default: 0.35)")
    group.add_argument(
        "--fft-size", type=int, metavar="N", help="OFDM: the pilot is one symbol of this size"
    )
    group.add_argument("--cyclic-prefix-samples", type=int, metavar="N", help="OFDM (default: 0)")
    group.add_argument(
        "--subcarriers",
        type=_parse_subcarriers,
        metavar="LIST",
        help="OFDM: the subcarrier of each pilot symbol, with 0 at the carrier and inclusive "
        "ranges, such as -20:-1,1:20 (default: adjacent and centred)",
    )
    return group


def add_recording_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options of `cfdetect detect` for recordings."""
    group = add_waveform_arguments(
        parser,
        "With --slot-period-samples, each FILE is one radio's stream. A LIST of known values has "
        "one number, or one per radio with commas between them.",
    )
    group.add_argument(
        "--sample-format",
        metavar="FORMAT",
        help="of raw IQ files: fc32, fc64, sc16, sc8, cu8 or a SigMF data type",
    )
    for name, description in {
        "start_sample": "the sample index of slot 0",
        "radio_offset_hz": "the frequency at which the users' carrier appears",
        "clock_drift_ppm": "by how much the sample clock is fast",
    }.items():
        group.add_argument(
            format_flag(name),
            type=_parse_numbers,
            metavar="LIST",
            help=f"{description} (default: estimated)",
        )
    group.add_argument(
        "--diagnostics", metavar="FIGURE", help="plot timing, offsets, scores and activity"
    )
    group.add_argument(
        "--annotations", metavar="NEW.sigmf-meta", help="also write the detections as SigMF"
    )


def build_waveform(args: argparse.Namespace) -> Waveform:
    """Returns the waveform that the options state. Raises `InputError` if they conflict."""
    from cfdetect.recordings import Ofdm, SingleCarrier

    single_carrier = get_explicit_options(args, _SINGLE_CARRIER_OPTIONS)
    ofdm = get_explicit_options(args, _OFDM_OPTIONS)
    if not ofdm:
        if args.rolloff is not None and args.samples_per_symbol in (None, 1):
            raise InputError("--rolloff needs --samples-per-symbol above 1")
        return SingleCarrier(**single_carrier)
    if single_carrier:
        raise InputError(
            f"{format_flag(min(single_carrier))} is for a single carrier, and "
            f"{format_flag(min(ofdm))} is for OFDM"
        )
    if args.fft_size is None:
        raise InputError(f"{format_flag(min(ofdm))} needs --fft-size")
    return Ofdm(**ofdm)


def reject_recording_options(args: argparse.Namespace, names: Sequence[str], remedy: str) -> None:
    """Raises `InputError` if any of the options `names` is given."""
    if options := get_explicit_options(args, tuple(names)):
        raise InputError(f"{format_flag(min(options))} is for recordings", remedy=remedy)


def open_recording_files(args: argparse.Namespace, stack: ExitStack) -> RecordedSlots:
    """Synchronizes `args.files` as the options describe, and prints the result."""
    from cfdetect.recordings import open_recordings

    for name in _SLOT_FILE_OPTIONS:
        if getattr(args, name):
            raise InputError(f"{format_flag(name)} is for files of slots, not for recordings")
    waveform = build_waveform(args)
    if args.pilot_domain not in (None, waveform.pilot_domain):
        raise InputError(
            f"--pilot-domain {args.pilot_domain} conflicts with the waveform, whose pilots are in "
            f"the {waveform.pilot_domain} domain"
        )
    args.pilot_domain = waveform.pilot_domain
    errors = []
    for pilots in _read_pilot_orientations(args, stack):
        recordings = open_recordings(
            args.files,
            pilots,
            args.slot_period_samples,
            waveform=waveform,
            antennas=args.antennas,
            variable=None if args.y is None else str(args.y),
            progress=True,
            **get_explicit_options(args, (*RADIO_OPTIONS, "sample_rate_hz")),
        )
        try:
            slots = stack.enter_context(recordings)
        except InputError as error:
            errors.append(error)
        else:
            print(slots.describe(args.number_from))
            return slots
    raise errors[0]


def _read_pilot_orientations(args: argparse.Namespace, stack: ExitStack) -> list[np.ndarray]:
    """Returns the possible matrices `[symbol, user]`. Synchronization rejects the wrong one."""
    from cfdetect.files.layout import parse_axes, read_values
    from cfdetect.files.variables import find_in_file

    if not isinstance(args.pilots, str):
        raise InputError("recordings need the pilot matrix", remedy="add --pilots FILE")
    matrix = read_values(find_in_file(args.pilots, "pilots", stack), "pilots")
    if matrix.ndim != 2:
        raise InputError(f"{args.pilots} must have two axes, but has shape {matrix.shape}")
    orientations = {"symbol,user": matrix, "user,symbol": matrix.T}
    remedy = " or ".join(f"--axes pilots={axes}" for axes in orientations)
    if stated_axes := parse_axes(args.axes):
        if stated_axes.keys() != {"pilots"} or stated_axes["pilots"] not in orientations:
            raise InputError("recordings take only the pilots' axes", remedy=f"give {remedy}")
        return [orientations[stated_axes["pilots"]]]
    if len(matrix) <= matrix.shape[1]:
        return [matrix]
    if args.start_sample is not None:
        raise InputError(f"{args.pilots} has more rows than columns", remedy=f"add {remedy}")
    return [matrix.T, matrix]


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers") from None


def _parse_subcarriers(text: str) -> list[int]:
    indices: list[int] = []
    for part in text.split(","):
        first, separator, last = part.partition(":")
        try:
            span = range(int(first), int(last if separator else first) + 1)
        except ValueError:
            span = range(0)
        if not span or span.stop - span.start + len(indices) > _MAX_SUBCARRIER_COUNT:
            raise argparse.ArgumentTypeError(f"{part!r} is not an index or a range FIRST:LAST")
        indices += span
    return indices
