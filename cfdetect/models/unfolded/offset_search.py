"""The model-based steps for users with a delay, a frequency offset or a delay spread.

Each user has one current hypothesis about its offsets, common to all APs. The hypothesis gives the
user one column per link component (one column without a delay spread), and the links' statistics
are pooled over those columns. So the denoisers still process one entry per link, however large the
dictionary. Between layers, each user takes the hypothesis h that maximises

    Σ_ap w_ap · Σ_antenna Σ_component v_c · |φ_hcᴴ·(z + φ·x)|²,

where z is the residual, φ·x is the user's current estimate, w weights the links by their SNR and v
the components by their power. That is one product of a small covariance matrix with a fixed table.

A complex matrix A is represented by the real matrix [[Re A, −Im A], [Im A, Re A]].
"""

from typing import NamedTuple, Self

from keras import ops

from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.hermitian import transpose_matrices
from cfdetect.models.unfolded.physics import (
    DenoiserGates,
    LinkStatistics,
    Observation,
    compute_residual_power,
    normalize_tensor,
)

OFFSET_LINK_FEATURE_COUNT = 3
OFFSET_USER_FEATURE_COUNT = 5

# A component with this fraction of the strongest one's power has half the weight of a strong one.
_HALF_WEIGHT_POWER = 0.1
# A link whose strongest column has this SNR has half the weight of a strong one in the search.
_HALF_WEIGHT_SNR = 5.0
# The best of many hypotheses has more energy than a fixed one, also for an inactive user. The log
# of that factor is about this constant times the search's size in nats, over √(sample count).
_SELECTION_BIAS = 0.7
# The complex degrees of freedom that a user's search spends, per nat of the search's size.
_SEARCH_DEGREES_OF_FREEDOM = 1.5


class SearchSpace(NamedTuple):
    """The hypotheses, which all users share.

    Attributes:
        coefficients: `[hypothesis, 2 × column, 2 × component]`, over a user's dictionary columns.
        projectors: `[column², hypothesis]`: Σ_c v_c·a_c·a_cᴴ for those coefficients a, packed.
        relative_power: `[component, 1]`, 1 for the strongest.
        weights: v, `[component, 1]`, with a sum of 1.
    """

    coefficients: Tensor
    projectors: Tensor
    relative_power: Tensor
    weights: Tensor

    @classmethod
    def from_inputs(cls, coefficients: Tensor, component_power: Tensor) -> Self:
        """From the arrays of `Hypotheses`, with real and imaginary parts last."""
        matrices = _build_real_matrix(coefficients[..., 0], coefficients[..., 1])
        relative_power = ops.expand_dims(component_power / ops.max(component_power), 1)
        weights = relative_power / (relative_power + _HALF_WEIGHT_POWER)
        weights /= ops.sum(weights)
        weighted = matrices * ops.concatenate([weights[:, 0], weights[:, 0]], axis=0)
        projectors = _pack_covariance(weighted @ transpose_matrices(matrices)) / 2
        return cls(matrices, transpose_matrices(projectors), relative_power, weights)


class OffsetObservation(Observation):
    """An observation whose columns follow each user's hypothesis, ordered (component, user).

    Args:
        signal: provides `y`, `ap_mask`, `candidate_weight` and `total_user_count`.
        space: the hypotheses.
        dictionary: each user's columns, adjoint, `[slot or 1, user, 2 × column, 2 × symbol]`.
        hypothesis_indices: `[slot, user]`.
        search_features: the confidence of the last search, `[slot, user, feature]`.
    """

    def __init__(
        self,
        signal: Signal,
        space: SearchSpace,
        dictionary: Tensor,
        hypothesis_indices: Tensor,
        search_features: Tensor,
    ) -> None:
        self._signal, self._space, self._dictionary = signal, space, dictionary
        self._hypothesis_indices, self._search_features = hypothesis_indices, search_features
        self._component_count = ops.shape(space.weights)[0]
        self._coefficients = ops.take(space.coefficients, hypothesis_indices, axis=0)
        # [slot, user, 2 × component, 2 × symbol]
        self._columns = normalize_tensor(transpose_matrices(self._coefficients) @ dictionary, 3)
        slot_count, user_count, _, part_count = ops.shape(self._columns)
        pilot_matrix = ops.transpose(self._columns[:, :, : self._component_count], (0, 3, 2, 1))
        y, ap_mask, candidate_weight, total_user_count = signal
        pilot_matrix = ops.reshape(pilot_matrix, (slot_count, part_count, -1))
        super().__init__(y, ap_mask, pilot_matrix, candidate_weight, total_user_count)
        self.user_count = user_count
        self._effective_count = 1 / ops.sum(ops.square(space.weights))
        hypothesis_count, column_count, component_count = (
            ops.cast(size, "float32") for size in ops.shape(space.coefficients)
        )
        self._log_search_size = ops.log(
            ops.minimum(column_count / component_count, hypothesis_count)
        )
        self.samples_per_link *= self._effective_count
        self.resolvable_user_count /= self._effective_count

    @classmethod
    def from_dictionary(cls, y: Tensor, columns: Tensor, space: SearchSpace) -> Self:
        """Normalises `y` and the dictionary's `columns` `[symbol, column, user, 2]`."""
        base = Observation.from_inputs(y, columns[:, 0])
        length, column_count, user_count, _ = ops.shape(columns)
        columns = ops.reshape(ops.transpose(columns, (2, 3, 1, 0)), (1, user_count, -1))
        columns = normalize_tensor(columns, 2) * ops.sqrt(ops.cast(column_count, "float32"))
        columns = ops.reshape(columns, (1, user_count, 2, column_count, length))
        return cls(
            Signal(base.y, base.ap_mask, base.candidate_weight, base.total_user_count),
            space,
            _build_real_matrix(columns[:, :, 0], -columns[:, :, 1]),
            ops.zeros((base.slot_count, user_count), "int32"),
            ops.zeros((base.slot_count, user_count, 3), "float32"),
        )

    def take(self, slot_indices: Tensor) -> OffsetObservation:
        *per_slot, dictionary, indices, features = (
            ops.take(each, slot_indices, 0)
            for each in (
                *self._signal[:3],
                self._dictionary,
                self._hypothesis_indices,
                self._search_features,
            )
        )
        signal = Signal._make((*per_slot, self.total_user_count))
        return OffsetObservation(signal, self._space, dictionary, indices, features)

    def gather_users(self, user_indices: Tensor, candidate_weight: Tensor) -> OffsetObservation:
        flat_indices = (
            user_indices + ops.expand_dims(ops.arange(self.slot_count), 1) * self.user_count
        )
        return OffsetObservation(
            self._signal._replace(candidate_weight=candidate_weight),
            self._space,
            ops.take(self._dictionary[0], user_indices, axis=0),
            ops.take(ops.reshape(self._hypothesis_indices, (-1,)), flat_indices, axis=0),
            ops.take(ops.reshape(self._search_features, (-1, 3)), flat_indices, axis=0),
        )

    def search_offsets(self, estimate: Tensor, residual: Tensor) -> tuple[Observation, Tensor]:
        is_first_layer = isinstance(estimate, float)
        snapshot_count = self.ap_count * self.antenna_count
        per_user = (self.slot_count, self.user_count, -1, snapshot_count)
        residual = ops.stop_gradient(residual)
        rows = ops.reshape(
            self._dictionary, (ops.shape(self._dictionary)[0], -1, 2 * self.pilot_length)
        )
        snapshots = transpose_matrices(ops.reshape(residual, (self.slot_count, snapshot_count, -1)))
        correlations = ops.reshape(rows @ snapshots, per_user)
        if not is_first_layer:
            estimate = ops.reshape(estimate, (self.slot_count, snapshot_count, -1, self.user_count))
            estimate = ops.transpose(estimate, (0, 3, 2, 1))
            overlap = self._dictionary @ transpose_matrices(self._columns)
            correlations += overlap @ ops.stop_gradient(estimate)
        log_likelihood = self._score_hypotheses(correlations, residual)
        indices = ops.cast(ops.argmax(log_likelihood, axis=2), "int32")
        projection = transpose_matrices(ops.take(self._space.coefficients, indices, axis=0))
        projection @= self._coefficients
        features = _summarize_search(log_likelihood, projection * (not is_first_layer))
        observation = OffsetObservation(
            self._signal, self._space, self._dictionary, indices, features
        )
        if not is_first_layer:
            estimate = ops.transpose(projection @ estimate, (0, 3, 2, 1))
            estimate = self.reshape_per_ap(estimate, 2 * self.antenna_count, self.column_count)
        return observation, estimate

    def pool_statistics(
        self, matched_output: Tensor, interference_plus_noise: Tensor, noise: Tensor
    ) -> LinkStatistics:
        energy = self._split_components(self.compute_energy(matched_output))
        weights = self._space.weights
        if interference_plus_noise is not noise:
            # Exact inference gives each column its own level, so their SNRs are averaged.
            levels = self._split_components(interference_plus_noise)
            interference_plus_noise = 1 / ops.sum(weights / levels, axis=2)
            energy *= ops.expand_dims(interference_plus_noise, 2) / levels
        else:
            sample_count = ops.sum(self.ap_mask, axis=1, keepdims=True) * self.samples_per_link
            log_bias = _SELECTION_BIAS * self._log_search_size * ops.rsqrt(sample_count + 1)
            interference_plus_noise *= ops.exp(log_bias)
        pooled = ops.sum(weights * energy, axis=2)
        return LinkStatistics(matched_output, pooled, interference_plus_noise, noise, energy)

    def expand_power(self, power: Tensor) -> Tensor:
        return self.reshape_per_ap(ops.expand_dims(power, 2) * self._get_power_profile(), -1)

    def compute_shrinkage(
        self, statistics: LinkStatistics, gates: DenoiserGates, kernel: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scales the SNR that the shrinkage implies by each component's prior and measured power.

        Fitting a user's offsets spends further degrees of freedom, mostly at its strongest links.
        They are added to the derivative, without which AMP diverges in a fine search.
        """
        level = ops.expand_dims(statistics.interference_plus_noise, 2)
        measured = (statistics.component_energy + level) / (
            ops.expand_dims(statistics.energy, 2) + level
        )
        exponents = 1 + 3 * kernel[0, 0], 3 * kernel[0, 1]
        ratio = ops.exp(
            exponents[0] * ops.log(self._get_power_profile()) + exponents[1] * ops.log(measured)
        )
        shrinkage = ops.expand_dims(gates.shrinkage, 2)
        shrinkage = shrinkage * ratio / (shrinkage * ratio + (1 - shrinkage))
        snr = gates.shrinkage * statistics.energy / statistics.interference_plus_noise
        fraction = snr * self.ap_mask / (ops.sum(snr * self.ap_mask, axis=1, keepdims=True) + 1)
        search_term = _SEARCH_DEGREES_OF_FREEDOM * self._log_search_size / self.antenna_count_float
        search_term *= 2 * ops.sigmoid(2 * gates.noise) * fraction * gates.shrinkage
        weights = self._space.weights
        derivative = self._compute_derivative(shrinkage, ops.expand_dims(gates.slope, 2) * weights)
        derivative += ops.expand_dims(search_term, 2) * weights
        return self.reshape_per_ap(shrinkage, -1), self.reshape_per_ap(derivative, -1)

    def compute_link_features(self, statistics: LinkStatistics) -> list[Tensor]:
        """Returns how the energy is distributed over the components, each `[slot, ap, user]`."""
        energy, level = statistics.component_energy, statistics.interference_plus_noise
        scale = 1 / (statistics.energy + level)
        features = (energy[:, :, 0], ops.mean(energy, axis=2), ops.max(energy, axis=2))
        return [2 * (feature - statistics.energy) * scale for feature in features]

    def compute_user_features(self) -> Tensor:
        """Returns the search's confidence and the dictionary's size, `[feature, slot, user]`."""
        features = ops.unstack(self._search_features, 3, axis=2)
        ones = ops.ones_like(features[0])
        return ops.stack(
            [*features, ones * self._log_search_size, ones * ops.log(self._effective_count)]
        )

    def _score_hypotheses(self, correlations: Tensor, residual: Tensor) -> Tensor:
        """Returns `[slot, user, hypothesis]`, from `[slot, user, 2 × column, ap × antenna]`."""
        precision = 1 / transpose_matrices(compute_residual_power(self, residual))
        # Summing over the antennas by a product avoids a reduction along a very short axis.
        antenna_indices = ops.expand_dims(ops.arange(self.ap_count * self.antenna_count), 1)
        membership = ops.equal(antenna_indices // self.antenna_count, ops.arange(self.ap_count))
        membership = ops.cast(membership, "float32")
        squares = ops.reshape(ops.square(correlations), (-1, ops.shape(membership)[0])) @ membership
        squares = ops.reshape(squares, (self.slot_count, self.user_count, 2, -1, self.ap_count))
        snr = ops.max(squares[:, :, 0] + squares[:, :, 1], axis=2)
        snr = ops.square(snr * precision / (_HALF_WEIGHT_SNR * self.antenna_count_float))
        link_weight = (precision * snr / (1 + snr)) @ transpose_matrices(membership)
        weighted = correlations * ops.expand_dims(link_weight, 2)
        covariance = _pack_covariance(weighted @ transpose_matrices(correlations))
        return covariance @ self._space.projectors * self._effective_count

    def _split_components(self, values: Tensor) -> Tensor:
        return self.reshape_per_ap(values, self._component_count, self.user_count)

    def _get_power_profile(self) -> Tensor:
        """Returns each component's power over the pooled power, `[component, 1]`."""
        space = self._space
        return space.relative_power / ops.sum(space.weights * space.relative_power)


class Signal(NamedTuple):
    """The arguments of `Observation` that do not depend on the hypotheses."""

    y: Tensor
    ap_mask: Tensor
    candidate_weight: Tensor
    total_user_count: Tensor


def _summarize_search(log_likelihood: Tensor, projection: Tensor) -> Tensor:
    """Returns the best hypothesis's lead, its Occam factor, and its distance from the previous one.

    All three are zero if there is only one hypothesis.
    """
    shifted = log_likelihood - ops.max(log_likelihood, axis=2, keepdims=True)
    lead = 0.5 * ops.log(1 - ops.mean(shifted, axis=2))
    occam_factor = 0.5 * ops.log(ops.mean(ops.exp(ops.maximum(shifted, -30.0)), axis=2))
    similarity = ops.mean(ops.sum(ops.square(projection), axis=3), axis=2)
    return ops.stack([lead, occam_factor, (1 - similarity) * ops.sign(lead)], axis=2)


def _build_real_matrix(real: Tensor, imag: Tensor) -> Tensor:
    rows = ops.concatenate([real, -imag], axis=-1), ops.concatenate([imag, real], axis=-1)
    return ops.concatenate(rows, axis=-2)


def _pack_covariance(covariance: Tensor) -> Tensor:
    """Packs the covariance of stacked (real, imaginary) parts as in `hermitian`, flattened."""
    *sizes, _, part_count = ops.shape(covariance)
    half = part_count // 2
    top, bottom = covariance[..., :half, :], covariance[..., half:, :]
    return ops.reshape((top + bottom)[..., :half] + (bottom - top)[..., half:], (*sizes, -1))
