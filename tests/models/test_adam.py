import keras
import numpy as np

from cfdetect.models import (
    FusedAdam,
)


def test_fused_adam_matches_adam():
    gradients = np.random.default_rng(0).normal(size=(5, 7)) * np.logspace(-8, 2, 7)
    final_values = []
    for optimizer_class in (keras.optimizers.Adam, FusedAdam):
        variable, optimizer = (
            keras.Variable(np.zeros(7, np.float32)),
            optimizer_class(0.01, beta_1=0.8),
        )
        for gradient in gradients:
            optimizer.apply([keras.ops.array(gradient, "float32")], [variable])
        final_values.append(variable.numpy())
    np.testing.assert_allclose(*final_values, rtol=1e-4)
