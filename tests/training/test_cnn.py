import numpy as np
import pytest
import tensorflow as tf

from cfdetect import InputError, Scenario, Simulator
from cfdetect.cli.main import main
from cfdetect.models import build_cnn, load_model
from cfdetect.training import read_record, train_cnn

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)


COMMAND = (
    "train paper --set num_aps=3 --set num_users=6 --set pilot_length=12 --filters 8 --units 32 "
    "--input-scaling per-ap --learning-rate 0.01 --batch-size 64 --validation-slots 1000 "
    "--false-alarm 0.1"
)


def train(path, num_slots, scenario=SMALL, **options):
    model = build_cnn(scenario, 0, filters=(4,), units=(7,))
    options = {"batch_size": 24, "validation_slots": 24, "progress": False} | options
    return train_cnn(model, path, num_slots, **options)


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    uninterrupted_path, resumed_path = tmp_path / "whole.keras", tmp_path / "parts.keras"
    train(uninterrupted_path, 7 * 24)
    train(resumed_path, 3 * 24)
    assert [entry["step"] for entry in train(resumed_path, 7 * 24)] == [3, 7]
    for actual, expected in zip(
        load_model(resumed_path).weights, load_model(uninterrupted_path).weights, strict=True
    ):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())

    before = resumed_path.read_bytes()
    train(resumed_path, 7 * 24)
    for message, changes in {
        "pilot_seed=0, not 1": {"scenario": SMALL.replace(pilot_seed=1)},
        "learning_rate=0.001, not 0.01": {"learning_rate": 0.01},
        "seed=0, not 5": {"seed": 5},
        "7 steps already": {},
    }.items():
        with pytest.raises(InputError, match=message):
            train(resumed_path, 24, **changes)
    assert resumed_path.read_bytes() == before


def test_checkpoint_inference_matches_training_mode(tmp_path):
    train(tmp_path / "cnn.keras", 2 * 2000, batch_size=2000)
    model = load_model(tmp_path / "cnn.keras")
    y, _ = next(iter(Simulator(SMALL).dataset(4000)))
    scores = model(y).numpy()
    assert np.median(abs(scores - model(y, training=True))) < 0.2 * np.median(abs(scores))


def test_train_command_reaches_low_miss_rate(tmp_path, capsys):
    path = tmp_path / "cnn.keras"
    assert main([*COMMAND.split(), "--slots", "2e4", "--out", str(path)]) == 0
    output = capsys.readouterr().out
    assert "val_miss_rate" in output
    assert f"Training on {'GPU' if tf.config.get_visible_devices('GPU') else 'CPU'}:0" in output
    assert read_record(path)["history"][-1]["val_miss_rate"] < 0.3
