"""The networks, options and metrics of the accuracy benchmarks."""

import argparse
import math
from pathlib import Path

import numpy as np

from cfdetect import Scenario, Simulator, Slots, load_detector
from cfdetect.detectors import Detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.files import read_table
from cfdetect.result.formatting import format_scientific
from cfdetect.result.roc import Scores

FALSE_ALARM = 1e-3


def build_parser(description: str, parts: tuple[str, ...]) -> argparse.ArgumentParser:
    argument_parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = argument_parser.add_argument
    add("part", choices=parts)
    add("--measured-snr", metavar="FILE", help="link SNRs in dB, [position, ap]")
    add("--stream", default="test", choices=("test", "validation"))
    add("--scale", type=float, default=1.0, help="multiplies the numbers of test slots")
    add("--out", type=Path, default=Path("results"), help="the directory for figures")
    return argument_parser


def build_standard_networks(measured_snr: str | None) -> dict[str, Scenario]:
    """The presets and, given a table, a network of measured gains."""
    networks = {
        "`paper` N=1": Scenario(),
        "`paper` N=3": Scenario(num_antennas=3),
        **{f"`{name}`": Scenario.preset(name) for name in ("urban", "short", "crowded")},
    }
    if measured_snr:
        table = read_table(measured_snr)
        networks["measured gains"] = Scenario(num_antennas=2).replace(measured_snr_db=table)
    return networks


def compute_slot_count(scenario: Scenario, active_users: float) -> int:
    """The slot count that gives about `active_users` active users, plus 5% for outage."""
    return math.ceil(1.05 * active_users / (scenario.num_users * np.mean(scenario.activity_prob)))


def format_miss_rate(scores: Scores) -> str:
    """The miss rate, or its upper bound if there are no misses."""
    rate = scores.miss_rate(FALSE_ALARM)
    return (
        format_scientific(rate)
        if rate
        else f"< {format_scientific(scores.interval(FALSE_ALARM)[1])}"
    )


def format_miss_rate_with_interval(scores: Scores) -> str:
    """The miss rate, with its 95% interval if there are misses."""
    low, high = map(format_scientific, scores.interval(FALSE_ALARM))
    return format_miss_rate(scores) + (
        f" ({low} to {high})" if scores.miss_rate(FALSE_ALARM) else ""
    )


def load_adapted_detector(name: str, scenario: Scenario, seed: int = 0) -> Detector:
    """The named detector, after 300 unlabelled slots if it learns from them."""
    detector = load_detector(name)
    if isinstance(detector, SupportsAdaptation):
        unlabelled = Simulator(scenario, seed, "adaptation").draw(300)
        detector.adapt(unlabelled.y, unlabelled.pilots)
    return detector


def compute_scores(detector: str | Detector, slots: Slots) -> Scores:
    """A detector's scores on labelled slots, without a search for offsets."""
    scores = load_detector(detector).score_slots(slots, offset_range=None)
    return Scores.from_labelled(scores, slots.active)
