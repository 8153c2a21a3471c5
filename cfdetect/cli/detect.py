"""`cfdetect detect`: from received symbols or recordings to the active users."""

import argparse
import dataclasses
import json
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from cfdetect.cli.file_options import (
    add_file_arguments,
    check_outputs,
    open_file,
    parse_number_or_text,
)
from cfdetect.cli.offset_options import add_offset_arguments, build_offset_range
from cfdetect.cli.recording_options import add_recording_arguments
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange

if TYPE_CHECKING:
    from cfdetect.detection.pipeline import DetectionPipeline, Detections
    from cfdetect.detection.thresholds import Threshold

_OUTPUT_ARRAYS = ("scores", "active", "delay_symbols", "frequency_offset_cycles", "channel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a .npz, .npy, .mat or HDF5 file of slots, or a recording; several are several APs",
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE",
        help=".csv for one row per detection; .npz, .mat or .h5 for arrays [slot, user]",
    )
    parser.add_argument(
        "--estimate-channels",
        action="store_true",
        help="also write the detected users' channels, to a .npz, .mat or .h5 file",
    )
    parser.add_argument(
        "--number-from",
        type=int,
        choices=(0, 1),
        default=0,
        help="the number of the first slot and user in a list of detections (default: 0)",
    )
    parser.add_argument(
        "--detector",
        default="unfolded",
        metavar="NAME",
        help="a name, a saved model, a site profile or MODULE:FUNCTION (default: unfolded)",
    )
    parser.add_argument(
        "--save-site",
        metavar="SITE.npz",
        help="save the site profile that --detector adaptive estimates from FILE",
    )
    group = parser.add_argument_group("the threshold", "By default it is set from FILE itself.")
    group.add_argument(
        "--false-alarm",
        type=float,
        metavar="RATE",
        help="the fraction of inactive users to declare active (default: 1e-3)",
    )
    method = group.add_mutually_exclusive_group()
    method.add_argument(
        "--decoys",
        metavar="FILE[:VARIABLE]",
        help="calibrate it on these unassigned pilots",
    )
    method.add_argument(
        "--calibration",
        metavar="FILE",
        help="calibrate it on these labelled slots, which are read with the same options",
    )
    method.add_argument(
        "--threshold", type=parse_number_or_text, help="a saved threshold, or a number"
    )
    group.add_argument("--save-threshold", metavar="FILE.json", help="save it for --threshold")
    add_offset_arguments(parser)
    add_file_arguments(parser)
    add_recording_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    from cfdetect.cli.detection_inputs import open_inputs
    from cfdetect.cli.recording_outputs import RecordingOutputs, check_recording_outputs
    from cfdetect.detection.pipeline import DetectionPipeline
    from cfdetect.detection.preparation import requires_adaptation
    from cfdetect.detection.thresholds import Threshold
    from cfdetect.detectors.registry import load_detector
    from cfdetect.files.decisions import write_decisions
    from cfdetect.files.variables import read_decoys
    from cfdetect.recordings import RecordedSlots

    _validate_output_options(args)
    check_recording_outputs(args)
    offset_range = build_offset_range(args)
    detector = load_detector(args.detector)
    with ExitStack() as stack:
        file = open_inputs(args, detector.needs, stack)
        recording_outputs = None
        if isinstance(file, RecordedSlots):
            recording_outputs = RecordingOutputs(file, args)
            if isinstance(offset_range, OffsetRange):
                offset_range = dataclasses.replace(offset_range, pilot_domain=args.pilot_domain)
            if offset_range != "auto":
                file = file.fit_window(offset_range)
        inputs = [*file.paths, args.pilots, args.detector, args.threshold, args.decoys]
        labelled = None
        if args.calibration:
            side = (*detector.needs, "active")
            labelled = stack.enter_context(open_file(args.calibration, args, side))
            inputs += labelled.paths
        outputs = [
            args.out,
            args.save_site,
            args.save_threshold,
            args.diagnostics,
            args.annotations,
        ]
        check_outputs(outputs, inputs)
        pipeline = DetectionPipeline(
            file,
            detector,
            args.false_alarm,
            adapt=requires_adaptation(args.detector),
            offset_range=offset_range,
            pilot_domain=args.pilot_domain,
            decoys=None if args.decoys is None else read_decoys(args.decoys, len(file.pilots)),
            threshold=args.threshold,
            labelled=labelled,
            pilot_check=not args.no_pilot_check,
            progress=True,
        )
        batches = map(_get_output_arrays, pipeline.iterate_detections(args.estimate_channels))
        write_decisions(
            args.out,
            recording_outputs.process_batches(batches) if recording_outputs else batches,
            len(file),
            args.number_from,
            threshold=float(pipeline.threshold),
            detector=detector.name,
            offset_range=json.dumps((pipeline.detector.offset_range or OffsetRange()).to_dict()),
        )
        if recording_outputs:
            recording_outputs.write_files(pipeline.source, float(pipeline.threshold))

    _print_corrections(pipeline, args.number_from)
    _print_offset_range(pipeline)
    if pipeline.is_threshold_recomputed:
        print(f"{args.threshold} does not give its rate on these slots, so it was recomputed")
    if isinstance(pipeline.threshold, Threshold):
        _print_threshold(pipeline.threshold)
        if args.save_threshold:
            pipeline.threshold.save(args.save_threshold)
    if args.save_site:
        pipeline.detector.save(args.save_site)  # type: ignore[attr-defined]
    print(
        f"Wrote {args.out}: {pipeline.detection_count:,} detections by {detector.name}, "
        f"{pipeline.detection_count / len(file):.1f} per slot"
    )


def _validate_output_options(args: argparse.Namespace) -> None:
    from cfdetect.files.decisions import CHANNEL_SUFFIXES, DECISION_SUFFIXES
    from cfdetect.files.writer import check_suffix

    suffix = check_suffix(args.out, DECISION_SUFFIXES)
    if args.estimate_channels and suffix not in CHANNEL_SUFFIXES:
        raise InputError(f"--estimate-channels needs an --out of type {' '.join(CHANNEL_SUFFIXES)}")
    if args.save_site:
        check_suffix(args.save_site, (".npz",))
        if args.detector.partition(",")[0] != "adaptive":
            raise InputError("--save-site needs --detector adaptive")
    if args.save_threshold and isinstance(args.threshold, float):
        raise InputError("--save-threshold cannot store a threshold that is only a number")


def _get_output_arrays(detections: Detections) -> dict[str, np.ndarray]:
    arrays = {name: getattr(detections, name) for name in _OUTPUT_ARRAYS}
    return {name: array for name, array in arrays.items() if array is not None}


def _print_corrections(pipeline: DetectionPipeline, first_index: int) -> None:
    for line in pipeline.source.describe_corrections(first_index):
        print(line)
    counts = enumerate(pipeline.outage_counts, first_index)
    if outages := [f"AP {ap} in {count:,}" for ap, count in counts if count]:
        print(
            f"Excluded from the slots where it was constant, all zero or NaN: {', '.join(outages)}"
        )


def _print_offset_range(pipeline: DetectionPipeline) -> None:
    if offset_range := pipeline.detector.offset_range:
        print(f"Searched offsets: {offset_range.describe()}")
    elif pipeline.is_synchronous_assumed:
        print(
            "Assumed synchronous users: the slots are too few or too weak to estimate offsets "
            "from. To search some, add --delay-symbols or --frequency-offset-cycles"
        )
    else:
        print("Searched no offsets: the users were treated as synchronous")


def _print_threshold(threshold: Threshold) -> None:
    metadata = threshold.basis
    print(
        f"Threshold {threshold:.4g} for a false-alarm rate of {metadata.false_alarm:g}, "
        f"from {metadata.method} ({metadata.num_scores:,} scores)"
    )
    if metadata.user_offsets:
        user_count = np.count_nonzero(metadata.user_offsets)
        print(f"The scores of {user_count} users are offset, so that each user has that rate")
