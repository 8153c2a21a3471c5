"""Small-scale fading at unit power. A fading tensor is complex, `[slot, ap, user, antenna]`.

`Multipath` adds a leading path axis, which the layers after it accept.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from cfdetect.layers.base import (
    RandomLayer,
    SignalLayer,
    compute_phase_ramp,
    compute_phasor,
    register,
    scale_signal,
)
from cfdetect.scenario.fields import validate_path_powers


@register
class RayleighFading(RandomLayer):
    """Independent CN(0, 1) for every link and antenna.

    Inputs: the seed, and any tensor `[slot, ap, user]`, for its shape. Output: a fading tensor.
    """

    effect = "rayleigh"

    def __init__(self, num_antennas: int, **kwargs: Any) -> None:
        super().__init__(num_antennas=num_antennas, **kwargs)

    def call(self, seed: tf.Tensor, links: tf.Tensor) -> tf.Tensor:
        return self.complex_normal(seed, 1.0, tf.concat([tf.shape(links), [self.num_antennas]], 0))


@register
class Multipath(RandomLayer):
    """Splits each link's power between paths with independent Rayleigh coefficients.

    `path_powers` is the power-delay profile: linear powers, which are normalized to a sum of 1.

    Inputs: the seed, and a fading tensor, which becomes the first path.
    Output: `[path, slot, ap, user, antenna]`.
    """

    effect = "multipath"
    input_dtypes: ClassVar = {"fading": "complex64"}

    def __init__(self, path_powers: Sequence[float] | np.ndarray, **kwargs: Any) -> None:
        super().__init__(path_powers=validate_path_powers("path_powers", path_powers), **kwargs)

    def call(self, seed: tf.Tensor, fading: tf.Tensor) -> tf.Tensor:
        amplitudes = np.sqrt(np.divide(self.path_powers, sum(self.path_powers)))
        shape = tf.concat([[len(amplitudes) - 1], tf.shape(fading)], 0)
        later_paths = self.complex_normal(seed, 1.0, shape)
        paths = tf.ensure_shape(
            tf.concat([fading[None], later_paths], 0), (len(amplitudes), *fading.shape)
        )
        return scale_signal(paths, amplitudes.astype(np.float32).reshape(-1, 1, 1, 1, 1))


@register
class LinkAngle(RandomLayer):
    """A phase step ψ between adjacent antennas, uniform in ±π for each link.

    Inputs: the seed, and any tensor `[slot, ap, user]`, for its shape. Output: the same axes.
    """

    effect = "link angle"

    def call(self, seed: tf.Tensor, links: tf.Tensor) -> tf.Tensor:
        return self.uniform(seed, tf.shape(links), -math.pi, math.pi)


@register
class AntennaCorrelation(SignalLayer):
    """Gives independent fading the covariance r^|i−j|·exp(j(i−j)ψ) over antennas i and j.

    Inputs: a fading tensor, and ψ `[slot, ap, user]`. Output: a fading tensor.
    """

    input_dtypes: ClassVar = {"fading": "complex64", "angle": "float32"}

    def __init__(self, correlation: float, **kwargs: Any) -> None:
        super().__init__(correlation=correlation, **kwargs)

    def call(self, fading: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
        antenna_count = fading.shape[-1]
        lag = np.subtract.outer(np.arange(antenna_count), np.arange(antenna_count))
        cholesky = np.tril(self.correlation ** np.abs(lag)).astype(np.complex64)
        cholesky[:, 1:] *= math.sqrt(1 - self.correlation**2)
        return tf.einsum("ij,...j->...i", cholesky, fading) * compute_phase_ramp(
            angle, antenna_count
        )


@register
class RicianFading(RandomLayer):
    """Adds a line of sight: √(κ/(κ+1))·exp(jθ)·exp(jnψ) + √(1/(κ+1))·h at antenna n.

    The phase θ is uniform for each link and slot. Unless it is given, the phase step is
    ψ = π·sin φ, with the direction φ uniform for each link and slot. With multipath, the line of
    sight is on the first path, and κ is its power relative to that of all scattered paths.

    Inputs: the seed, the scattered fading h, and optionally ψ `[slot, ap, user]`.
    Output: a fading tensor.
    """

    effect = "rician"
    input_dtypes: ClassVar = {"fading": "complex64", "angle": "float32"}

    def __init__(self, k_factor_db: float, **kwargs: Any) -> None:
        super().__init__(k_factor_db=k_factor_db, **kwargs)

    def call(self, seed: tf.Tensor, fading: tf.Tensor, angle: tf.Tensor | None = None) -> tf.Tensor:
        shape = tf.shape(fading)[-4:]
        phase, direction = tf.unstack(
            self.uniform(seed, tf.concat([[2], shape[:3]], 0), -math.pi, math.pi), 2
        )
        phase_step = math.pi * tf.sin(direction) if angle is None else angle
        line_of_sight = compute_phasor(phase)[..., None] * compute_phase_ramp(phase_step, shape[3])
        if len(fading.shape) == 5:
            line_of_sight = tf.concat([line_of_sight[None], tf.zeros_like(fading[1:])], 0)
        kappa = 10 ** (self.k_factor_db / 10)
        return math.sqrt(kappa / (kappa + 1)) * line_of_sight + math.sqrt(1 / (kappa + 1)) * fading
