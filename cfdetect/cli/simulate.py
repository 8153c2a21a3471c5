"""`cfdetect simulate`: a scenario's test slots, written to a file or as recordings."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from cfdetect.cli.file_options import check_outputs
from cfdetect.cli.options import add_scenario_arguments, build_scenario, get_scenario_inputs
from cfdetect.cli.recording_options import (
    WAVEFORM_OPTIONS,
    add_waveform_arguments,
    reject_recording_options,
)
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

_RECORDING_SUFFIX = ".sigmf-meta"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario_arguments(parser)
    parser.add_argument(
        "--slots", type=float, required=True, metavar="N", help="the number of slots"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="as for evaluate (default: 0)"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="a .npz, .npy, .mat, .h5 or .sigmf-meta file"
    )
    parser.add_argument(
        "--mat73",
        action="store_true",
        help="write .mat version 7.3, which is the default above 512 MiB",
    )
    group = add_waveform_arguments(
        parser,
        "--out rx.sigmf-meta writes one SigMF recording per AP, from rx0.sigmf-meta, each with its "
        "own start, clock drift, frequency offset, DC offset and gain. The slots, pilots and "
        "labels go to rx.npz.",
    )
    group.add_argument(
        "--payload",
        action="store_true",
        default=None,
        help="fill the rest of each period with data, not only noise",
    )


def run_command(args: argparse.Namespace) -> None:
    from cfdetect.cli.simulated_files import check_replaceable
    from cfdetect.files.writer import SLOT_SUFFIXES, check_suffix, get_sidecar_path, write_slots
    from cfdetect.progress import create_progress_bar
    from cfdetect.slots.source import compute_batch_size

    scenario = build_scenario(args)
    slot_count, seed = (
        validate_integer("--slots", args.slots),
        validate_integer("--seed", args.seed, 0),
    )
    outputs = [Path(args.out)]
    suffix = check_suffix(args.out, (*SLOT_SUFFIXES, _RECORDING_SUFFIX))
    if suffix == _RECORDING_SUFFIX:
        from cfdetect.cli import simulated_recordings

        simulated_recordings.check_recording_options(args, scenario)
        outputs = [outputs[0].with_suffix(".npz")]
    else:
        names = (*WAVEFORM_OPTIONS, "slot_period_samples", "payload")
        reject_recording_options(args, names, f"end --out in {_RECORDING_SUFFIX}")
    if suffix == ".npy":
        outputs.append(get_sidecar_path(outputs[0]))
    check_outputs(outputs, get_scenario_inputs(args))
    check_replaceable(outputs)

    from cfdetect.simulation.simulator import Simulator

    simulator = Simulator(scenario, seed, stream="test")

    def iterate_batches() -> Iterator[Slots]:
        with create_progress_bar("simulating", slot_count, "slot", show=True) as bar:
            for batch in simulator.batches(slot_count, compute_batch_size(simulator.draw(0))):
                yield batch
                bar.update(len(batch))

    metadata = {"scenario": json.dumps(scenario.to_dict()), "seed": str(seed)}
    write_slots(outputs[0], iterate_batches(), slot_count, args.mat73, **metadata)
    print(f"Wrote {' and '.join(map(str, outputs))}: {slot_count:,} slots of {scenario.describe()}")
    if suffix == _RECORDING_SUFFIX:
        simulated_recordings.write_simulated_recordings(args, outputs[0], scenario.num_aps)
