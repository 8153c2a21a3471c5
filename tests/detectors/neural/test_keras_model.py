import re

import keras
import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator
from cfdetect.detectors import load_detector
from cfdetect.detectors.neural.input_scale import InputScaleCheck
from cfdetect.layers import PilotProjection
from cfdetect.models import build_cnn
from cfdetect.slots import convert_to_real

SMALL_SCENARIO = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)


@pytest.fixture(scope="module")
def slots():
    return Simulator(SMALL_SCENARIO).draw(300)


@pytest.fixture(scope="module")
def model():
    return build_cnn(SMALL_SCENARIO, 0, filters=(4,), units=(7,), mixed_precision=False)


@pytest.fixture(scope="module")
def detector(model):
    return load_detector(model)


def test_saved_model_gives_same_scores(model, slots, tmp_path):
    model.save(tmp_path / "custom.keras")
    detector = load_detector(tmp_path / "custom.keras")
    expected = model(convert_to_real(slots.y))
    for count in (300, 1, 7):
        np.testing.assert_allclose(detector.score_slots(slots[:count]), expected[:count], atol=0.01)
    assert (detector.name, detector.needs) == ("custom.keras", ())
    assert detector._backend._function.experimental_get_tracing_count() == 1


def test_scores_are_invariant_to_pilot_scale(detector, slots):
    scales = np.logspace(-20, 20, 11) * np.exp(1j * np.arange(11))
    scores = detector.score(slots.y, slots.pilots * scales)
    np.testing.assert_array_equal(scores, detector.score_slots(slots))


def test_ap_outage_gives_finite_scores(detector, slots):
    y = slots.y * np.array([0, 1, 1])[:, None, None]
    y[0] = 0
    assert np.abs(detector.score(y, slots.pilots)).max() < np.finfo(np.float32).max


def test_mismatched_input_raises_input_error(detector, slots):
    y, pilots = slots.y, slots.pilots
    for message, arguments in {
        "num_aps=3, and these slots have 2": (y[:, :2], pilots),
        "pilot_length=5, and these slots have 4": (y[:, :, :4], pilots[:4]),
        "num_antennas=2, and these slots have 1": (y[..., :1], pilots),
        r"\(5, 11\), not \(5, 10\)": (y, pilots[:, :10]),
        "2 of 11 pilots .* user 9": (y, pilots[:, [*range(9), 10, 9]]),
        "expects a noise power of 1": (y * 1e-8, pilots),
        "another pilot matrix": (y, pilots.conj()),
    }.items():
        with pytest.raises(InputError, match=message):
            detector.score(*arguments)


class EnergyModel(keras.Model):
    def __init__(self, pilots):
        super().__init__()
        self.project = PilotProjection(pilots)

    def call(self, y):
        return keras.ops.sum(self.project(y), axis=(1, 3))


def test_subclassed_model_loads_as_detector(slots):
    detector = load_detector(EnergyModel(slots.pilots))
    expected = np.abs(slots.pilots.conj().T @ slots.y).sum((1, 3)) / (abs(slots.pilots) ** 2).sum(0)
    np.testing.assert_allclose(detector.score_slots(slots), expected, rtol=1e-4)
    with pytest.raises(InputError, match="another pilot matrix"):
        detector.score(slots.y, slots.pilots[::-1])


@pytest.mark.parametrize(
    ("shape", "message"),
    [((28, 28), "must take one input"), ((3, 5, 2, 2), r"must return scores .* shape \(300, 60\)")],
)
def test_incompatible_model_raises_input_error(slots, shape, message):
    with pytest.raises(InputError, match=message):
        load_detector(keras.Sequential([keras.Input(shape), keras.layers.Flatten()])).score_slots(
            slots
        )


def test_pretrained_cnn_detection_rate_in_paper_scenario():
    slots = Simulator(Scenario.preset("paper"), stream="test").draw(500)
    scores = load_detector("cnn").score_slots(slots)
    assert np.mean(scores[slots.active] > np.quantile(scores[~slots.active], 0.96)) > 0.87


@pytest.mark.parametrize(
    ("scale_db", "slot_count"), [(-140, 1), (-10, 1), (60, 1), (-6, 100), (6, 100)]
)
def test_scale_check_reports_scale_error(scale_db, slot_count):
    scenario = Scenario.preset("paper")
    slots = Simulator(scenario, stream="test").draw(slot_count)
    with pytest.raises(InputError, match="scale of y") as error:
        InputScaleCheck(scenario, "cnn").validate(slots.replace(y=slots.y * 10 ** (scale_db / 20)))
    amplitude = float(re.search(r"\(about (\S+)\)", str(error.value))[1])
    assert 20 * np.log10(amplitude) == pytest.approx(scale_db, abs=3)


def test_scale_check_accepts_single_slots_of_training_scenario(slots):
    paper = Scenario.preset("paper")
    for scenario, scenario_slots in (
        (SMALL_SCENARIO, slots[:60]),
        (paper, Simulator(paper).draw(20)),
    ):
        for slot in scenario_slots.batches(1):
            assert InputScaleCheck(scenario, "cnn").validate(slot) is None
