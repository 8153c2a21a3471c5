import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from cfdetect import InputError, layers
from cfdetect.layers.base import RandomLayer
from cfdetect.slots import convert_to_real
from tests.layers.inputs import (
    IMPAIRED,
    LINKS,
    PILOTS,
    POSITIONS,
    SEED,
    WAVEFORMS,
    H,
    Y,
    build_indices,
    draw_uniform,
)

CALLS = [
    (layers.Activity(2, 3, [0.1, 0.5, 0.9]), []),
    (layers.AntennaCorrelation(0.7), [H, LINKS]),
    (layers.ApplyChannel(), [WAVEFORMS, LINKS[:, 0] > 0, LINKS, H]),
    (layers.ApplyDelay("time", 8), [WAVEFORMS, POSITIONS[:, :7, 0] / 30]),
    (layers.DeadAps(0.5), [Y]),
    (layers.FrequencyOffset(0.3), [WAVEFORMS]),
    (layers.ImpulsiveNoise(0.2, 10.0), [Y]),
    (layers.KnowledgeError(3.0), [LINKS]),
    (layers.LinkAngle(), [LINKS]),
    (layers.LinkDelay(2.0), [LINKS]),
    (layers.MeasuredGain(draw_uniform((9, 3))), [build_indices(2, 7)]),
    (layers.Multipath([2.0, 1.0]), [H]),
    (layers.Network(IMPAIRED, 2), [SEED]),
    (layers.Noise(), [Y]),
    (layers.NoiseFigure(5.0), [build_indices(2, 3)]),
    (layers.PathLoss(30.0, 35.0, 5.0, 2.0, 100.0), [POSITIONS[:, :3], POSITIONS[:, 3:]]),
    (layers.PilotProjection(PILOTS), [tf.constant(convert_to_real(Y))]),
    (layers.Pilots(PILOTS), [build_indices(2, 7)]),
    (layers.Placement(100.0, POSITIONS[0]), [build_indices(2, 7)]),
    (layers.PowerControl(6.0, "silent"), [LINKS]),
    (layers.PropagationDelay(5.0, 3.0, 100.0), [POSITIONS[:, :3], POSITIONS[:, 3:]]),
    (layers.Quantiser(3), [Y]),
    (layers.RayleighFading(4), [LINKS]),
    (layers.ReceiverGain(10.0), [Y]),
    (layers.RicianFading(5.0), [H]),
    (layers.Shadowing(4.0), [LINKS]),
    (layers.TimingOffset(0.3), [WAVEFORMS, LINKS]),
    (layers.UserDelay(1, 4), [LINKS[:, 0]]),
]


def test_calls_cover_every_layer():
    assert {type(layer).__name__ for layer, _ in CALLS} == set(layers.__all__) - {"split_seed"}


@pytest.mark.parametrize(("layer", "arguments"), CALLS, ids=[type(c[0]).__name__ for c in CALLS])
def test_layer_save_and_load_round_trip(layer, arguments, tmp_path):
    arguments = [SEED, *arguments] if isinstance(layer, RandomLayer) else arguments
    inputs = [keras.Input(batch_shape=each.shape, dtype=each.dtype.name) for each in arguments]
    keras.Model(inputs, layer(*inputs)).save(tmp_path / "layer.keras")
    loaded = keras.saving.load_model(tmp_path / "layer.keras").layers[-1]
    keras.tree.map_structure(np.testing.assert_array_equal, loaded(*arguments), layer(*arguments))


parametrize_layer = pytest.mark.parametrize(
    ("layer", "arguments"), CALLS, ids=[type(layer).__name__ for layer, _ in CALLS]
)


@parametrize_layer
@pytest.mark.parametrize("keyword", [{"std_dbb": 9}, {"trainable": True}, {"dtype": "float64"}])
def test_keyword_without_effect_is_rejected(layer, arguments, keyword):
    # Keras's `from_config` wraps the constructor's error in a TypeError.
    with pytest.raises((TypeError, ValueError), match=r"unknown|Unrecognized|remove (train|dtype)"):
        type(layer).from_config(layer.get_config() | keyword)


@parametrize_layer
def test_double_precision_arrays_and_lists_are_converted(layer, arguments):
    def convert_to_double(tensor):
        return np.asarray(tensor, {"f": float, "c": complex}.get(tensor.numpy().dtype.kind))

    arguments = [SEED, *arguments] if isinstance(layer, RandomLayer) else arguments
    arrays, expected = list(map(convert_to_double, arguments)), layer(*arguments)
    for inputs in (arrays, map(tf.constant, arrays), [array.tolist() for array in arrays]):
        keras.tree.map_structure(np.testing.assert_array_equal, layer(*inputs), expected)


def test_scalars_keywords_and_real_signals_are_converted():
    expected = layers.Noise()(SEED, tf.zeros_like(Y), tf.fill((2, 3), 2.0))
    np.testing.assert_array_equal(layers.Noise()((3, 4), np.zeros(Y.shape), 2.0), expected)
    actual = layers.Noise()(seed=[SEED[0], 4], y=np.zeros(Y.shape, complex), power=2)
    np.testing.assert_array_equal(actual, expected)
    assert layers.Shadowing(0.0)([3, 4], 100) == 100
    projection = layers.PilotProjection(PILOTS)
    np.testing.assert_array_equal(
        projection(np.asarray(Y, complex)), projection(convert_to_real(Y))
    )
    np.testing.assert_array_equal(layers.Pilots(PILOTS)([[1.0]])[0, 0], PILOTS[:, 1])


@pytest.mark.parametrize(
    ("seed", "loss_db", "message"),
    [
        ([3, 4], 1j, "loss_db must be real"),
        ([3, 4], [[1.0], [1.0, 2.0]], "loss_db must be a rectangular array"),
        (["3", "4"], 1.0, "seed must be a rectangular array of numbers"),
        ([0.5, 4], 1.0, "seed must hold integers"),
        ([3, 4, 5], 1.0, "seed must have shape"),
    ],
)
def test_invalid_input_raises_input_error(seed, loss_db, message):
    with pytest.raises(InputError, match=message):
        layers.Shadowing(4.0)(seed, loss_db)


class PhaseNoise(RandomLayer):
    effect = "phase noise"

    def __init__(self, std_degrees, **kwargs):
        super().__init__(std_radians=math.radians(std_degrees), **kwargs)

    def call(self, seed, inputs, input_count=1):
        return self.std_radians * self.normal(seed, tf.shape(inputs[input_count - 1]))


class UniformOffset(RandomLayer):
    effect = "uniform offset"

    def call(self, seed):
        return self.uniform(seed, [1000], high=self.maximum)


def test_user_subclass_keeps_its_settings():
    phase = PhaseNoise(90, name="phase")([3, 4], [LINKS, np.ones(5000)], input_count=2)
    assert np.std(phase) == pytest.approx(math.pi / 2, rel=0.05)
    offset = UniformOffset.from_config(UniformOffset(maximum=3.0, trainable=True).get_config())
    assert np.max(offset(SEED)) == pytest.approx(3, rel=0.01)
    with pytest.raises(InputError, match="did you mean 'std_degrees'"):
        PhaseNoise(90, std_degree=3)
