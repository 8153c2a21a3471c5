"""The CNN against its authors' set-up: float32, channels first, projections ready in memory."""

import math
from collections.abc import Iterator
from types import SimpleNamespace

import keras
import numpy as np
from keras import layers

from benchmarks.harness import Case
from cfdetect import Scenario, Simulator
from cfdetect.detectors import load_detector
from cfdetect.models import build_cnn
from cfdetect.training import compile_cnn

BATCH_SIZE = 256


def build_authors_cnn(scenario: Scenario) -> keras.Model:
    """From the projection `[slot, ap, antenna, user]` to logits."""
    model = keras.Sequential(
        [keras.Input((scenario.num_aps, scenario.num_antennas, scenario.num_users))]
    )
    for filters in (128, 64, 32):
        model.add(
            layers.Conv2D(
                filters, 2, padding="same", data_format="channels_first", activation="relu"
            )
        )
    model.add(layers.Flatten())
    for units in (500, 500):
        for layer in (layers.Dense(units), layers.BatchNormalization(), layers.ReLU()):
            model.add(layer)
    model.add(layers.Dense(scenario.num_users))
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def generate_cases(reference: SimpleNamespace) -> Iterator[Case]:
    scenario = Scenario.preset("paper", num_antennas=3)
    simulator = Simulator(scenario)
    slots = simulator.draw(4 * BATCH_SIZE)
    projected = np.array([reference.project(y, slots.pilots) for y in slots.y]) / math.sqrt(0.2)
    projected = np.ascontiguousarray(projected.transpose(0, 3, 1, 2), np.float32)
    baseline = build_authors_cnn(scenario)

    model = build_cnn(scenario)
    compile_cnn(model, learning_rate=1e-3, false_alarm=1e-3)
    stream = simulator.dataset(BATCH_SIZE)
    detector = load_detector(model)

    def fit(steps: int = 16) -> int:
        model.fit(stream, steps_per_epoch=steps, shuffle=False, verbose=0)
        return steps * BATCH_SIZE

    def fit_baseline() -> int:
        baseline.fit(projected, slots.active, batch_size=BATCH_SIZE, shuffle=False, verbose=0)
        return len(slots)

    yield Case(
        name="CNN training",
        scenario_label="paper N=3",
        run_cfdetect=fit,
        run_baseline=fit_baseline,
        target=2,
    )
    yield Case(
        name="CNN inference",
        scenario_label="paper N=3",
        run_cfdetect=lambda: len(detector.score(slots.y, slots.pilots)),
        run_baseline=lambda: sum(len(baseline.predict_on_batch(x)) for x in np.split(projected, 4)),
        target=2,
    )
