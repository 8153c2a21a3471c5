"""The detectors against plain NumPy versions that score one slot at a time."""

from collections.abc import Callable, Iterator
from functools import cache
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import Case
from benchmarks.networks import load_adapted_detector
from cfdetect import Scenario, Simulator, Slots

# Name, preset, antennas, cfdetect's slot count, the baseline's slot count, and the target ratio.
ROWS = (
    ("pooled", "paper", 3, 1024, 128, 8),
    ("covariance", "paper", 1, 64, 4, 8),
    ("clustered", "urban", 2, 64, 2, 20),
    ("amp", "urban", 2, 512, 64, 4),
    ("distributed-amp", "urban", 2, 256, 16, 4),
    ("moment-matching", "urban", 2, 64, 4, 5),
    ("unfolded", "urban", 2, 512, 64, 2),
    ("adaptive", "urban", 2, 128, 64, 0.25),
)


def generate_cases(reference: SimpleNamespace) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    baselines = {
        "pooled": lambda y, pilots, gain: reference.pooled(y, pilots),
        "covariance": lambda y, pilots, gain: reference.covariance(y, pilots, rng).max(axis=0),
        "clustered": lambda *slot: reference.clustered(*slot, rng),
        "amp": lambda *slot: reference.amp(*slot, 0.1),
        "distributed-amp": lambda *slot: reference.distributed_amp(*slot, 0.1),
        "moment-matching": lambda *slot: reference.moment_matching(*slot, 0.1),
        "unfolded": lambda *slot: reference.amp(*slot, 0.1),
        "adaptive": lambda *slot: reference.amp(*slot, 0.1),
    }
    for name, preset, antennas, cfdetect_count, baseline_count, target in ROWS:
        scenario = Scenario.preset(preset, num_antennas=antennas, fixed_site=name == "adaptive")
        yield Case(
            name=name,
            scenario_label=f"{preset}, N = {antennas}",
            run_cfdetect=_build_cfdetect_run(name, scenario, cfdetect_count),
            run_baseline=_build_baseline_run(baselines[name], scenario, baseline_count),
            target=target,
        )


# Lazy and cached, so that set-up happens during warm-up, and only for the selected rows.
_get_detector = cache(load_adapted_detector)


@cache
def _get_slots(scenario: Scenario, count: int) -> Slots:
    return Simulator(scenario, stream="validation").draw(count)


def _build_cfdetect_run(name: str, scenario: Scenario, count: int) -> Callable[[], int]:
    return lambda: len(_get_detector(name, scenario).score_slots(_get_slots(scenario, count)))


def _build_baseline_run(
    score: Callable[..., np.ndarray], scenario: Scenario, count: int
) -> Callable[[], int]:
    def run() -> int:
        slots = _get_slots(scenario, count)
        pilots = slots.pilots.astype(complex)
        for y, gain in zip(slots.y.astype(complex), slots.gain.astype(float), strict=True):
            score(y, pilots, gain)
        return count

    return run
