"""The inputs of `cfdetect detect`: files of slots, or recordings."""

import argparse
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from cfdetect.cli.file_options import open_file
from cfdetect.cli.recording_options import (
    RADIO_OPTIONS,
    WAVEFORM_OPTIONS,
    open_recording_files,
    reject_recording_options,
)
from cfdetect.errors import InputError
from cfdetect.files import SlotFile
from cfdetect.files.multiple_files import SlotFileGroup
from cfdetect.recordings import RecordedSlots
from cfdetect.recordings.reader import is_sigmf_path


def open_inputs(
    args: argparse.Namespace, side: Collection[str], stack: ExitStack
) -> SlotFile | SlotFileGroup | RecordedSlots:
    """Opens `args.files` as the APs of one network, until `stack` closes.

    Args:
        args: The parsed options.
        side: The side information that the detector needs.
        stack: Keeps the files open.

    Raises:
        InputError: The files are unreadable or inconsistent, or the options do not apply to them.
    """
    if args.slot_period_samples is not None:
        if args.calibration:
            raise InputError("--calibration is for files of slots, not for recordings")
        return open_recording_files(args, stack)
    remedy = "add --slot-period-samples"
    if sigmf_paths := list(filter(is_sigmf_path, args.files)):
        raise InputError(f"{sigmf_paths[0]} is a continuous recording", remedy=remedy)
    names = (*WAVEFORM_OPTIONS, *RADIO_OPTIONS, "diagnostics", "annotations")
    reject_recording_options(args, names, remedy)
    if len({Path(path).resolve() for path in args.files}) < len(args.files):
        raise InputError("a file is given twice: name each AP's file once")
    files = [stack.enter_context(open_file(path, args, side)) for path in args.files]
    return files[0] if len(files) == 1 else SlotFileGroup(files, args.files)
