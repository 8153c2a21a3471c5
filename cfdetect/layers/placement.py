"""Positions of the APs and users."""

import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from cfdetect.layers.base import RandomLayer, register


@register
class Placement(RandomLayer):
    """Places nodes uniformly in a square, or at given `positions_m` `[node, (x, y)]`.

    Inputs: the seed, and the node indices `[slot, node]`. Output: `[slot, node, (x, y)]`, metres.
    """

    effect = "placement"
    input_dtypes: ClassVar = {"nodes": "int32"}

    def __init__(
        self, area_side_m: float, positions_m: ArrayLike | None = None, **kwargs: Any
    ) -> None:
        positions = None if positions_m is None else np.asarray(positions_m, np.float32)
        super().__init__(area_side_m=area_side_m, positions_m=positions, **kwargs)

    def call(self, seed: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        if self.positions_m is not None:
            return tf.gather(self.positions_m, nodes)
        return self.uniform(seed, tf.concat([tf.shape(nodes), [2]], 0), high=self.area_side_m)


def compute_squared_distances(
    aps: tf.Tensor, users: tf.Tensor, ap_height_m: float, wrap_side_m: float | None
) -> tf.Tensor:
    """Returns each link's squared distance in m², `[slot, ap, user]`.

    Args:
        aps: Positions in metres, `[slot, ap, (x, y)]`.
        users: Positions in metres, `[slot, user, (x, y)]`.
        ap_height_m: The APs' height above the users.
        wrap_side_m: The side of the square that distances wrap around, or None.
    """
    squared_distance = ap_height_m**2
    for axis in range(2):
        offset = aps[:, :, None, axis] - users[:, None, :, axis]
        if wrap_side_m:
            offset -= wrap_side_m * tf.round(offset / wrap_side_m)
        squared_distance += tf.square(offset)
    return squared_distance


def compute_grid_positions(count: int, area_side_m: float) -> np.ndarray:
    """Returns positions `[node, (x, y)]` in evenly spaced rows of nearly equal lengths.

    >>> compute_grid_positions(4, 100.0).tolist()
    [[25.0, 25.0], [75.0, 25.0], [25.0, 75.0], [75.0, 75.0]]
    """
    rows = np.array_split(np.arange(count), round(math.sqrt(count)))
    centres = [
        ((column + 0.5) / len(row), (row_index + 0.5) / len(rows))
        for row_index, row in enumerate(rows)
        for column in range(len(row))
    ]
    return area_side_m * np.array(centres)
