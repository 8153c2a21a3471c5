"""The `tf.data` stream, with the projection, against plain NumPy that makes one slot at a time."""

from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from benchmarks.harness import Case
from cfdetect import Scenario, Simulator
from cfdetect.layers import PilotProjection


def generate_cases(reference: SimpleNamespace) -> Iterator[Case]:
    scenario = Scenario.preset("paper", num_antennas=3)
    simulator, rng = Simulator(scenario), np.random.default_rng(0)
    project, pilots = PilotProjection(simulator.pilots), simulator.pilots.astype(complex)
    stream = simulator.dataset(64).map(lambda y, active: (project(y), active), num_parallel_calls=2)

    def run_cfdetect() -> int:
        return sum(len(active) for _, active in stream.take(400))

    def run_baseline(count: int = 1000) -> int:
        for _ in range(count):
            gain = reference.factory_gain(rng, scenario.num_aps, scenario.num_users)
            active = rng.random(scenario.num_users) < scenario.activity_prob
            reference.project(
                reference.receive(rng, pilots, gain, active, scenario.num_antennas), pilots
            )
        return count

    yield Case(
        name="simulate and project",
        scenario_label="paper N=3",
        run_cfdetect=run_cfdetect,
        run_baseline=run_baseline,
        target=8,
    )
