import zipfile

import keras
import numpy as np
import pytest

from cfdetect import InputError, Scenario
from cfdetect.models import (
    Cnn,
    build_cnn,
    load_model,
    pack_cnn,
    unpack_cnn,
)

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)
TINY = {"filters": (6, 4), "units": (7,)}


def test_dtype_policy_is_selected_at_load_time(tmp_path, monkeypatch):
    monkeypatch.setattr("cfdetect.models.cnn.select_dtype_policy", lambda: "mixed_bfloat16")
    model = build_cnn(SMALL, 0, input_scaling="log", batch_norm="paper", **TINY)
    model.save(tmp_path / "cnn.keras")
    monkeypatch.setattr("cfdetect.models.cnn.select_dtype_policy", lambda: "float32")
    loaded = load_model(tmp_path / "cnn.keras")
    assert (loaded.scenario, loaded.options) == (SMALL, model.options)
    assert {layer.compute_dtype for layer in model.layers} == {"float32", "bfloat16"}
    assert {layer.compute_dtype for layer in loaded.layers} == {"float32"}
    for actual, expected in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_pack_cnn_rounds_only_kernels(tmp_path):
    model = build_cnn(SMALL, 0, **TINY)
    model.set_weights([w + np.float32(1 / 3) for w in model.get_weights()])
    pack_cnn(model, tmp_path / "cnn.npz")
    for actual, expected in zip(
        unpack_cnn(tmp_path / "cnn.npz").weights, model.weights, strict=True
    ):
        dtype = np.float16 if expected.name == "kernel" else np.float32
        np.testing.assert_array_equal(actual.numpy(), expected.numpy().astype(dtype))


def test_missing_packed_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no packed CNN"):
        unpack_cnn(tmp_path / "absent.npz")


def test_invalid_model_file_raises_single_line_error(tmp_path, monkeypatch):
    path = tmp_path / "model.keras"

    def get_load_error():
        with pytest.raises(InputError) as caught:
            load_model(path)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    assert "no model file" in get_load_error()
    model = build_cnn(SMALL, **TINY)
    model.save(path)
    path.write_bytes(path.read_bytes()[:-500])
    assert "truncated" in get_load_error()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert "config.json" in get_load_error()
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x)]).save(path)
    assert "lambda" in get_load_error()
    newer_config = model.get_config() | {"format_version": 2}
    monkeypatch.setattr(Cnn, "get_config", lambda self: newer_config)
    model.save(path)
    assert "upgrade cfdetect" in get_load_error()
