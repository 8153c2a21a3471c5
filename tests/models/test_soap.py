import keras
import numpy as np
import tensorflow as tf

from cfdetect.models import Soap


def test_soap_outperforms_adam_on_ill_conditioned_problem():
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4)))[0]
    mixing = tf.constant(np.diag([30, 5, 1, 0.3]) @ rotation, tf.float32)

    def compute_error(optimizer_class):
        # Rounding alone can change one run's error tenfold, so this is the median of eight.
        weight = keras.Variable(np.random.default_rng(1).standard_normal((8, 4, 3), np.float32))
        optimizer = optimizer_class(keras.optimizers.schedules.CosineDecay(0.1, 150))
        step = tf.function(
            lambda: optimizer.apply([tf.transpose(mixing) @ mixing @ weight], [weight])
        )
        for _ in range(150):
            step()
        return np.median(np.abs(weight.numpy()).max(axis=(1, 2)))

    assert compute_error(Soap) < 0.2 * compute_error(keras.optimizers.Adam)
