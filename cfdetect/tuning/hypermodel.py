"""The hyperparameter search spaces."""

from typing import Any

import keras
import keras_tuner
import tensorflow as tf

from cfdetect.models import Cnn, Unfolded, UnfoldedOptions, build_cnn, build_unfolded
from cfdetect.models.cnn import ACTIVATIONS, BATCH_NORMS, INPUT_SCALINGS
from cfdetect.scenario import Scenario
from cfdetect.training import compile_cnn, compile_unfolded
from cfdetect.training.statistics import StatisticsEstimator

_MAX_FILTERS = 128


class CnnHyperModel(keras_tuner.HyperModel):
    """Compiled CNNs for any tuner, whose objective is then `val_miss_rate`, to be minimised.

    The default value of every hyperparameter is the paper's. As there, each convolution has twice
    the filters of the next, up to 128.

    Args:
        scenario: fixes the pilot matrix and the sizes.
        false_alarm: the false-alarm rate at which the miss rate is measured.
        seed: of the initial weights.
    """

    def __init__(self, scenario: Scenario, false_alarm: float = 1e-3, seed: int = 0) -> None:
        super().__init__()
        self.scenario = scenario
        self.false_alarm = false_alarm
        self.seed = seed

    def build(self, hp: keras_tuner.HyperParameters) -> Cnn:
        depth = hp.Int("conv_layers", 1, 4, default=3)
        last_filters = hp.Choice("last_filters", [2, 4, 8, 16, 32], default=32)
        width = hp.Choice("units", [250, 500, 1000], default=500)
        model = build_cnn(
            self.scenario,
            self.seed,
            filters=[
                min(last_filters * 2**layer, _MAX_FILTERS) for layer in reversed(range(depth))
            ],
            kernel_size=hp.Int("kernel_size", 1, 3, default=2),
            units=[width] * hp.Int("dense_layers", 0, 3, default=2),
            activation=hp.Choice("activation", list(ACTIVATIONS), default="relu"),
            batch_norm=hp.Choice("batch_norm", list(BATCH_NORMS), default="authors"),
            input_scaling=hp.Choice("input_scaling", list(INPUT_SCALINGS), default="linear"),
        )
        learning_rate = hp.Choice("learning_rate", [3e-4, 1e-3, 3e-3, 1e-2], default=1e-3)
        compile_cnn(model, learning_rate, self.false_alarm)
        return model

    def fit(
        self, hp: keras_tuner.HyperParameters, model: Cnn, x: object, *args: object, **kwargs: Any
    ) -> keras.callbacks.History:
        """Runs `model.fit`, with `settle_statistics` before validation if `x` is a data set."""
        if isinstance(x, tf.data.Dataset):
            estimator = StatisticsEstimator(model)
            statistics_callback = keras.callbacks.LambdaCallback(
                on_test_begin=lambda logs: estimator.update_statistics(x)
            )
            kwargs["callbacks"] = [statistics_callback, *kwargs.get("callbacks", [])]
        return model.fit(x, *args, **kwargs)


class UnfoldedHyperModel(keras_tuner.HyperModel):
    """Compiled, untrained unfolded networks, of the pretrained size by default.

    The objective and the arguments are as for `CnnHyperModel`. The learning rate decays to 0 after
    `steps` batches.
    """

    def __init__(
        self, scenario: Scenario, false_alarm: float = 1e-3, seed: int = 0, steps: int = 2000
    ) -> None:
        super().__init__()
        self.scenario, self.false_alarm, self.seed, self.steps = scenario, false_alarm, seed, steps

    def build(self, hp: keras_tuner.HyperParameters) -> Unfolded:
        defaults = UnfoldedOptions()
        model = build_unfolded(
            self.scenario,
            self.seed,
            screening_depth=hp.Int("screening_depth", 3, 8, default=defaults.screening_depth),
            depth=hp.Int("depth", 1, 13, step=2, default=defaults.depth),
            exact_depth=hp.Int("exact_depth", 2, 10, step=2, default=defaults.exact_depth),
            width=hp.Choice("width", [4, 8, 12, 16], default=defaults.width),
        )
        learning_rate = hp.Choice("learning_rate", [1e-3, 2e-3, 4e-3], default=2e-3)
        compile_unfolded(model, learning_rate, self.steps, self.false_alarm)
        return model
