"""Noise and receiver impairments. A signal `y` is complex, `[slot, ap, symbol, antenna]`."""

from typing import Any, ClassVar

import tensorflow as tf

from cfdetect.layers.base import (
    RandomLayer,
    SignalLayer,
    convert_from_db,
    register,
    scale_signal,
    split_seed,
)

CLIPPING_STANDARD_DEVIATIONS = 3.0


@register
class NoiseFigure(RandomLayer):
    """Each AP's noise power: above 1 by an amount uniform in 0 to `max_db`.

    Inputs: the seed, and the AP indices `[slot, ap]`. Output: `[slot, ap]`, linear.
    """

    effect = "noise figure"

    def __init__(self, max_db: float, **kwargs: Any) -> None:
        super().__init__(max_db=max_db, **kwargs)

    def call(self, seed: tf.Tensor, aps: tf.Tensor) -> tf.Tensor:
        return convert_from_db(self.uniform(seed, tf.shape(aps), 0, self.max_db))


@register
class Noise(RandomLayer):
    """Adds CN(0, power) to every sample.

    Inputs: the seed, `y`, and optionally the noise power, a scalar or `[slot, ap]`, else 1.
    Output: `y`.
    """

    effect = "noise"
    input_dtypes: ClassVar = {"y": "complex64", "power": "float32"}

    def call(self, seed: tf.Tensor, y: tf.Tensor, power: tf.Tensor | None = None) -> tf.Tensor:
        return y + self.complex_normal(seed, _add_sample_axes(power), tf.shape(y))


@register
class ImpulsiveNoise(RandomLayer):
    """Raises the noise power by `level_db` in each sample with the given `probability`.

    Inputs and output: as for `Noise`, which is applied first.
    """

    effect = "impulses"
    input_dtypes: ClassVar = {"y": "complex64", "power": "float32"}

    def __init__(self, probability: float, level_db: float = 20.0, **kwargs: Any) -> None:
        super().__init__(probability=probability, level_db=level_db, **kwargs)

    def call(self, seed: tf.Tensor, y: tf.Tensor, power: tf.Tensor | None = None) -> tf.Tensor:
        has_impulse = self.uniform(split_seed(seed, "hits"), tf.shape(y)) < self.probability
        impulse_power = tf.where(
            has_impulse, (10 ** (self.level_db / 10) - 1) * _add_sample_axes(power), 0.0
        )
        return y + self.complex_normal(seed, impulse_power, tf.shape(y))


@register
class ReceiverGain(RandomLayer):
    """Scales each AP's output, noise included, by a gain uniform in ±`max_db`.

    With `fixed`, all slots have the same gains.

    Inputs: the seed, and `y`. Outputs: `y`, and the power gain `[slot or 1, ap]`.
    """

    effect = "receiver gain"
    input_dtypes: ClassVar = {"y": "complex64"}

    def __init__(self, max_db: float, fixed: bool = False, **kwargs: Any) -> None:
        super().__init__(max_db=max_db, fixed=fixed, **kwargs)

    def call(self, seed: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shape = [1 if self.fixed else tf.shape(y)[0], tf.shape(y)[1]]
        gain = convert_from_db(self.uniform(seed, shape, -self.max_db, self.max_db))
        return scale_signal(y, _add_sample_axes(tf.sqrt(gain))), gain


@register
class Quantiser(SignalLayer):
    """Rounds real and imaginary parts to the centres of 2^bits equal steps that span ±3σ.

    σ is the root mean square of those parts over the AP's slot. Input and output: `y`.
    """

    input_dtypes: ClassVar = {"y": "complex64"}

    def __init__(self, bits: int, **kwargs: Any) -> None:
        super().__init__(bits=bits, **kwargs)

    def call(self, y: tf.Tensor) -> tf.Tensor:
        parts = tf.stack([tf.math.real(y), tf.math.imag(y)])
        std = tf.sqrt(tf.reduce_mean(tf.square(parts), axis=(0, 3, 4), keepdims=True))
        half_level_count = 2.0 ** (self.bits - 1)
        step = CLIPPING_STANDARD_DEVIATIONS * std / half_level_count
        level = tf.clip_by_value(
            tf.floor(tf.math.divide_no_nan(parts, step)), -half_level_count, half_level_count - 1
        )
        return tf.complex(*tf.unstack((level + 0.5) * step, 2))


@register
class DeadAps(RandomLayer):
    """AP outage: each AP outputs zeros for a slot with the given probability.

    Inputs: the seed, and `y`. Output: `y`.
    """

    effect = "dead aps"
    input_dtypes: ClassVar = {"y": "complex64"}

    def __init__(self, probability: float, **kwargs: Any) -> None:
        super().__init__(probability=probability, **kwargs)

    def call(self, seed: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return scale_signal(
            y, _add_sample_axes(self.uniform(seed, tf.shape(y)[:2]) >= self.probability)
        )


@register
class KnowledgeError(RandomLayer):
    """Log-normal error in the side information of informed detectors: × 10^(N(0, std_db²)/10).

    Inputs: the seed, and powers of any shape. Output: the same shape.
    """

    effect = "knowledge error"
    input_dtypes: ClassVar = {"power": "float32"}

    def __init__(self, std_db: float, **kwargs: Any) -> None:
        super().__init__(std_db=std_db, **kwargs)

    def call(self, seed: tf.Tensor, power: tf.Tensor) -> tf.Tensor:
        return power * convert_from_db(self.std_db * self.normal(seed, tf.shape(power)))


def _add_sample_axes(per_ap: tf.Tensor | None) -> tf.Tensor | float:
    return 1.0 if per_ap is None else per_ap[..., None, None]
