import runpy
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from cfdetect import Scenario, Simulator, load_detector
from cfdetect.models import build_cnn, load_unfolded
from cfdetect.result import Result
from cfdetect.slots import convert_to_real
from cfdetect.tuning import tune

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    """Python adds a script's directory to `sys.path`, but `runpy.run_path` does not."""
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    def run_script(script, arguments=""):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        return runpy.run_path(str(ROOT / script), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run_script


def test_train_cnn(run_script):
    variables = run_script("examples/train_cnn.py")
    assert variables["model"].history.history["val_miss_rate"][-1] < 0.1


def test_seed_to_logits(run_script):
    model = run_script("examples/seed_to_logits.py")["model"]
    first, *_, last = model.history.history["loss"]
    assert isinstance(model, keras.Model)
    assert last < first / 2


def test_evaluate_on_tfds(run_script):
    assert run_script("examples/evaluate_on_tfds.py")["metrics"]["miss_rate"] < 0.2


def test_export_cnn(run_script):
    variables = run_script("examples/export_cnn.py")
    np.testing.assert_allclose(variables["outputs"]["scores"], variables["scores"], atol=0.01)


def test_reproduce_paper_in_stages(run_script):
    run_script("examples/reproduce_paper.py", "--quick --antennas 1 --aps 20")
    table, model = Path("runs/quick/table.md"), Path("runs/quick/n1.keras")
    before = model.stat().st_mtime_ns
    assert table.read_text().count("not run") == 15
    run_script("examples/reproduce_paper.py", "--quick --antennas 1 --aps 10 20")
    assert table.read_text().count("not run") == 13
    run_script("examples/reproduce_paper.py", "--quick --antennas 3 --aps 10 --detectors widened")
    assert table.read_text().count("not run") == 12
    assert model.stat().st_mtime_ns == before
    result = Result.load(next(Path("runs/quick").glob("n1_covariance*.npz")))
    assert f"| 0.73 | {1 - result.miss_rate('covariance', 0.04):#.3g} (" in table.read_text()
    assert {path.name for path in Path("runs/quick").glob("*.png")} == {"fig3.png", "fig4.png"}


def test_paper_page_matches_committed_results(run_script):
    shutil.copytree(ROOT / "docs/paper", "out")
    run_script("examples/reproduce_paper.py", "--antennas --out out")
    assert Path("out/table.md").read_text() in (ROOT / "docs/paper.md").read_text()

    # Measuring one curve again keeps the others.
    before = set(Path("out/results.csv").read_text().splitlines())
    arguments = "--shipped --antennas 1 --aps 20 --detectors cnn --test 200 --out out"
    run_script("examples/reproduce_paper.py", arguments)
    changed = before ^ set(Path("out/results.csv").read_text().splitlines())
    assert {line.split(",")[:3] == ["cnn", "1", "20"] for line in changed} == {True}
    assert not list(Path("runs").rglob("*.keras"))


def test_probe_paper(run_script, capsys):
    variables = run_script("examples/probe_paper.py", "--slots 20")
    lines = capsys.readouterr().out.splitlines()[1:]
    cnn, covariance, one_sweep, *_ = (float(line.split()[-4]) for line in lines)
    assert one_sweep < cnn < covariance

    # Each symbol's mean power is the noise's, plus that of the active users.
    slots = variables["slots"]
    y = variables["simulate_received_signal"](slots, np.full_like(slots.gain, 0.05))
    expected = 1 + 0.05 * (slots.active @ abs(slots.pilots.T) ** 2).mean()
    assert np.mean(abs(y) ** 2) == pytest.approx(expected, rel=0.05)


def test_interpolate_false_alarm():
    from paper_reproduction.curves import CURVE_FALSE_ALARMS, interpolate_false_alarm

    curve = [
        {"false_alarm": r, "detection": r**0.1, "low": 0.99 * r**0.1, "high": 1.01 * r**0.1}
        for r in CURVE_FALSE_ALARMS
    ]
    exact = (0.9 / np.array([1, 1.01, 0.99])) ** 10
    np.testing.assert_allclose(interpolate_false_alarm(curve, 0.9), exact, rtol=0.002)
    assert np.isnan(interpolate_false_alarm(curve, 0.1)).all()


def test_doubling_aps_preserves_scores():
    from paper_reproduction.weights import resize_weights_for_aps

    scenario = Scenario(num_aps=3, num_users=11, pilot_length=5)
    small, large = (build_cnn(scenario.replace(num_aps=m), mixed_precision=False) for m in (3, 6))
    large.set_weights(resize_weights_for_aps(small, 6))
    y = convert_to_real(Simulator(scenario).draw(4).y)
    np.testing.assert_allclose(large(np.concatenate([y, y], axis=1)), small(y), atol=0.01)


def test_widening_to_identical_antennas_preserves_scores():
    from paper_reproduction.weights import resize_weights_for_antennas

    scenario = Scenario(num_aps=3, num_users=11, pilot_length=5)
    narrow, wide = (
        build_cnn(scenario.replace(num_antennas=n), mixed_precision=False) for n in (1, 3)
    )
    wide.set_weights(resize_weights_for_antennas(narrow, 3))
    y = convert_to_real(Simulator(scenario).draw(4).y)
    np.testing.assert_allclose(wide(np.repeat(y, 3, axis=3)), narrow(y), atol=0.01)


def test_search_script_compares_best_trial_with_baseline(run_script, monkeypatch):
    scenario = Scenario(num_aps=3, num_users=11, pilot_length=5)

    def tune_with_distinct_best_model(*args, **kwargs):
        """The only trial is the baseline, so this replaces the best model with another."""
        search_result = tune(*args, **kwargs)
        build_cnn(scenario, seed=7).save(search_result.best)
        return search_result

    monkeypatch.setattr("cfdetect.tuning.tune", tune_with_distinct_best_model)
    sizes = "--set num_aps=3 --set num_users=11 --set pilot_length=5"
    run_script(
        "tuning/search.py", f"{sizes} --trials 1 --slots 256 --validation-slots 256 --out found"
    )
    result = Result.load("found/result.npz")
    slots = Simulator(scenario, stream="test").draw(result.num_slots)
    for label, path in {"tuned": "found/best.keras", "paper": "found/paper.keras"}.items():
        expected = np.sort(load_detector(path).score_slots(slots)[slots.active])
        np.testing.assert_allclose(result[label].scores.active.values, expected, atol=0.01)
    tuned, baseline = (result[label].scores.active.values for label in ("tuned", "paper"))
    assert np.abs(tuned - baseline).max() > 0.1
    assert "0 (paper)" in Path("found/report.md").read_text()


def test_learn_a_site(run_script):
    result = run_script("examples/learn_a_site.py")["result"]
    assert result.miss_rate("adaptive") < result.miss_rate("amp") < result.miss_rate("unfolded")


def test_pretrain_unfolded(run_script):
    model = run_script("examples/pretrain_unfolded.py", "--steps 2")["model"]
    packed = load_unfolded(path="runs/unfolded/unfolded.npz")
    keras.tree.map_structure(
        np.testing.assert_array_equal, packed.get_weights(), model.get_weights()
    )
