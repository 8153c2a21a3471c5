"""The unfolded network with offsets. The quick tests run it eagerly, which avoids tracing."""

import numpy as np
import pytest

from cfdetect import OffsetRange, Scenario, Simulator, load_detector
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.models import OffsetUnfolded, load_unfolded
from cfdetect.models.unfolded import load_offset_unfolded
from cfdetect.offsets import PilotDictionary
from cfdetect.simulation.random_offsets import sample_offset_scenario
from cfdetect.slots import convert_to_real
from cfdetect.training.unfolded import build_pretraining_dataset

SMALL_NETWORK = {"num_aps": 10, "num_users": 60, "pilot_length": 24}


def compute_logits(model, y, pilots, offset_range):
    inputs = PilotDictionary(pilots, offset_range, y.shape[2]).get_model_inputs()
    return model({"y": convert_to_real(y), **inputs}).numpy()


@pytest.fixture(scope="module")
def model():
    return load_offset_unfolded()


def test_single_hypothesis_equals_synchronous_network_on_delayed_pilots():
    slots = Simulator(Scenario(delay_symbols=(2, 2), **SMALL_NETWORK), stream="test").draw(4)
    synchronous = load_unfolded()
    delayed_pilots = convert_to_real(np.pad(slots.pilots, ((2, 0), (0, 0))))
    expected = synchronous({"y": convert_to_real(slots.y), "pilots": delayed_pilots}, training=True)
    untrained = OffsetUnfolded.from_synchronous(synchronous)
    # Training mode returns every layer, and does not limit the candidates.
    inputs = PilotDictionary(slots.pilots, OffsetRange(delay_symbols=(2, 2)), 26).get_model_inputs()
    actual = untrained({"y": convert_to_real(slots.y), **inputs}, training=True)
    np.testing.assert_allclose(actual["layers"], expected["layers"], atol=0.05)


@pytest.mark.parametrize(
    "fields",
    [
        {"delay_symbols": 4, "fractional_delays": True, "frequency_offset_cycles": 0.5},
        {"pilot_domain": "frequency", "num_paths": 2, "delay_spread_symbols": 1},
    ],
    ids=["delay_and_frequency_offset", "two_taps"],
)
def test_pretrained_search_separates_users_at_high_snr(model, fields):
    scenario = Scenario(**SMALL_NETWORK, **fields)
    slots = Simulator(scenario, stream="test").draw(20)
    logits = compute_logits(model, slots.y, slots.pilots, scenario.offset_range)
    assert ((logits > 0) != slots.active).sum() <= 1


def test_scores_ignore_scales_outages_and_other_slots(model):
    scenario = Scenario(delay_symbols=3, **SMALL_NETWORK)
    slots = Simulator(scenario, stream="test").draw(3)
    expected = compute_logits(model, slots.y, slots.pilots, scenario.offset_range)
    y = np.pad(
        slots.y[:2] * np.logspace(-9, 9, 10)[:, None, None], ((0, 1), (0, 1), (0, 0), (0, 0))
    )
    pilots = slots.pilots * np.logspace(-3, 3, 60) * 1j
    actual = compute_logits(model, y, pilots, scenario.offset_range)
    np.testing.assert_allclose(actual[:2], expected[:2], atol=0.05)
    assert np.isfinite(actual[2]).all()


def test_training_ranges_cover_their_scenarios():
    for seed in range(40):
        scenario, searched = sample_offset_scenario(np.random.default_rng(seed))
        actual = scenario.offset_range
        assert searched.delay_symbols[0] <= actual.delay_symbols[0]
        assert searched.max_delay_symbols >= actual.max_delay_symbols
        assert searched.frequency_offset_cycles[1] >= actual.frequency_offset_cycles[1]


def test_pretraining_batch_gives_logits_for_every_layer(model):
    dataset = build_pretraining_dataset(0, "train", batches_per_scenario=1, has_offsets=True)
    inputs, labels = next(iter(dataset))
    logits = model(inputs, training=True)["layers"]
    assert logits.shape == (18, *labels.shape)
    assert np.isfinite(logits).all()


@pytest.mark.slow
def test_detector_meets_miss_rate_on_asynchronous_preset():
    scenario = Scenario.preset("asynchronous")
    slots = Simulator(scenario, stream="test").draw(100)
    scores = load_detector("unfolded").score_slots(slots, scenario.offset_range)
    assert np.mean(scores[slots.active] <= compute_threshold(scores[~slots.active], 1e-3)) < 0.02
