import numpy as np

from cfdetect import Scenario, Simulator, load_detector
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.models import Unfolded, load_unfolded


def test_pretrained_detector_resolves_busy_orthogonal_pilots():
    scenario = Scenario(num_aps=8, num_antennas=2, target_snr_db=10, outage="full-power")
    scenario = scenario.replace(pilots=np.fft.fft(np.eye(16)), activity_prob=0.6)
    slots = Simulator(scenario, stream="test").draw(200)
    scores = load_detector("unfolded").score_slots(slots)
    assert np.mean(scores[slots.active] <= compute_threshold(scores[~slots.active], 1e-2)) < 0.05


def test_busy_slot_rule_is_stored_and_absent_from_released_configs():
    model = load_unfolded()
    config = model.get_config()
    assert Unfolded.from_config(config).skips_busy_slots
    assert model.create_portable_copy().skips_busy_slots
    del config["skips_busy_slots"]
    assert not Unfolded.from_config(config).skips_busy_slots
