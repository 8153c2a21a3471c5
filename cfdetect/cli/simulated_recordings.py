"""The SigMF output of `cfdetect simulate`."""

import argparse
from pathlib import Path

from cfdetect.cli.recording_options import build_waveform
from cfdetect.errors import InputError
from cfdetect.files import open_slots
from cfdetect.recordings.simulation import (
    DEFAULT_SAMPLE_RATE_HZ,
    list_recording_paths,
    write_recordings,
)
from cfdetect.recordings.source import validate_slot_period
from cfdetect.scenario import Scenario
from cfdetect.scenario.delays import has_delays
from cfdetect.validation import validate_float


def check_recording_options(args: argparse.Namespace, scenario: Scenario) -> None:
    """Raises `InputError` unless the waveform suits `scenario` and the recordings are new."""
    if args.slot_period_samples is None:
        raise InputError("recordings need --slot-period-samples")
    if args.sample_rate_hz is not None:
        validate_float("--sample-rate-hz", args.sample_rate_hz, 1e-3, 1e12)
    waveform = build_waveform(args)
    waveform.build_reference(scenario.build_pilot_matrix())
    validate_slot_period(args.slot_period_samples, waveform, scenario.window_length)
    if has_delays(scenario) and scenario.pilot_domain != waveform.pilot_domain:
        raise InputError(
            f"the scenario has delays in the {scenario.pilot_domain} domain",
            remedy="add --fft-size" if waveform.pilot_domain == "time" else "omit --fft-size",
        )
    if scenario.cyclic_prefix and waveform.pilot_domain == "time":
        raise InputError("single-carrier recordings have no cyclic prefix: set cyclic_prefix=false")
    for metadata_path in list_recording_paths(Path(args.out), scenario.num_aps):
        for path in (metadata_path, metadata_path.with_suffix(".sigmf-data")):
            if path.exists():
                raise InputError(
                    f"{path} exists, and recordings are never overwritten",
                    remedy="choose another --out, or delete it",
                )


def write_simulated_recordings(args: argparse.Namespace, slots_path: Path, ap_count: int) -> None:
    """Writes the slots in `slots_path` as one recording per AP."""
    paths = list_recording_paths(Path(args.out), ap_count)
    with open_slots(slots_path) as slots:
        write_recordings(
            paths,
            slots,
            args.slot_period_samples,
            build_waveform(args),
            sample_rate_hz=args.sample_rate_hz or DEFAULT_SAMPLE_RATE_HZ,
            has_payload=bool(args.payload),
            seed=args.seed,
            progress=True,
        )
    print(f"Wrote {' to '.join(dict.fromkeys(map(str, (paths[0], paths[-1]))))}: one per AP")
