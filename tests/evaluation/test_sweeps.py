import csv

import numpy as np
import pytest

from cfdetect.errors import InputError
from cfdetect.evaluation.comparison import evaluate
from cfdetect.evaluation.sweeps import sweep
from cfdetect.result.sweep_result import SweepResult
from cfdetect.scenario import Scenario

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=30, pilot_length=7)
OVER = {"pilot_length": [5, 7]}


def score_energy(y, pilots):
    return (np.abs(pilots.conj().T @ y) ** 2).sum(axis=(1, 3))


class CountingDetector:
    """Scores like `score_energy`, and is interrupted once it has scored `limit` slots."""

    def __init__(self, limit=np.inf):
        self.limit, self.slots = limit, 0

    def __call__(self, y, pilots):
        self.slots += len(y)
        if self.slots > self.limit:
            raise KeyboardInterrupt
        return score_energy(y, pilots)


def test_point_matches_evaluate():
    result = sweep(
        SMALL, OVER | {"num_antennas": np.array([2, 1])}, [score_energy], num_slots=80, seed=2
    )
    assert [point.values for point in result.points] == [[5, 2], [5, 1], [7, 2], [7, 1]]
    expected = evaluate(SMALL.replace(num_antennas=1), [score_energy], num_slots=80, seed=2)
    assert result.points[3].rows == expected.rows
    actual = result.miss_rate("score_energy", 0.1, num_antennas=1, pilot_length=7)
    assert actual == expected.miss_rate("score_energy", 0.1)
    with pytest.raises(InputError, match="no miss rate"):
        result.miss_rate("score_energy", 1e-3, num_antennas=1, pilot_length=7)
    with pytest.raises(InputError, match="no point"):
        result.miss_rate("score_energy", 0.1, pilot_length=7)


def test_gain_error_affects_only_side_information():
    def score_with_gain(y, pilots, gain):
        return score_energy(y, pilots) / gain.sum(axis=1)

    result = sweep(
        SMALL, {"gain_error_db": [0, 20]}, [score_energy, score_with_gain], num_slots=200
    )
    blind_rates, informed_rates = (
        [result.miss_rate(name, 0.1, gain_error_db=error) for error in (0, 20)]
        for name in ("score_energy", "score_with_gain")
    )
    assert blind_rates[0] == blind_rates[1]
    assert informed_rates[0] != informed_rates[1]


def test_point_stops_at_precision():
    result = sweep(SMALL, OVER, [score_energy], num_slots=10**7, false_alarms=0.1, precision=0.02)
    for point in result.points:
        (row,) = point.rows
        assert 256 < row.slots < 20_000
        assert 0.013 < (row.high - row.low) / 2 / row.miss_rate <= 0.02


@pytest.mark.parametrize("options", [{}, {"precision": 0.03}, {"calibration_slots": 300}])
def test_interrupted_sweep_resumes_within_point(tmp_path, options):
    options = {"num_slots": 1100, "false_alarms": 0.1, **options}
    complete, resumed = CountingDetector(), CountingDetector()
    uninterrupted = sweep(SMALL, OVER, [complete], **options)
    with pytest.raises(KeyboardInterrupt):
        sweep(SMALL, OVER, [CountingDetector(complete.slots - 20)], folder=tmp_path, **options)
    assert len(SweepResult.load(tmp_path / "sweep.json").points) == 1
    assert sweep(SMALL, OVER, [resumed], folder=tmp_path, **options) == uninterrupted
    assert resumed.slots < 300
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.json"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed"),
        ({"num_slots": 41}, "num_slots"),
        ({"precision": 0.5}, "precision"),
        ({"over": {"pilot_length": [7, 5]}}, "over"),
        ({"scenario": SMALL.replace(num_antennas=1)}, "scenario"),
        ({"detectors": ["correlation"]}, "detectors"),
        ({"detectors": [lambda y, pilots: -score_energy(y, pilots)]}, "the scores of <lambda>"),
    ],
)
def test_resume_rejects_changed_settings(tmp_path, change, message):
    options = {"scenario": SMALL, "over": OVER, "num_slots": 40, "folder": tmp_path}
    options["detectors"] = [lambda y, pilots: score_energy(y, pilots)]
    sweep(**options)
    before = (tmp_path / "sweep.json").read_bytes()
    with pytest.raises(InputError, match=f"differs in {message}"):
        sweep(**options | change)
    assert (tmp_path / "sweep.json").read_bytes() == before


def test_stale_chunks_are_not_reused(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(SMALL, OVER, [CountingDetector(300)], num_slots=600, folder=tmp_path)
    (tmp_path / "sweep.json").unlink()
    options = {"detectors": [score_energy], "num_slots": 300, "seed": 1}
    assert sweep(SMALL, OVER, folder=tmp_path, **options) == sweep(SMALL, OVER, **options)


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({}, "one or two fields"),
        ({"num_aps": [1], "num_users": [9], "pilot_length": [3]}, "one or two fields"),
        ({"num_ap": [1]}, "did you mean 'num_aps'"),
        ({"num_aps": 3}, "list of values"),
        ({"num_aps": [2, 0]}, "at least 1"),
        ({"num_aps": [2, 2.0]}, "given twice"),
        ({"num_aps": range(1, 41), "num_users": range(1, 41)}, "limit is 1,000"),
        ({"impulse_db": [10, 30]}, "no effect unless impulse_prob"),
        ({"activity_prob": [0.1, 0]}, "no user is active"),
        ({"num_users": [30, 2]}, "use more slots"),
    ],
)
def test_invalid_point_raises_before_scoring(over, message):
    with pytest.raises(InputError, match=message):
        sweep(SMALL, over, [CountingDetector(0)], num_slots=20)


def test_csv_and_latex_escape_labels(tmp_path):
    result = sweep(SMALL, OVER, {r"@a_b & \input{c}": score_energy}, num_slots=40, false_alarms=0.1)
    result.save_csv(tmp_path / "sweep.csv")
    result.save_latex(tmp_path / "sweep.tex")
    rate = result.points[1].rows[0].miss_rate
    _, last = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert (last["pilot_length"], float(last["miss_rate"]), last["detector"][0]) == ("7", rate, "'")
    latex = (tmp_path / "sweep.tex").read_text()
    assert r"pilot\_length & false alarm & @a\_b \& \textbackslash{}input\{c\} \\" in latex
    assert rf"7 & 0.1 & ${rate:.3f}$ \\" in latex


def test_sweep_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        sweep(SMALL, OVER, [CountingDetector(300)], num_slots=600, folder="~/run")
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"sweep.json", ".sweep-chunks"}
