import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.detectors import Detector, load_detector
from cfdetect.errors import InputError
from cfdetect.evaluation import detector_selection, runner
from cfdetect.evaluation.comparison import evaluate
from cfdetect.result import Result
from cfdetect.scenario import Scenario
from cfdetect.simulation.simulator import Simulator
from cfdetect.slots import Slots

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=30, pilot_length=7)


def build_labelled_slots(num_slots, shift=3.0, prob=0.2, **side_information):
    """Slots with orthogonal pilots, in which `read_scores` scores N(shift · active, 1)."""
    rng = np.random.default_rng(0)
    active = rng.random((num_slots, 40)) < prob
    y = shift * active + rng.standard_normal(active.shape) + 0j
    return Slots(y[:, None, :, None], np.eye(40), active, **side_information)


def read_scores(y, pilots):
    return y[:, 0, :, 0].real


class AdaptingDetector(Detector):
    name = "adapting"

    def __init__(self):
        self.adaptation_batches = []

    def adapt(self, y, pilots):
        self.adaptation_batches.append(y)

    def _score(self, slots):
        """Every user's score is a checksum of the slots that it adapted on."""
        return np.full(
            (len(slots), slots.num_users), sum(np.abs(y).max() for y in self.adaptation_batches)
        )


def test_miss_rate_matches_closed_form():
    result = evaluate(build_labelled_slots(3000), [read_scores])
    low, high = result.interval("read_scores", 1e-2)
    assert low < stats.norm.cdf(stats.norm.isf(1e-2) - 3) < high < low + 0.03
    assert type(result.miss_rate("read_scores", false_alarm=1e-2)) is float


def test_duplicate_detectors_score_same_test_slots():
    result = evaluate(SMALL, ["correlation"] * 3, num_slots=300, seed=5)
    assert list(result.detectors) == ["correlation", "correlation (2)", "correlation (3)"]
    slots = Simulator(SMALL, 5, "test").draw(300)
    scores = load_detector("correlation").score_slots(slots)
    expected = (scores[slots.active] <= compute_threshold(scores[~slots.active], 0.01)).mean()
    assert [result.miss_rate(label, 0.01) for label in result.detectors] == [expected] * 3


def test_timing_excludes_warm_up(monkeypatch):
    clock = [0.0]

    def score_with_warm_up(y, pilots):
        clock[0] += 2 * len(y) if clock[0] else 1000
        return read_scores(y, pilots)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    assert (
        evaluate(build_labelled_slots(300), {"slow": score_with_warm_up})["slow"].seconds_per_slot
        == 2
    )


def test_copy_adapts_on_adaptation_stream():
    detector = AdaptingDetector()
    result = evaluate(SMALL, [detector], num_slots=50, seed=5, adapt_slots=70)
    assert detector.adaptation_batches == []
    assert "adapted on 70 slots" in result.table()
    checksum = np.abs(Simulator(SMALL, 5, "adaptation").draw(70).y).max()
    assert result["adapting"].scores.threshold(0.1) == checksum


def test_stored_adaptation_and_calibration_slots_are_not_tested():
    # A nonzero shift is a DC offset, which `evaluate` would remove before adapting.
    slots = build_labelled_slots(500, shift=0)
    result = evaluate(slots, [read_scores, AdaptingDetector()], calibration_slots=80)
    assert result.num_slots == 120
    assert result["adapting"].scores.threshold(0.1) == np.abs(slots.y[:300]).max()
    assert result.miss_rate("read_scores", 0.1) == evaluate(slots[380:], read_scores).miss_rate(
        "read_scores", 0.1
    )
    calibration = slots[300:380]
    threshold = compute_threshold(read_scores(calibration.y, None)[~calibration.active], 0.1)
    assert result["read_scores"].thresholds[0.1] == threshold


def test_all_stored_slots_are_tested_given_scenario():
    slots = Simulator(SMALL, 1, "validation").draw(40)
    assert (
        evaluate(slots, [AdaptingDetector()], scenario=SMALL, calibration_slots=50).num_slots == 40
    )


def test_calibrated_rates_match_test_slots():
    result = evaluate(SMALL, "correlation", num_slots=90, calibration_slots=60, false_alarms=0.05)
    calibration, test = (
        Simulator(SMALL, 0, "calibration").draw(60),
        Simulator(SMALL, 0, "test").draw(90),
    )
    score = load_detector("correlation").score_slots
    declared_active = score(test) > compute_threshold(score(calibration)[~calibration.active], 0.05)
    (row,) = result.rows
    assert row.calibrated_false_alarm == declared_active[~test.active].mean()
    assert row.calibrated_miss_rate == (~declared_active)[test.active].mean()
    assert "calibration slots" in result.table()


def test_all_skips_incompatible_detectors(monkeypatch):
    monkeypatch.setattr(detector_selection, "DETECTOR_NAMES", ("correlation", "amp"))
    result = evaluate(build_labelled_slots(30), ["all", read_scores])
    assert list(result.detectors) == ["correlation", "read_scores"]
    assert "Skipped amp: detector 'amp' needs" in result.table()
    assert ":" not in result.skipped_detectors["amp"]


def test_table_shows_upper_bound_and_omits_unresolved_rates():
    result = evaluate(build_labelled_slots(100, shift=30), [read_scores])
    assert "at 0.01" in result.table() and "at 0.001" not in result.table()
    assert f"< {3.84 / result['read_scores'].scores.active.total * 1e3:.1f}e-3" in result.table()
    with pytest.raises(InputError, match="10,000 inactive users"):
        result.miss_rate("read_scores", 1e-3)
    with pytest.raises(InputError, match="did you mean 'read_scores'"):
        result.miss_rate("reed_scores", 0.1)


def test_single_class_slots_are_counted():
    slots = Slots.concatenate(
        [build_labelled_slots(300, 30, prob=0), build_labelled_slots(20, 30, prob=1)]
    )
    (row,) = evaluate(slots, [read_scores], false_alarms=0.01).rows
    assert (row.misses, row.active_users, row.false_alarms) == (0, 800, 120)


def test_large_runs_are_compressed(monkeypatch):
    slots = build_labelled_slots(3000)
    exact = evaluate(slots, [read_scores])
    monkeypatch.setattr(runner, "MAX_EXACT_SCORES", 1000)
    compressed = evaluate(slots, [read_scores])
    assert (exact.resolution, compressed.resolution) == (0, 0.01)
    assert "within 1%" in compressed.table()
    assert (
        len(compressed["read_scores"].scores.inactive.values)
        < exact["read_scores"].scores.inactive.total
    )
    assert compressed.miss_rate("read_scores") == pytest.approx(
        exact.miss_rate("read_scores"), rel=0.01
    )


def test_thread_pool_matches_serial_run():
    slots = build_labelled_slots(1500)
    with ThreadPoolExecutor(3) as executor:
        threaded = evaluate(slots, [read_scores, AdaptingDetector()], executor=executor)
    assert threaded.rows == evaluate(slots, [read_scores, AdaptingDetector()]).rows


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (build_labelled_slots(30, prob=0), {}, "no user is active in the 30 test slots"),
        (build_labelled_slots(30, prob=1), {}, "every user is active in the 30 test slots"),
        (Scenario(activity_prob=0), {}, "no user is active with activity_prob=0"),
        (Scenario(activity_prob=1), {}, "every user is active"),
        (build_labelled_slots(30).replace(active=None), {}, "needs slots with labels"),
        (build_labelled_slots(30), {"num_slots": 31}, "there are 30 slots"),
        (
            build_labelled_slots(30),
            {"calibration_slots": 30},
            "30 of them for adaptation and calibration",
        ),
        (build_labelled_slots(30), {"calibration_slots": 1}, "in calibration"),
        (build_labelled_slots(30), {"detectors": [AdaptingDetector()]}, "lower adapt_slots"),
        (build_labelled_slots(30), {"detectors": []}, "no detector"),
        (build_labelled_slots(30), {"detectors": ["amp"]}, "needs"),
        (build_labelled_slots(30), {"detectors": ["poled"]}, "did you mean 'pooled'"),
        ("papr", {}, "did you mean 'paper'"),
        ("capture.mat", {}, "open_slots"),
        (np.zeros(3), {}, "not a ndarray"),
        ("paper", {"num_slots": 0}, "num_slots must be at least 1"),
        ("paper", {"false_alarms": [2]}, "false_alarm must be between"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_raises_input_error(source, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(source, **{"detectors": [read_scores]} | options)


def test_result_round_trip(tmp_path):
    result = evaluate(SMALL, {"=1+1": "correlation"}, num_slots=60, seed=3, calibration_slots=40)
    result.save(tmp_path / "result.npz")
    loaded = Result.load(tmp_path / "result.npz")
    assert (loaded.scenario, loaded.seed, loaded.rows) == (SMALL, 3, result.rows)
    assert loaded.table() == result.table()
    loaded.save_csv(tmp_path / "summary.csv")
    first = next(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert (first["detector"], float(first["miss_rate"])) == (
        "'=1+1",
        result.miss_rate("=1+1", 0.1),
    )


def test_load_rejects_invalid_and_newer_files(tmp_path):
    path = tmp_path / "result.npz"
    evaluate(build_labelled_slots(30), [read_scores]).save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        Result.load(path)
    np.savez(path, header=np.array({}, object), format_version=1)
    with pytest.raises(InputError, match="not a result"):
        Result.load(path)
    np.savez(path, header=json.dumps({}), format_version=2)
    with pytest.raises(InputError, match="upgrade"):
        Result.load(path)
