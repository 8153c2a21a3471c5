import keras
import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator, load_detector
from cfdetect.cli.main import main
from cfdetect.models import build_unfolded, load_model, load_unfolded
from cfdetect.simulation.random_scenarios import sample_scenario, sample_training_scenario
from cfdetect.slots import convert_to_real
from cfdetect.training import read_record, train_unfolded
from cfdetect.training.unfolded import build_pretraining_dataset

SMALL = Scenario(num_aps=4, num_antennas=2, num_users=40, pilot_length=7, activity_prob=0.2)
TINY = {"screening_depth": 1, "depth": 1, "exact_depth": 1, "width": 2}


def test_training_scenarios_are_diverse_and_exclude_preset_pilots():
    rng = np.random.default_rng(0)
    scenarios = [sample_training_scenario(rng) for _ in range(400)]
    assert len({s.pilot_family for s in scenarios}) == 5
    assert len({s.path_loss for s in scenarios}) == 6
    assert {s.num_antennas for s in scenarios} > set(range(1, 9))
    assert any(s.activity_prob == 0 for s in scenarios)
    assert all(s.pilot_seed for s in scenarios)
    assert sample_scenario(rng, num_aps=100).num_aps == 100


def test_training_without_scenario_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no scenario"):
        train_unfolded(build_unfolded(**TINY), tmp_path / "model.keras")


def test_train_command_rejects_cnn_option_for_unfolded():
    assert main(["train", "--model", "unfolded", "--units", "3", "--out", "model.keras"]) == 2


@pytest.mark.slow
def test_pretraining_dataset_resumes_at_start_index():
    expected = list(build_pretraining_dataset(1, "train", 0, 1).take(3))[2]
    resumed = next(iter(build_pretraining_dataset(1, "train", 2, 1)))
    keras.tree.map_structure(np.testing.assert_array_equal, resumed, expected)


@pytest.mark.slow
def test_training_from_scratch_lowers_loss(tmp_path):
    sizes = {"checkpoint_slots": 400, "validation_slots": 100, "batch_size": 8}
    model, path = build_unfolded(SMALL, 0, **TINY), tmp_path / "tiny.keras"
    history = train_unfolded(model, path, 1200, learning_rate=5e-3, progress=False, **sizes)
    assert history[-1]["val_loss"] < history[0]["val_loss"] < 0.5
    slots = Simulator(SMALL).draw(3)
    np.testing.assert_allclose(
        load_detector(path).score_slots(slots), model(convert_to_real(slots.y)), atol=1e-3
    )


@pytest.mark.slow
def test_train_command_fine_tunes_pretrained_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SMALL.save("small.json")
    command = "train small.json --model unfolded --slots 40 --validation-slots 40 --out mine.keras"
    assert main(command.split()) == 0
    assert read_record("mine.keras")["history"][-1]["step"] == 10
    fine_tuned, pretrained = load_model("mine.keras").get_weights(), load_unfolded().get_weights()
    assert all(0 < np.abs(a - b).max() < 0.05 for a, b in zip(fine_tuned, pretrained, strict=True))
