"""Conditional computation: the later layers run only on selected users and slots.

Each selection is a weight that rises from 0 to 1 along a short ramp, and entries of weight 0 have
no effect. Scores are therefore continuous and independent of the batch. TensorFlow omits those
entries from the computation. Other backends need static shapes, and compute them all.
"""

from collections.abc import Callable

import keras
from keras import ops

from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.denoiser import LayerState
from cfdetect.models.unfolded.physics import Observation, compute_residual_power

# The candidates are the users above these log-odds, and at least the highest-scoring quarter of all
# users, in case the log-odds are biased low in a network outside the training distribution.
_PRUNING_LOG_ODDS = -6.5
_PRUNING_RAMP_WIDTH = 0.1
# Before the residual converges, strong users can mask weak ones (near-far effect). The pruning
# threshold is therefore lowered by the slope times max(residual_log_decrease - tolerance, 0), where
# residual_log_decrease is ln(previous / current residual power), averaged over the APs in service.
_PRUNING_THRESHOLD_SLOPE = 20.0
_RESIDUAL_DECREASE_TOLERANCE = 0.1
# A search for offsets is costly per candidate, so it limits their number.
_CANDIDATES_PER_ACTIVE_USER, _SPARE_CANDIDATE_COUNT = 2.5, 24
# The candidate count is rounded up to a multiple of this, as oneDNN builds kernels per shape.
_CANDIDATE_COUNT_MULTIPLE = 16
# Candidates below these log-odds are the reference for shifting the pruned users' log-odds.
_INACTIVE_LOG_ODDS = -4


class CandidateSet:
    """The users that are not pruned, given the `state` after the screening layers.

    With `is_limited`, the candidates are at most a multiple of the expected number of active users.
    """

    def __init__(
        self, observation: Observation, state: LayerState, is_limited: bool = False
    ) -> None:
        self._observation, self._state = observation, state
        assert state.statistics is not None
        residual_log_decrease = ops.log(
            state.statistics.noise / compute_residual_power(observation, state.residual)
        )
        residual_log_decrease = ops.sum(
            residual_log_decrease * observation.ap_mask, axis=1
        ) / ops.maximum(ops.sum(observation.ap_mask, axis=1), 1.0)
        pruning_threshold = _PRUNING_LOG_ODDS - _PRUNING_THRESHOLD_SLOPE * ops.relu(
            residual_log_decrease - _RESIDUAL_DECREASE_TOLERANCE
        )
        if is_limited:
            pruning_threshold = ops.maximum(pruning_threshold, _find_limit_log_odds(state.logits))
        top_logits = ops.top_k(state.logits, (observation.user_count + 3) // 4)[0]
        margin = state.logits - ops.minimum(
            ops.min(top_logits, axis=1, keepdims=True), pruning_threshold
        )
        self._weight = ops.clip(ops.stop_gradient(margin) / _PRUNING_RAMP_WIDTH + 1, 0, 1)
        self._user_indices, self._inverse_indices = _find_nonzero_columns(
            self._weight, _CANDIDATE_COUNT_MULTIPLE
        )

    def gather_candidates(self) -> tuple[Observation, LayerState]:
        """Returns the observation and the state, restricted to the candidates."""
        observation, state = self._observation, self._state
        candidate_weight = _gather_last_axis(ops.expand_dims(self._weight, 1), self._user_indices)
        estimate = observation.reshape_per_ap(state.estimate, -1, observation.user_count)
        estimate = ops.expand_dims(candidate_weight, 1) * _gather_last_axis(
            estimate, self._user_indices
        )
        candidate_state = state._replace(
            logits=_gather_last_axis(state.logits, self._user_indices),
            statistics=None,
            user_state=ops.swapaxes(
                _gather_last_axis(ops.swapaxes(state.user_state, 0, 1), self._user_indices), 0, 1
            ),
            power=candidate_weight * _gather_last_axis(state.power, self._user_indices),
            memory=tuple(_gather_last_axis(tensor, self._user_indices) for tensor in state.memory),
            estimate=observation.reshape_per_ap(estimate, 2 * observation.antenna_count, -1),
        )
        return observation.gather_users(self._user_indices, candidate_weight), candidate_state

    def scatter_logits(self, logits: Tensor) -> Tensor:
        """Merges the candidates' `logits` `[slot, candidate]` into log-odds `[slot, user]`.

        The pruned users' log-odds are lowered by the mean decrease among the inactive candidates.
        Otherwise they would outrank those candidates, and false alarms would cluster in the slots
        where screening was least certain.
        """
        screening_logits, refined_logits = (
            self._state.logits,
            _gather_last_axis(logits, self._inverse_indices),
        )
        inactive_weight = self._weight * ops.sigmoid(
            _INACTIVE_LOG_ODDS - ops.maximum(screening_logits, refined_logits)
        )
        mean_decrease = ops.sum(inactive_weight * (screening_logits - refined_logits), axis=1) / (
            ops.sum(inactive_weight, axis=1) + 1
        )
        screening_logits -= ops.expand_dims(ops.stop_gradient(ops.relu(mean_decrease)), 1)
        return screening_logits + self._weight * (refined_logits - screening_logits)


def refine_selected_slots(
    weight: Tensor,
    refine: Callable[[Observation, LayerState], list[Tensor]],
    observation: Observation,
    state: LayerState,
) -> list[Tensor]:
    """Applies `refine` to the slots of non-zero `weight` `[slot]`.

    Returns:
        For each output of `refine`, state.logits + weight·(output − state.logits), `[slot, user]`.
    """
    slot_indices, inverse_indices = (
        tensor[0] for tensor in _find_nonzero_columns(ops.expand_dims(weight, 0), 1)
    )
    return [
        state.logits
        + ops.expand_dims(weight, 1) * (ops.take(logits, inverse_indices, 0) - state.logits)
        for logits in refine(observation.take(slot_indices), state.take(slot_indices))
    ]


def _find_limit_log_odds(logits: Tensor) -> Tensor:
    """Returns the log-odds of the last user within the limit on candidates, `[slot, 1]`."""
    user_count = ops.shape(logits)[1]
    expected_count = ops.sum(ops.sigmoid(logits), axis=1, keepdims=True)
    limit = ops.cast(_CANDIDATES_PER_ACTIVE_USER * expected_count, "int32") + _SPARE_CANDIDATE_COUNT
    return _gather_last_axis(ops.top_k(logits, user_count)[0], ops.minimum(limit, user_count - 1))


def _find_nonzero_columns(weight: Tensor, multiple: int) -> tuple[Tensor, Tensor]:
    """Returns each row's column indices of non-zero `weight`, and the inverse mapping.

    Other columns pad the rows to a common length, rounded up to `multiple` if there are enough.
    """
    if keras.backend.backend() != "tensorflow":
        all_indices = ops.broadcast_to(ops.arange(weight.shape[1]), weight.shape)
        return all_indices, all_indices
    # LiteRT cannot run `nonzero`. `top_k` of the ranks lists the selected columns in reverse order.
    is_selected = ops.cast(ops.not_equal(weight, 0), "int32")
    rank = ops.cumsum(is_selected, axis=1) * is_selected
    counts = ops.maximum(ops.max(rank, axis=1, keepdims=True), 1)
    length = ops.minimum(
        (ops.max(counts) + multiple - 1) // multiple * multiple, ops.shape(weight)[1]
    )
    return ops.top_k(rank, length)[1], counts - ops.maximum(rank, 1)


def _gather_last_axis(values: Tensor, columns: Tensor) -> Tensor:
    """Gathers per-slot `columns` `[slot, column]` from the last axis of `values` `[slot, ...]`."""
    *sizes, width = ops.shape(values)
    row_offsets = ops.reshape(ops.arange(ops.size(values) // width) * width, (sizes[0], -1, 1))
    gathered = ops.take(
        ops.reshape(values, (-1,)), row_offsets + ops.expand_dims(columns, 1), axis=0
    )
    return ops.reshape(gathered, (*sizes, -1))
