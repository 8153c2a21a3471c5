"""User activity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cfdetect.layers.base import RandomLayer, register


@register
class Activity(RandomLayer):
    """Each user is active with its `probability`, independently.

    With `fixed_count`, exactly round(probability × num_users) random users are active instead.

    Input: the seed. Output: `[slot, user]`, bool.
    """

    effect = "activity"

    def __init__(
        self,
        num_slots: int,
        num_users: int,
        probability: float | Sequence[float],
        fixed_count: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_slots=num_slots,
            num_users=num_users,
            probability=probability,
            fixed_count=fixed_count,
            **kwargs,
        )

    def call(self, seed: tf.Tensor) -> tf.Tensor:
        samples = self.uniform(seed, [self.num_slots, self.num_users])
        if not self.fixed_count:
            return samples < np.asarray(self.probability, np.float32)
        rank = tf.argsort(tf.argsort(samples, stable=True))
        return rank < round(self.probability * self.num_users)
