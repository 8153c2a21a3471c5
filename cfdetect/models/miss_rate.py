"""The miss rate at a false-alarm rate, as a Keras metric."""

from typing import Any

import keras
from keras import ops

from cfdetect.models.keras_internals import mark_lower_is_better
from cfdetect.models.tensor import Tensor
from cfdetect.validation import validate_false_alarm_rate

# Bins are uniform in asinh(logit), out to logits of ±11,000.
_BIN_COUNT = 2**14
_MAX_ASINH_LOGIT = 10.0
_COUNT_TOLERANCE = 1e-9


@keras.saving.register_keras_serializable("cfdetect")
class MissRate(keras.metrics.Metric):
    """The fraction of active users missed, at the lowest threshold that meets `false_alarm`.

    The inputs are activity labels and logits, both `[slot, user]`. Logits are counted in bins
    0.0012 wide near 0 and 0.12% wide in the tails. Users in one bin are tied, so the result is
    never below the exact miss rate. A NaN logit counts as a detection error.

    Args:
        false_alarm: the target false-alarm rate.
        name: the metric's key in logs.
        dtype: of the bin counts.

    Raises:
        InputError: if `false_alarm` is out of range.
    """

    def __init__(
        self, false_alarm: float = 1e-3, name: str = "miss_rate", dtype: str = "float32"
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.false_alarm = validate_false_alarm_rate(false_alarm)
        # The bins of inactive users, then those of active ones.
        self.counts = self.add_variable((2 * _BIN_COUNT,), "zeros", name="counts")
        mark_lower_is_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        active = ops.cast(y_true, "int32")
        position = (ops.arcsinh(ops.cast(y_pred, "float32")) / _MAX_ASINH_LOGIT + 1) * (
            _BIN_COUNT / 2
        )
        position = ops.where(
            ops.isnan(position), ops.cast(1 - active, "float32") * _BIN_COUNT, position
        )
        bin_indices = ops.cast(ops.clip(position, 0, _BIN_COUNT - 1), "int32") + _BIN_COUNT * active
        weights = ops.ones_like(bin_indices, self.dtype)
        if sample_weight is not None:
            weights *= ops.reshape(
                ops.cast(sample_weight, self.dtype), (ops.shape(bin_indices)[0], -1)
            )
        self.counts.assign_add(
            ops.segment_sum(ops.ravel(weights), ops.ravel(bin_indices), 2 * _BIN_COUNT)
        )

    def result(self) -> Tensor:
        inactive, active = ops.split(ops.convert_to_tensor(self.counts), 2)
        # The count rule of `compute_threshold`. In float32, 0.53 × 100 would round down to 52.
        false_alarm_counts = ops.cast(ops.flip(ops.cumsum(ops.flip(inactive, 0)), 0), "float64")
        max_false_alarms = self.false_alarm * false_alarm_counts[0] + _COUNT_TOLERANCE
        miss_counts = ops.where(false_alarm_counts > max_false_alarms, active, 0.0)
        return ops.divide_no_nan(ops.sum(miss_counts), ops.sum(active))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"false_alarm": self.false_alarm}
