import dataclasses

import keras
import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator
from cfdetect.models import (
    Cnn,
    build_cnn,
)
from cfdetect.slots import convert_to_real

SMALL = Scenario(num_aps=3, num_antennas=2, num_users=11, pilot_length=5)
TINY = {"filters": (6, 4), "units": (7,)}


@pytest.fixture(scope="module")
def slots():
    return Simulator(SMALL).draw(9)


@pytest.mark.parametrize(("antennas", "count"), [(1, 3_581_024), (3, 10_006_624)])
def test_parameter_counts_match_reference(antennas, count):
    model = build_cnn(Scenario(num_antennas=antennas))
    assert model.count_params() == count
    assert sum(np.prod(w.shape) for w in model.weights if w.name != "pilots") == count


def test_paper_batch_norm_follows_every_layer():
    model = build_cnn(Scenario(), batch_norm="paper")
    assert model.count_params() == 3_581_024 + 4 * (128 + 64 + 32 + 200)


def test_logits_match_numpy(slots):
    model = build_cnn(SMALL, mixed_precision=False, **TINY)
    rng = np.random.default_rng(0)
    pilot_matrix, *trainable_weights = model.get_weights()
    model.set_weights([pilot_matrix, *(w + 0.1 * rng.random(w.shape) for w in trainable_weights)])
    k1, b1, k2, b2, w1, c1, gamma, beta, mean, variance, w2, c2 = model.get_weights()[1:]

    x = np.abs(np.einsum("tk,smtn->snkm", slots.pilots.conj(), slots.y))
    x = x / (np.abs(slots.pilots) ** 2).sum(0)[:, None] / np.sqrt(0.2)
    for kernel, bias in ((k1, b1), (k2, b2)):
        padded = np.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
        taps = (padded[:, i : i + 2, j : j + 11] @ kernel[i, j] for i in (0, 1) for j in (0, 1))
        x = np.maximum(sum(taps) + bias, 0)
    x = gamma * (x.reshape(9, -1) @ w1 + c1 - mean) / np.sqrt(variance + 1e-3) + beta
    expected = np.maximum(x, 0) @ w2 + c2
    np.testing.assert_allclose(
        model(convert_to_real(slots.y)), expected, atol=1e-4 * abs(expected).max()
    )


def test_per_ap_scaling_is_invariant_to_ap_gain(slots):
    model = build_cnn(SMALL, 0, input_scaling="per-ap", mixed_precision=False, **TINY)
    scaled = slots.y * np.array([1e-6, 1, 1e4])[:, None, None]
    np.testing.assert_allclose(
        model(convert_to_real(scaled)), model(convert_to_real(slots.y)), atol=1e-4
    )


def test_logits_are_independent_of_global_dtype_policy(slots):
    y = convert_to_real(slots.y) * 1e3
    expected = build_cnn(SMALL, 0, **TINY)(y)
    keras.config.set_dtype_policy("mixed_float16")
    try:
        logits = build_cnn(SMALL, 0, **TINY)(y)
    finally:
        keras.config.set_dtype_policy("float32")
    assert logits.dtype == "float32"
    np.testing.assert_array_equal(logits, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": (3,)}, "did you mean 'filters'"),
        ({"filters": 3}, "a width for each layer"),
        ({"units": (0,)}, "at least 1"),
        ({"batch_norm": "author"}, "did you mean 'authors'"),
        ({"filters": (8192,)}, "the limit is"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        build_cnn(Scenario(), **options)


def test_options_round_trip_through_config():
    model = build_cnn(SMALL, filters=[5], units=[], kernel_size=3, activation="silu")
    options = Cnn.from_config(model.get_config()).options
    assert dataclasses.astuple(options)[:4] == ((5,), 3, (), "silu")
