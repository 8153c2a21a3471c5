"""Pilot transmission, phase ramps, and the superposition of the users at the APs."""

import math
from typing import Any, ClassVar

import tensorflow as tf
from numpy.typing import ArrayLike

from cfdetect.layers.base import (
    RandomLayer,
    SignalLayer,
    compute_phase_ramp,
    register,
    scale_signal,
)
from cfdetect.slots import convert_to_complex, convert_to_real, validate_pilots


@register
class Pilots(SignalLayer):
    """Looks up each user's sequence in a complex pilot matrix `[symbol, user]`.

    Input: the user indices `[slot, user]`. Output: `[slot, user, symbol]`, complex.
    """

    input_dtypes: ClassVar = {"users": "int32"}

    def __init__(self, pilots: ArrayLike, **kwargs: Any) -> None:
        super().__init__(pilots=convert_to_real(validate_pilots(pilots)), **kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Pilots:
        return cls(**{**config, "pilots": convert_to_complex(config["pilots"])})

    def call(self, users: tf.Tensor) -> tf.Tensor:
        return tf.gather(convert_to_complex(self.pilots).T, users)


class _PhaseRamp(RandomLayer):
    def __init__(self, max_cycles: float, pilot_length: int | None = None, **kwargs: Any) -> None:
        super().__init__(max_cycles=max_cycles, pilot_length=pilot_length, **kwargs)

    def draw_cycles(self, seed: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        """Returns each ramp's phase change over the pilot, in cycles."""
        return self.uniform(seed, shape, -self.max_cycles, self.max_cycles)

    def draw_ramps(self, seed: tf.Tensor, shape: tf.Tensor, length: tf.Tensor | int) -> tf.Tensor:
        """Returns the ramps of `draw_cycles`, with `length` samples along a new last axis."""
        pilot_length = tf.cast(self.pilot_length or length, tf.float32)
        return compute_phase_ramp(
            2 * math.pi * self.draw_cycles(seed, shape) / pilot_length, length
        )


@register
class FrequencyOffset(_PhaseRamp):
    """Multiplies a user's symbol t by exp(j2πft), with f uniform in ±max_cycles/τ for each user.

    τ is `pilot_length`, by default the length of the waveforms.

    Inputs: the seed, and the waveforms `[slot, user, symbol]`. Output: the same axes.
    """

    effect = "frequency offset"
    input_dtypes: ClassVar = {"waveforms": "complex64"}

    def call(self, seed: tf.Tensor, waveforms: tf.Tensor) -> tf.Tensor:
        return waveforms * self.draw_ramps(seed, tf.shape(waveforms)[:2], tf.shape(waveforms)[2])


@register
class TimingOffset(_PhaseRamp):
    """A delay on pilots that lie across subcarriers: `FrequencyOffset`'s ramp, but for each link.

    Inputs: the seed, the waveforms `[slot, user, symbol]`, and any tensor `[slot, ap, user]`, for
    its shape. Output: `[slot, ap, user, symbol]`.
    """

    effect = "timing offset"
    input_dtypes: ClassVar = {"waveforms": "complex64"}

    def call(self, seed: tf.Tensor, waveforms: tf.Tensor, links: tf.Tensor) -> tf.Tensor:
        return waveforms[:, None] * self.draw_ramps(seed, tf.shape(links), tf.shape(waveforms)[2])


@register
class ApplyChannel(SignalLayer):
    """The signal at each AP before noise: Φ·diag(active·√gain)·H.

    Inputs: the waveforms `[slot, user, symbol]` or `[slot, ap, user, symbol]`, activity
    `[slot, user]`, gain `[slot, ap, user]` and fading `[slot, ap, user, antenna]`.
    With multipath, the waveforms and the fading have a leading path axis, which is summed.
    Output: `[slot, ap, symbol, antenna]`, complex.
    """

    input_dtypes: ClassVar = {
        "waveforms": "complex64",
        "active": "float32",
        "gain": "float32",
        "fading": "complex64",
    }

    def call(
        self, waveforms: tf.Tensor, active: tf.Tensor, gain: tf.Tensor, fading: tf.Tensor
    ) -> tf.Tensor:
        amplitude = tf.sqrt(gain) * active[:, None]
        channel = scale_signal(fading, amplitude[..., None])
        path_axis = "p" if len(fading.shape) == 5 else ""
        axes = "smkt" if len(waveforms.shape) == len(fading.shape) else "skt"
        return tf.einsum(f"{path_axis}{axes},{path_axis}smkn->smtn", waveforms, channel)
