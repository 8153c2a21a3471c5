import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from cfdetect import InputError, Scenario
from cfdetect.models import build_cnn
from cfdetect.training import fit_resumably, read_record

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)


def fit_linear_model(path, steps, value=lambda step: 1.0):
    """Fits a model with named inputs, and returns it with the steps at which streams began."""
    inputs = {name: keras.Input((1,), name=name) for name in ("a", "b")}
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Model(inputs, dense(inputs["a"] + inputs["b"]))
    model.compile("adam", "mse")
    starts = []

    def batches(x):
        return tf.data.Dataset.from_tensors(({"a": [[x]], "b": [[x]]}, [[0.0]]))

    def stream(step):
        starts.append(step)
        return batches(value(step)).repeat()

    options = {"settings": {}, "validation": batches(1.0), "checkpoint_steps": 2}
    fit_resumably(model, stream, path, steps=steps, progress=False, **options)
    return model, starts


def test_divergence_keeps_last_valid_checkpoint(tmp_path):
    path = tmp_path / "line.keras"
    with pytest.raises(InputError, match="diverged by step 4"):
        fit_linear_model(path, 5, lambda step: np.nan if step else 1.0)
    model, starts = fit_linear_model(path, 5)
    assert (starts, model.optimizer.iterations.numpy()) == ([2, 4], 5)
    assert list(tmp_path.iterdir()) == [path]


def test_checkpoint_path_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fit_linear_model("~/line.keras", 1)
    assert fit_linear_model("~/line.keras", 1)[1] == []
    assert read_record("~/line.keras") == read_record(tmp_path / "line.keras")


@pytest.mark.parametrize(
    "text", ["[" * 200_000, "[]", '{"format_version": 1}'], ids=["nested", "list", "incomplete"]
)
def test_malformed_record_raises_input_error(text, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("training.json", text)
    with pytest.raises(InputError, match="not a checkpoint"):
        read_record(tmp_path / "model.keras")


def test_unrelated_model_file_is_not_overwritten(tmp_path):
    path = tmp_path / "existing.keras"
    build_cnn(SMALL, filters=(4,), units=()).save(path)
    before = path.read_bytes()
    with pytest.raises(InputError, match="not a checkpoint"):
        fit_linear_model(path, 1)
    assert path.read_bytes() == before


def test_wrong_file_extension_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.keras"):
        fit_linear_model(tmp_path / "model.h5", 1)
