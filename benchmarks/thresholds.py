"""The false-alarm rate measured at decoy thresholds: `python -m benchmarks.thresholds`.

Each row sets thresholds without labels, as `cfdetect.detect` does, and counts the inactive users
above them, in scores made without decoys. The last column reuses the threshold on other slots.
No row searches for offsets.
"""

import argparse
import math
import re
from collections.abc import Iterator

import numpy as np

from benchmarks.markdown import print_header, print_row
from cfdetect.detection.threshold_selection import resolve_threshold
from cfdetect.detectors.registry import load_detector
from cfdetect.files import read_table
from cfdetect.result.formatting import format_scientific
from cfdetect.scenario import SYNCHRONOUS_PRESETS, TYPICAL_FAULTS, Scenario
from cfdetect.simulation.simulator import Simulator
from cfdetect.slots.source import sample_slots

RATES = (1e-2, 1e-3)


def generate_cases(measured_snr: str | None) -> Iterator[tuple[str, Scenario, bool]]:
    """A label, a scenario, and whether its decoys are the family's unassigned sequences."""
    for name in SYNCHRONOUS_PRESETS:
        for family in ("gaussian", "qpsk", "random-phase"):
            yield f"{name}, {family}", Scenario.preset(name, pilot_family=family), False
        yield f"{name}, link impairments", Scenario.preset(name, **TYPICAL_FAULTS), False
    if measured_snr:
        table = read_table(measured_snr)
        yield "measured gains", Scenario(num_antennas=2).replace(measured_snr_db=table), False
    yield "pure noise", Scenario(activity_prob=0), False
    yield "16 users, 8 symbols", Scenario(num_users=16, pilot_length=8), False
    urban = Scenario.preset("urban", num_aps=8, area_side_m=1000)
    for label, length, user_count, activity_prob in (
        ("orthogonal, 60% active", 16, 16, 0.6),
        ("20 adjacent rows of a 100-point DFT", 20, 100, 0.05),
    ):
        pilots = np.fft.fft(np.eye(user_count))[:length]
        yield label, urban.replace(pilots=pilots, activity_prob=activity_prob), False
    for name in ("paper", "urban"):
        for family in ("dft", "zadoff-chu"):
            scenario = Scenario.preset(name, pilot_family=family)
            yield f"{name}, {family}, shuffled", scenario, False
            yield f"{name}, {family}, unassigned", scenario, True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detector", default="unfolded")
    parser.add_argument("--inactive", type=float, default=1e5, help="inactive users per row")
    parser.add_argument("--measured-snr", metavar="FILE", help="link SNRs in dB, [position, ap]")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--stream", default="test", choices=("test", "validation"))
    args = parser.parse_args()

    detector = load_detector(args.detector)
    print_header("Case", "Slots", "Requested 1e-2", "Requested 1e-3", "Stored 1e-3")
    for label, scenario, unassigned in generate_cases(args.measured_snr):
        if not re.search(args.only, label):
            continue
        slot_count = math.ceil(args.inactive / (scenario.num_users * (1 - scenario.activity_prob)))
        slots = Simulator(scenario, seed=1, stream=args.stream).draw(2 * slot_count)
        decoys = scenario.unassigned_pilots(1000) if unassigned else None
        scores, inactive = detector.score_slots(slots, offset_range=None), ~slots.active
        calibration_rows, held_out_rows = slice(slot_count), slice(slot_count, None)
        high, low = (
            resolve_threshold(
                detector, sample_slots(slots[calibration_rows]), slot_count, r, decoys=decoys
            )
            for r in RATES
        )
        rates = (
            np.mean(threshold.subtract_user_offsets(scores[rows])[inactive[rows]] > threshold)
            for rows, threshold in (
                (calibration_rows, high),
                (calibration_rows, low),
                (held_out_rows, low),
            )
        )
        print_row(label, slot_count, *(format_scientific(rate, 2) for rate in rates))


if __name__ == "__main__":
    main()
