"""Large-scale fading: path loss, shadowing, measured SNR tables and power control."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from cfdetect.errors import build_unknown_name_error
from cfdetect.layers.base import RandomLayer, SignalLayer, convert_from_db, register
from cfdetect.layers.placement import compute_squared_distances


@register
class PathLoss(SignalLayer):
    """Loss in dB: intercept + slope·log₁₀ d, with d in metres and at least `min_distance_m`.

    d includes the APs' height above the users. With `wrap_side_m`, distances wrap around a
    square of that side. The loss is at least that of each (intercept, slope) in `lower_bounds_db`.

    Inputs: positions `[slot, ap, (x, y)]` and `[slot, user, (x, y)]`. Output: `[slot, ap, user]`.
    """

    input_dtypes: ClassVar = {"aps": "float32", "users": "float32"}

    def __init__(
        self,
        intercept_db: float,
        slope_db: float,
        ap_height_m: float = 0.0,
        min_distance_m: float = 1.0,
        wrap_side_m: float | None = None,
        lower_bounds_db: Sequence[tuple[float, float]] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(
            intercept_db=intercept_db,
            slope_db=slope_db,
            ap_height_m=ap_height_m,
            min_distance_m=min_distance_m,
            wrap_side_m=wrap_side_m,
            lower_bounds_db=lower_bounds_db,
            **kwargs,
        )

    def call(self, aps: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
        squared_distance = compute_squared_distances(aps, users, self.ap_height_m, self.wrap_side_m)
        log_squared_distance = tf.math.log(tf.maximum(squared_distance, self.min_distance_m**2))
        losses_db = (
            intercept_db + slope_db / (2 * math.log(10)) * log_squared_distance
            for intercept_db, slope_db in [
                (self.intercept_db, self.slope_db),
                *self.lower_bounds_db,
            ]
        )
        return functools.reduce(tf.maximum, losses_db)


@register
class Shadowing(RandomLayer):
    """Adds N(0, std_db²) to each link's loss, independently.

    Inputs: the seed, and the loss in dB `[slot, ap, user]`. Output: the same axes.
    """

    effect = "shadowing"
    input_dtypes: ClassVar = {"loss_db": "float32"}

    def __init__(self, std_db: float, **kwargs: Any) -> None:
        super().__init__(std_db=std_db, **kwargs)

    def call(self, seed: tf.Tensor, loss_db: tf.Tensor) -> tf.Tensor:
        return loss_db + self.std_db * self.normal(seed, tf.shape(loss_db))


@register
class MeasuredGain(RandomLayer):
    """Gives each user a random row, with replacement, of a table of SNRs in dB `[position, ap]`.

    Inputs: the seed, and the user indices `[slot, user]`. Output: `[slot, ap, user]`, in dB.
    """

    effect = "measured gain"

    def __init__(self, snr_db: ArrayLike, **kwargs: Any) -> None:
        super().__init__(snr_db=np.asarray(snr_db, np.float32), **kwargs)

    def call(self, seed: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
        row_indices = tf.random.stateless_uniform(
            tf.shape(users), self.derive_seed(seed), 0, len(self.snr_db), tf.int32, alg="philox"
        )
        return tf.transpose(tf.gather(self.snr_db, row_indices), (0, 2, 1))


@register
class PowerControl(SignalLayer):
    """Sets each user's power for `target_snr_db` at its strongest AP, or else to the maximum.

    A user that cannot reach the target transmits at maximum power (`outage="full-power"`) or is
    inactive (`"silent"`). In the second case it keeps the gains that reaching the target would give
    it, so that the side information does not reveal its inactivity.

    Input: SNR at full power in dB `[slot, ap, user]`.
    Outputs: linear gain `[slot, ap, user]`, and whether the user can transmit `[slot, user]`.
    """

    input_dtypes: ClassVar = {"snr_db": "float32"}

    def __init__(
        self, target_snr_db: float | None = None, outage: str | None = None, **kwargs: Any
    ) -> None:
        if target_snr_db is not None and outage not in ("silent", "full-power"):
            raise build_unknown_name_error("outage", outage, ("silent", "full-power"))
        super().__init__(target_snr_db=target_snr_db, outage=outage, **kwargs)

    def call(self, snr_db: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        can_transmit = tf.ones_like(snr_db[:, 0], tf.bool)
        if self.target_snr_db is None:
            return convert_from_db(snr_db), can_transmit
        backoff_db = tf.reduce_max(snr_db, axis=1) - self.target_snr_db
        if self.outage == "silent":
            can_transmit = backoff_db >= 0
        else:
            backoff_db = tf.nn.relu(backoff_db)
        return convert_from_db(snr_db - backoff_db[:, None]), can_transmit
