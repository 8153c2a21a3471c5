"""Delays in symbols, and their effect on a pilot. One symbol is the inverse of the bandwidth."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy.fft
import tensorflow as tf

from cfdetect.errors import InputError
from cfdetect.layers.base import RandomLayer, SignalLayer, compute_phasor, register
from cfdetect.layers.placement import compute_squared_distances
from cfdetect.offsets import PILOT_DOMAINS, PathModel
from cfdetect.scenario.delays import SPEED_OF_LIGHT_M_PER_US
from cfdetect.scenario.fields import validate_choice


@register
class UserDelay(RandomLayer):
    """One delay per user, uniform from `min_symbols` to `max_symbols`, both included.

    Unless `fractional` is true, the delays are integers, and so must the bounds be.

    Inputs: the seed, and any tensor `[slot, user]`, for its shape. Output: the same axes.
    """

    effect = "user delay"

    def __init__(
        self, min_symbols: float, max_symbols: float, fractional: bool = False, **kwargs: Any
    ) -> None:
        if min_symbols > max_symbols:
            raise InputError(f"min_symbols={min_symbols:g} exceeds max_symbols={max_symbols:g}")
        if not fractional and (min_symbols % 1 or max_symbols % 1):
            raise InputError("min_symbols and max_symbols must be integers unless fractional=True")
        super().__init__(
            min_symbols=min_symbols, max_symbols=max_symbols, fractional=fractional, **kwargs
        )

    def call(self, seed: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
        samples, width = self.uniform(seed, tf.shape(users)), self.max_symbols - self.min_symbols
        offsets = samples * width if self.fractional else tf.floor(samples * (width + 1))
        return self.min_symbols + offsets


@register
class LinkDelay(RandomLayer):
    """An independent delay for each link, uniform from 0 to `max_symbols`.

    Inputs: the seed, and any tensor `[slot, ap, user]`, for its shape. Output: the same axes.
    """

    effect = "link delay"

    def __init__(self, max_symbols: float, **kwargs: Any) -> None:
        super().__init__(max_symbols=max_symbols, **kwargs)

    def call(self, seed: tf.Tensor, links: tf.Tensor) -> tf.Tensor:
        return self.uniform(seed, tf.shape(links), high=self.max_symbols)


@register
class PropagationDelay(SignalLayer):
    """Each link's time of flight in symbols: distance × bandwidth / c.

    The distance includes `ap_height_m`, and wraps around a square of side `wrap_side_m` if given.

    Inputs: positions `[slot, ap, (x, y)]` and `[slot, user, (x, y)]`. Output: `[slot, ap, user]`.
    """

    input_dtypes: ClassVar = {"aps": "float32", "users": "float32"}

    def __init__(
        self,
        bandwidth_mhz: float,
        ap_height_m: float = 0.0,
        wrap_side_m: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            bandwidth_mhz=bandwidth_mhz, ap_height_m=ap_height_m, wrap_side_m=wrap_side_m, **kwargs
        )

    def call(self, aps: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
        squared_distance = compute_squared_distances(aps, users, self.ap_height_m, self.wrap_side_m)
        return tf.sqrt(squared_distance) * (self.bandwidth_mhz / SPEED_OF_LIGHT_M_PER_US)


@register
class ApplyDelay(SignalLayer):
    """Delays a pilot φ of τ symbols by d symbols.

    - `time` domain with a `window_length` above τ: Σₙ φ[n]·sinc(t − n − d).
    - `time` domain otherwise (a cyclic prefix): the cyclic band-limited shift, which multiplies the
      DFT of φ by exp(−j2πdν) at the frequencies ν of `numpy.fft.fftfreq(τ)`.
    - `frequency` domain: φ[t]·exp(−j2πdt/τ).

    Inputs: the waveforms `[..., symbol]`, and delays `[...]` that broadcast against their leading
    axes. Output: `[..., sample]`, with `window_length` samples, or τ by default.
    """

    input_dtypes: ClassVar = {"waveforms": "complex64", "delays": "float32"}

    def __init__(
        self, pilot_domain: str = "time", window_length: int | None = None, **kwargs: Any
    ) -> None:
        validate_choice("pilot_domain", pilot_domain, PILOT_DOMAINS)
        super().__init__(pilot_domain=pilot_domain, window_length=window_length, **kwargs)

    def call(self, waveforms: tf.Tensor, delays: tf.Tensor) -> tf.Tensor:
        length = waveforms.shape[-1]
        if not PathModel(self.pilot_domain, length, self.window_length or length).is_cyclic:
            return _convolve_with_sinc(waveforms, delays[..., None], self.window_length)
        is_time_domain = self.pilot_domain == "time"
        frequencies = np.fft.fftfreq(length) if is_time_domain else np.arange(length) / length
        response = compute_phasor(delays[..., None] * (-2 * np.pi * frequencies).astype(np.float32))
        if is_time_domain:
            return tf.signal.ifft(tf.signal.fft(waveforms) * response)
        return waveforms * response


def _convolve_with_sinc(waveforms: tf.Tensor, delays: tf.Tensor, window_length: int) -> tf.Tensor:
    """Computes the linear convolution as a cyclic one, whose size gives each lag its own index."""
    length = waveforms.shape[-1]
    fft_size = scipy.fft.next_fast_len(length + window_length - 1)
    lags = np.arange(fft_size, dtype=np.float32)
    lags[window_length:] -= fft_size
    # With d = i + r and an integer i, sin π(lag − d) = −(−1)^lag·(−1)^i·sin πr. This needs one sine
    # per delay, and is exact for integer delays.
    integer_delays = tf.round(delays)
    sines = (2 * (integer_delays % 2) - 1) * tf.sin(math.pi * (delays - integer_delays))
    angles = math.pi * (lags - delays)
    kernel = tf.where(angles == 0, 1.0, tf.math.divide_no_nan(sines * (1 - 2 * (lags % 2)), angles))
    padding = [(0, 0)] * (len(waveforms.shape) - 1) + [(0, fft_size - length)]
    spectrum = tf.signal.fft(tf.pad(waveforms, padding))
    response = tf.signal.fft(tf.cast(kernel, tf.complex64))
    return tf.signal.ifft(spectrum * response)[..., :window_length]
