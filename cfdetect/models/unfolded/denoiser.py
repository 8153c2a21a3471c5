"""The learned part of the unfolded network: small MLPs that all users and APs share.

The literal scales and offsets in the features and gates bring them to about zero mean and unit
variance. The pretrained weights depend on their values.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import ops

from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.hermitian import build_identity, transpose_matrices
from cfdetect.models.unfolded.offset_search import (
    OFFSET_LINK_FEATURE_COUNT,
    OFFSET_USER_FEATURE_COUNT,
    OffsetObservation,
)
from cfdetect.models.unfolded.physics import DenoiserGates, LinkStatistics, Observation

MEMORY_SIZE = 2
_LINK_FEATURE_COUNT = 5 + MEMORY_SIZE
_AP_FEATURE_COUNT = 4
_NEIGHBOUR_FEATURE_COUNT = 2
_SIZE_FEATURE_COUNT = 6
_GATE_COUNT = 4
_PRIOR_LOG_ODDS = -2
_OUTAGE_BIAS = 1e6


class LayerState(NamedTuple):
    """The state passed between layers. The slot axis is axis 1 of `user_state`, else axis 0.

    Attributes:
        logits: activity log-odds, `[slot, user]`.
        statistics: the link statistics that gave `logits`; None before the first layer of a stage.
        user_state: each user's hidden state, `[feature, slot, user]`.
        power: each link's estimated power, `[slot, ap, user]`.
        noise: each AP's estimated noise power, `[slot, ap, 1]`.
        load: the effective number of active users per pilot symbol, `[slot, ap, 1]`.
        memory: each link's hidden state, `MEMORY_SIZE` tensors `[slot, ap, user]`.
        estimate: the AMP channel estimates, `[slot, ap, 2 × antenna, user]`.
        residual: the AMP residual, `[slot, ap, 2 × antenna, symbol]`.
    """

    logits: Tensor
    statistics: LinkStatistics | None
    user_state: Tensor
    power: Tensor
    noise: Tensor
    load: Tensor
    memory: tuple[Tensor, ...]
    estimate: Tensor
    residual: Tensor

    @classmethod
    def initialize(cls, observation: Observation, user_width: int) -> LayerState:
        """Returns the input state of the first layer, with `user_width` hidden features."""
        zeros = ops.zeros(
            (observation.slot_count, observation.ap_count, observation.user_count), "float32"
        )
        return cls(
            logits=zeros[:, 0] + _PRIOR_LOG_ODDS,
            statistics=None,
            user_state=ops.zeros(
                (user_width, observation.slot_count, observation.user_count), "float32"
            ),
            power=zeros + observation.resolvable_user_count / observation.total_user_count,
            noise=zeros[..., :1],
            load=zeros[..., :1],
            memory=(zeros,) * MEMORY_SIZE,
            estimate=0.0,
            residual=observation.y,
        )

    def take(self, slot_indices: Tensor) -> LayerState:
        """Selects slots by index, and drops the fields that only AMP layers use."""
        per_slot_fields = self._replace(user_state=(), estimate=(), residual=())
        selected = keras.tree.map_structure(lambda x: ops.take(x, slot_indices, 0), per_slot_fields)
        return selected._replace(user_state=ops.take(self.user_state, slot_indices, 1))


class Denoisers(keras.layers.Layer):
    """The denoiser weights of `depth` layers, with each kind of kernel stacked in one variable.

    Features are the first axis throughout, so that elementwise operations run along long rows.
    Biases are the weights of a constant feature. The order of the kernels is part of the file
    formats.

    Args:
        depth: the number of layers.
        link_width: the hidden features per link.
        user_width: the hidden features per user.
        seed: of the initial weights, or None for Keras's global seed.
        neighbours: whether links also receive features of the same user at neighbouring APs.
        offset_kernels: the kernels to add for an `OffsetObservation`. They start at zero.
    """

    def __init__(
        self,
        depth: int,
        link_width: int,
        user_width: int,
        seed: int | None,
        *,
        neighbours: bool,
        offset_kernels: Sequence[str] = (),
    ) -> None:
        super().__init__(dtype="float32")
        self.depth = depth
        hidden = 2 * user_width
        kernels = {
            "link_in": (
                link_width,
                _LINK_FEATURE_COUNT + neighbours * _NEIGHBOUR_FEATURE_COUNT,
                0.8,
            ),
            "ap_in": (link_width, _AP_FEATURE_COUNT, 0.6),
            "user_in": (hidden, 2 * link_width + user_width, 1.0),
            "slot_in": (hidden, user_width + _SIZE_FEATURE_COUNT, 0.5),
            "user_out": (user_width, hidden, 0.7),
            "head": (1 + link_width, user_width + 1, 0.5),
            "link_mix": (link_width, link_width, 1.0),
            "link_out": (_GATE_COUNT + MEMORY_SIZE, link_width, 0.1),
        }
        self.kernels = {}
        for index, (name, (rows, columns, scale)) in enumerate(kernels.items()):
            initializer = keras.initializers.RandomNormal(
                stddev=scale / math.sqrt(columns), seed=seed and seed + index
            )
            self.kernels[name] = self.add_weight((depth, rows, columns), initializer, name=name)
        offset_shapes = {
            "link_offset": (link_width, OFFSET_LINK_FEATURE_COUNT),
            "user_offset": (hidden, OFFSET_USER_FEATURE_COUNT),
            "component_out": (1, 2),
        }
        for name in offset_kernels:
            self.kernels[name] = self.add_weight((depth, *offset_shapes[name]), "zeros", name=name)
        self.built = True

    def unstack_kernels(self) -> list[dict[str, Tensor]]:
        """Returns the kernels of each layer, by name."""
        stacks = {name: ops.unstack(kernel, self.depth) for name, kernel in self.kernels.items()}
        return [{name: stacks[name][layer] for name in stacks} for layer in range(self.depth)]


def denoise(
    kernels: dict[str, Tensor],
    observation: Observation,
    statistics: LinkStatistics,
    state: LayerState,
) -> tuple[LayerState, DenoiserGates]:
    """Runs one round of message passing from links to users and back to links.

    Args:
        kernels: one layer's entry of `Denoisers.unstack_kernels`.
        observation: the normalised inputs.
        statistics: the output of this layer's model-based step.
        state: the output of the previous layer.

    Returns:
        The new state and the gates. The caller updates the state's powers from the gates.
    """
    link_shape = (observation.slot_count, observation.ap_count, observation.user_count)
    user_shape = (observation.slot_count, observation.user_count)
    energy_ratio = statistics.energy / statistics.interference_plus_noise
    log_ratio = ops.log(energy_ratio + 0.03)
    activity_probability = (
        ops.expand_dims(ops.sigmoid(state.logits), 1) * observation.candidate_weight
    )
    saturated_ratio = 4 * energy_ratio / (energy_ratio + 8) - 0.45

    features = _compute_link_features(observation, statistics, state, log_ratio, saturated_ratio)
    link_in, user_in = kernels["link_in"], kernels["user_in"]
    if link_in.shape[1] > len(features):
        features += _compute_neighbour_features(observation, saturated_ratio, activity_probability)
    offset_features = []
    if isinstance(observation, OffsetObservation):
        features += observation.compute_link_features(statistics)
        offset_features = [observation.compute_user_features()]
        link_in = ops.concatenate([link_in, kernels["link_offset"]], axis=1)
        user_in = ops.concatenate([user_in, kernels["user_offset"]], axis=1)
    per_ap = _apply_dense(
        kernels["ap_in"], _compute_ap_features(observation, statistics, state), (*link_shape[:2], 1)
    )
    # The ReLU zeroes the links of an AP in outage, which removes them from the sum and the maximum.
    per_ap += _OUTAGE_BIAS * (observation.ap_mask - 1)
    link_state = ops.relu(_apply_dense(link_in, ops.stack(features), link_shape) + per_ap)
    sum_scale = ops.rsqrt(8 * ops.sum(observation.ap_mask, axis=1) + 1)
    aggregated_messages = [
        ops.sum(link_state, axis=2) * sum_scale,
        ops.max(link_state, axis=2),
        state.user_state,
        *offset_features,
    ]

    context = kernels["slot_in"] @ _compute_slot_features(
        observation, state.user_state, activity_probability[:, 0]
    )
    hidden = _apply_dense(user_in, ops.concatenate(aggregated_messages, axis=0), user_shape)
    hidden = ops.silu(hidden + ops.expand_dims(context, 2))
    user_state = state.user_state + _apply_dense(kernels["user_out"], hidden, user_shape)
    user_state *= ops.rsqrt(1 + ops.mean(ops.square(user_state), axis=0) / 16)
    head = (
        _apply_dense(kernels["head"][:, :-1], user_state, user_shape)
        + kernels["head"][:, -1:, None]
    )

    link_state = ops.relu(
        _apply_dense(kernels["link_mix"], link_state, link_shape) + ops.expand_dims(head[1:], 2)
    )
    outputs = ops.unstack(
        _apply_dense(kernels["link_out"], link_state, link_shape), _GATE_COUNT + MEMORY_SIZE
    )
    shrinkage = ops.sigmoid(3 * outputs[0] + log_ratio - 2) * observation.candidate_weight
    updated = state._replace(
        logits=3 * head[0] + _PRIOR_LOG_ODDS,
        statistics=statistics,
        user_state=user_state,
        load=ops.sum(shrinkage, axis=2, keepdims=True) / observation.resolvable_user_count,
        memory=tuple(ops.tanh(output) for output in outputs[_GATE_COUNT:]),
    )
    return updated, DenoiserGates(shrinkage, *outputs[1:_GATE_COUNT])


def _compute_slot_features(observation: Observation, user_state: Tensor, weight: Tensor) -> Tensor:
    """Returns the weighted mean user state and the log problem sizes, `[feature, slot]`."""
    total = ops.sum(weight, axis=1)
    ones = ops.ones_like(total)
    sizes = [
        (total + 0.5) / observation.resolvable_user_count,
        (ops.sum(observation.ap_mask, axis=(1, 2)) + 0.2) / 16,
        ones * (observation.samples_per_link / 2),
        ones * (observation.resolvable_user_count / 32),
        ones * (observation.total_user_count / 250),
    ]
    mean = ops.sum(user_state * weight, axis=2) / (total + 1)
    return ops.concatenate([mean, ops.log(ops.stack(sizes)), ops.stack([ones])], axis=0)


def _compute_link_features(
    observation: Observation,
    statistics: LinkStatistics,
    state: LayerState,
    log_ratio: Tensor,
    saturated_ratio: Tensor,
) -> list[Tensor]:
    """Returns features of about unit magnitude, each `[slot, ap, user]`."""
    return [
        0.5 * log_ratio,
        saturated_ratio,
        saturated_ratio * ops.sqrt(observation.samples_per_link / 4),
        0.3 * ops.log(state.power * (8 / statistics.interference_plus_noise) + 0.008),
        ops.ones_like(saturated_ratio) * (0.3 * ops.log(statistics.interference_plus_noise) + 0.5),
        *state.memory,
    ]


def _compute_ap_features(
    observation: Observation, statistics: LinkStatistics, state: LayerState
) -> Tensor:
    """Returns the noise, load, antenna count and bias features, `[feature, slot, ap, 1]`."""
    ones = ops.ones_like(state.load)
    noise = 0.3 * ops.log(statistics.noise + 1e-6) + 1
    load = 3 * state.load / (1 + state.load) - 0.7
    return ops.stack([noise, load, ones * ops.log(observation.samples_per_link / 2), ones])


def _compute_neighbour_features(
    observation: Observation, strength: Tensor, activity_probability: Tensor
) -> list[Tensor]:
    """Returns each user's strength at neighbouring APs, and its product with the local strength.

    AP positions are unknown. The similarity of two APs is the correlation of their link strengths
    over the users, weighted by `activity_probability`.
    """
    strength *= observation.ap_mask
    total = ops.sum(activity_probability, axis=2, keepdims=True) + 1
    centred_strength = activity_probability * (
        strength - ops.sum(activity_probability * strength, axis=2, keepdims=True) / total
    )
    centred_strength = ops.stop_gradient(centred_strength)
    centred_strength *= ops.rsqrt(ops.sum(ops.square(centred_strength), axis=2, keepdims=True) + 1)
    ap_similarity = (centred_strength @ transpose_matrices(centred_strength)) * (
        1 - build_identity(observation.ap_count)
    )
    ap_similarity *= ops.rsqrt(ops.sum(ops.square(ap_similarity), axis=2, keepdims=True) + 0.5)
    neighbour_strength = ap_similarity @ strength
    return [neighbour_strength, neighbour_strength * strength / 2]


def _apply_dense(kernel: Tensor, inputs: Tensor, sizes: tuple[Tensor, ...]) -> Tensor:
    rows, columns = kernel.shape
    return ops.reshape(kernel @ ops.reshape(inputs, (columns, -1)), (rows, *sizes))
