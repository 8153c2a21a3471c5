"""The search for offsets in `evaluate` and `sweep`."""

import csv
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from cfdetect import InputError, Result, Scenario, SweepResult, evaluate, sweep
from cfdetect.detectors import load_detector
from cfdetect.offsets import OffsetRange
from cfdetect.plots import plot_sweep
from tests.offset_slots import draw_offset_slots

DELAYS = OffsetRange(delay_symbols=(0, 3), integer_delays=True)
SPECS = ["correlation", "correlation,offsets=ignore", "correlation,offsets=true"]
SMALL = Scenario(num_aps=3, num_users=20, pilot_length=12)


class PicklingExecutor(ThreadPoolExecutor):
    """Pickles the arguments, as a process pool does."""

    def submit(self, function, *arguments):
        return super().submit(function, *pickle.loads(pickle.dumps(arguments)))


@pytest.fixture(scope="module")
def slots():
    return draw_offset_slots(DELAYS, slot_count=100)


def get_miss_rates(result):
    return [result.miss_rate(label, 0.1) for label in result.detectors]


def read_searched_ranges(path):
    return [row["offset_range"] for row in csv.DictReader(path.read_text().splitlines())]


def test_search_lies_between_references(slots):
    searching, ignoring, informed = get_miss_rates(evaluate(slots, SPECS, offset_range=DELAYS))
    assert informed < searching < ignoring
    assert get_miss_rates(evaluate(slots, SPECS[0], offset_range=None)) == [ignoring]


def test_workers_search_same_range(slots):
    with PicklingExecutor(1) as executor:
        actual = evaluate(slots, SPECS, offset_range=DELAYS, executor=executor)
    assert actual.rows == evaluate(slots, SPECS, offset_range=DELAYS).rows


def test_range_of_stored_slots_is_estimated(slots):
    assert evaluate(slots, SPECS[0])[SPECS[0]].offset_range.max_delay_symbols >= 3


def test_scenario_of_stored_slots_supplies_range(slots):
    result = evaluate(slots, SPECS[0], scenario=SMALL.replace(delay_symbols=3))
    assert result.offset_ranges == {SPECS[0]: DELAYS}


def test_fixed_pilot_detector_runs_without_search(slots):
    detector = load_detector("correlation")
    detector.can_search_offsets = False
    result = evaluate(slots, [detector, SPECS[1]], offset_range=DELAYS)
    assert len(set(get_miss_rates(result))) == 1
    assert not result.offset_ranges


def test_detector_keeps_its_own_range(slots):
    own_range = OffsetRange(delay_symbols=(0, 1))
    detector = load_detector("correlation").with_offset_range(own_range)
    assert evaluate(slots, detector, offset_range=DELAYS)[SPECS[0]].offset_range == own_range


def test_result_stores_searched_range(slots, tmp_path):
    evaluate(slots, SPECS[:2], offset_range=DELAYS, false_alarms=0.1).save(tmp_path / "a.npz")
    result = Result.load(tmp_path / "a.npz")
    assert f"Offsets searched by correlation: {DELAYS.describe()}" in result.table()
    result.save_csv(tmp_path / "a.csv")
    assert read_searched_ranges(tmp_path / "a.csv") == [DELAYS.describe(), "none"]


def test_invalid_range_raises_input_error(slots):
    with pytest.raises(InputError, match="offset_range must be"):
        evaluate(slots, SPECS, offset_range=(0, 3))


def test_impossible_range_names_alternative():
    with pytest.raises(InputError, match=r"wider than the pilot length.*offset_range=None"):
        evaluate(SMALL.replace(frequency_offset_cycles=20), SPECS[0])


def test_sweep_searches_range_of_each_point(tmp_path):
    options = {"over": {"delay_symbols": [0, 3]}, "num_slots": 20, "false_alarms": 0.1}
    options |= {"detectors": SPECS[0], "progress": False}
    result = sweep(SMALL, folder=tmp_path / "search", **options)
    assert result == SweepResult.load(tmp_path / "search")
    assert f"Offsets searched at 3: {DELAYS.describe()}" in result.table()
    result.save_csv(tmp_path / "a.csv")
    assert read_searched_ranges(tmp_path / "a.csv") == ["none", DELAYS.describe()]
    assert list(plot_sweep(result).axes[0].get_xticks()) == [0, 3]
    with pytest.raises(InputError, match="differs in offset_range"):
        sweep(SMALL, folder=tmp_path / "search", offset_range=None, **options)

    # Without a search, a sweep stores the same settings as in release 0.1.0.
    ignoring = sweep(SMALL, folder=tmp_path / "ignore", offset_range=None, **options)
    assert "offset_range" not in ignoring.settings
    with pytest.raises(InputError, match="continue it with offset_range=None"):
        sweep(SMALL, folder=tmp_path / "ignore", **options)
