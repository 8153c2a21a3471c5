import numpy as np
import tensorflow as tf

from cfdetect import layers
from tests.layers.inputs import PILOTS, SEED, H, assert_uniform, build_indices, draw_uniform


def test_offsets_are_uniform_phase_ramps():
    waveforms = tf.ones((100, 100, 8), tf.complex64)
    by_user = layers.FrequencyOffset(0.05)(SEED, waveforms).numpy()
    by_link = layers.TimingOffset(0.05)(SEED, waveforms, tf.ones((100, 3, 100))).numpy()
    for ramps in (by_user, by_link):
        np.testing.assert_allclose(ramps, ramps[..., 1:2] ** np.arange(8), atol=1e-5)
        assert_uniform(np.angle(ramps[..., 1]) / (2 * np.pi), -0.05 / 8, 0.05 / 8)
    assert (
        abs(np.corrcoef(np.angle(by_link[:, :2, :, 1]).swapaxes(0, 1).reshape(2, -1))[0, 1]) < 0.05
    )


def test_apply_channel_matches_matrix_product():
    gain, active = draw_uniform((2, 3, 7)), draw_uniform((2, 7)) < 0.5
    waveforms = layers.Pilots(PILOTS)(build_indices(2, 7))
    y = layers.ApplyChannel()(
        waveforms, tf.constant(active), tf.constant(gain, tf.float32), H
    ).numpy()
    pilots = PILOTS.numpy()
    np.testing.assert_allclose(
        y, pilots @ (np.sqrt(gain * active[:, None])[..., None] * H.numpy()), atol=1e-5
    )
