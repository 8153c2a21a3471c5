"""The model-based steps of the unfolded network, which have no trainable weights.

Pilots are normalised to unit norm and each AP's signal to unit power; the scales are discarded.
Complex values are real tensors in which the imaginary parts follow the real ones along an axis.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

from keras import ops

from cfdetect.models.tensor import Tensor
from cfdetect.models.unfolded.hermitian import build_identity, transpose_matrices

# A covariance can be inverted in float32 only if its condition number is bounded. Link powers are
# therefore capped at _POWER_CAP times the AP's mean interference-plus-noise power, and _NOISE_FLOOR
# times the cap is added to the noise power.
_POWER_CAP = 20.0
_NOISE_FLOOR = 2e-3
_MIN_POWER = 1e-6
_MAX_ONSAGER_FACTOR = 1.2
_MAX_LOG_SLOPE = 5.0


class LinkStatistics(NamedTuple):
    """Statistics of each AP-user link after cancellation of the estimated interference.

    Attributes:
        matched_output: e, the matched-filter channel estimate, `[slot, ap, 2 × antenna, user]`.
        energy: the mean of |e|² over antennas, `[slot, ap, user]`.
        interference_plus_noise: the expected `energy` of an inactive user; broadcasts to `energy`.
        noise: the residual power that is attributed to no user, `[slot, ap, 1]`.
        component_energy: with several columns per user, the energy in each of them,
            `[slot, ap, component, user]`. `matched_output` then has an entry for each column.
    """

    matched_output: Tensor
    energy: Tensor
    interference_plus_noise: Tensor
    noise: Tensor
    component_energy: Tensor = ()


class DenoiserGates(NamedTuple):
    """The denoiser outputs that parameterise the next model-based step, each `[slot, ap, user]`.

    Attributes:
        shrinkage: the factor from matched-filter output to channel estimate, 0 to 1.
        link_update: the log of the shrinkage slope (AMP), or the power damping gate (exact layers).
        damping: the AMP damping gate, before averaging over users.
        noise: the gate that corrects the noise power before averaging over users (exact
            layers), or that scales the offset search's Onsager term (AMP).
    """

    shrinkage: Tensor
    link_update: Tensor
    damping: Tensor
    noise: Tensor

    @property
    def slope(self) -> Tensor:
        """The derivative of logit(shrinkage) with respect to ln(energy), in AMP layers."""
        return ops.exp(ops.minimum(self.link_update, _MAX_LOG_SLOPE))


class Observation:
    """The normalised received signal and pilot matrix Φ, with the linear operators Φ and Φᴴ.

    Each user has one fixed column of Φ. `OffsetObservation` overrides the methods that assume so.

    Args:
        y: `[slot, ap, 2 × antenna, symbol]`.
        ap_mask: 0 for an AP in outage (all-zero signal), otherwise 1, `[slot, ap, 1]`.
        pilot_matrix: `[slot, 2 × symbol, user]`, or `[1, ...]` if all slots share it.
        candidate_weight: each user's membership of the candidate set, 0 to 1, `[slot, 1, user]`.
        total_user_count: the number of users before pruning, as a float32 scalar.
    """

    def __init__(
        self,
        y: Tensor,
        ap_mask: Tensor,
        pilot_matrix: Tensor,
        candidate_weight: Tensor,
        total_user_count: Tensor,
    ) -> None:
        self.y, self.ap_mask, self.pilot_matrix, self.candidate_weight = (
            y,
            ap_mask,
            pilot_matrix,
            candidate_weight,
        )
        self.slot_count, self.ap_count, component_count, self.pilot_length = ops.shape(y)
        self.antenna_count = component_count // 2
        self._pilot_matrix_count, _, self.column_count = ops.shape(pilot_matrix)
        self.user_count = self.column_count
        self.pilot_length_float = ops.cast(self.pilot_length, "float32")
        self.antenna_count_float = ops.cast(self.antenna_count, "float32")
        self.total_user_count = total_user_count
        # The observations per link, and the number of users that the symbols can resolve.
        self.samples_per_link = self.antenna_count_float
        self.resolvable_user_count = self.pilot_length_float

        self.real, self.imag = (
            pilot_matrix[:, : self.pilot_length],
            pilot_matrix[:, self.pilot_length :],
        )
        rotated_pilots = ops.concatenate([-self.imag, self.real], axis=1)
        self._real_pilot_matrix = ops.concatenate([pilot_matrix, rotated_pilots], axis=2)
        # TensorFlow would fold a single transpose into each product, which is slower.
        self._adjoint = ops.concatenate(
            [transpose_matrices(pilot_matrix), transpose_matrices(rotated_pilots)], axis=1
        )

    @classmethod
    def from_inputs(cls, y: Tensor, pilots: Tensor) -> Self:
        """Normalises `y` `[slot, ap, symbol, antenna, 2]` and `pilots` `[symbol, user, 2]`."""
        slot_count, ap_count, pilot_length, antenna_count, _ = ops.shape(y)
        user_count = ops.shape(pilots)[1]
        rows = ops.reshape(ops.transpose(y, (0, 1, 3, 4, 2)), (slot_count, ap_count, -1))
        rows = normalize_tensor(rows, axis=2) * ops.sqrt(
            ops.cast(pilot_length * antenna_count, "float32")
        )
        return cls(
            y=ops.reshape(rows, (slot_count, ap_count, 2 * antenna_count, pilot_length)),
            ap_mask=ops.sign(ops.max(ops.abs(rows), axis=2, keepdims=True)),
            pilot_matrix=normalize_tensor(
                ops.reshape(ops.transpose(pilots, (2, 0, 1)), (1, -1, user_count)), axis=1
            ),
            candidate_weight=ops.ones((slot_count, 1, user_count), "float32"),
            total_user_count=ops.cast(user_count, "float32"),
        )

    def take(self, slot_indices: Tensor) -> Observation:
        """Selects slots by index. `pilot_matrix` must have one entry per slot."""
        y, ap_mask, pilot_matrix, candidate_weight = (
            ops.take(tensor, slot_indices, 0)
            for tensor in (self.y, self.ap_mask, self.pilot_matrix, self.candidate_weight)
        )
        return Observation(y, ap_mask, pilot_matrix, candidate_weight, self.total_user_count)

    def gather_users(self, user_indices: Tensor, candidate_weight: Tensor) -> Observation:
        """Restricts each slot to its `user_indices` `[slot, candidate]`."""
        pilot_matrix = ops.swapaxes(ops.take(self.pilot_matrix[0], user_indices, axis=1), 0, 1)
        return Observation(
            self.y, self.ap_mask, pilot_matrix, candidate_weight, self.total_user_count
        )

    def search_offsets(self, estimate: Tensor, residual: Tensor) -> tuple[Observation, Tensor]:
        """Returns the observation with the best columns for each user, and `estimate` in them."""
        return self, estimate

    def pool_statistics(
        self, matched_output: Tensor, interference_plus_noise: Tensor, noise: Tensor
    ) -> LinkStatistics:
        """Returns the statistics of each link, from those of its columns."""
        energy = self.compute_energy(matched_output)
        return LinkStatistics(matched_output, energy, interference_plus_noise, noise)

    def expand_power(self, power: Tensor) -> Tensor:
        """Returns the power in each column, from each link's `[slot, ap, user]`."""
        return power

    def compute_shrinkage(
        self, statistics: LinkStatistics, gates: DenoiserGates, kernel: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the shrinkage c and the mean derivative of c·e, each `[slot, ap, column]`."""
        return gates.shrinkage, self._compute_derivative(gates.shrinkage, gates.slope)

    def _compute_derivative(self, shrinkage: Tensor, slope: Tensor) -> Tensor:
        return shrinkage * (1 + (1 - shrinkage) * slope / self.antenna_count_float)

    def apply_adjoint(self, symbols: Tensor) -> Tensor:
        """Φᴴ·z, from `[slot, ap, 2 × antenna, symbol]` to `[slot, ap, 2 × antenna, user]`."""
        rows = ops.reshape(symbols, (self._pilot_matrix_count, -1, 2 * self.pilot_length))
        return self.reshape_per_ap(
            rows @ self._real_pilot_matrix, 2 * self.antenna_count, self.column_count
        )

    def apply_pilot_matrix(self, channels: Tensor) -> Tensor:
        """Φ·x, from `[slot, ap, 2 × antenna, user]` to `[slot, ap, 2 × antenna, symbol]`."""
        rows = ops.reshape(channels, (self._pilot_matrix_count, -1, 2 * self.column_count))
        return self.reshape_per_ap(rows @ self._adjoint, 2 * self.antenna_count, self.pilot_length)

    def average_over_users(self, values: Tensor) -> Tensor:
        """Averages `[slot, ap, user]` to `[slot, ap, 1]`, weighted by `candidate_weight`."""
        total = ops.sum(self.candidate_weight, axis=2, keepdims=True)
        return ops.sum(values * self.candidate_weight, axis=2, keepdims=True) / total

    def compute_energy(self, values: Tensor) -> Tensor:
        """Averages |·|² over the antennas of `[slot, ap, 2 × antenna, any]`."""
        return ops.sum(ops.square(values), axis=2) / self.antenna_count_float

    def reshape_per_ap(self, values: Tensor, *sizes: Tensor) -> Tensor:
        """Reshapes `values` to `[slot, ap, *sizes]`."""
        return ops.reshape(values, (self.slot_count, self.ap_count, *sizes))


def compute_residual_power(observation: Observation, residual: Tensor) -> Tensor:
    """Returns the mean power of `residual` at each AP, `[slot, ap, 1]`. It is always positive."""
    return ops.mean(observation.compute_energy(residual), axis=2, keepdims=True) + _MIN_POWER


def project_residual(
    observation: Observation, estimate: Tensor, residual: Tensor
) -> LinkStatistics:
    """The linear step of approximate message passing (AMP): e = x + Φᴴ·z.

    See D. L. Donoho, A. Maleki and A. Montanari, "Message-passing algorithms for compressed
    sensing", PNAS 106(45), 2009.

    Args:
        observation: provides Φ.
        estimate: x, the channel estimates, `[slot, ap, 2 × antenna, user]`.
        residual: z, `[slot, ap, 2 × antenna, symbol]`.

    Returns:
        The link statistics, with the power of z as both noise and interference plus noise.
    """
    matched_output = estimate + observation.apply_adjoint(residual)
    power = compute_residual_power(observation, residual)
    return observation.pool_statistics(matched_output, power, power)


def subtract_estimates(
    observation: Observation,
    matched_output: Tensor,
    estimate: Tensor,
    residual: Tensor,
    *,
    shrinkage: Tensor,
    derivative: Tensor,
    damping: Tensor,
) -> tuple[Tensor, Tensor]:
    """The damped AMP update: x ← μ·c·e + (1 − μ)·x and z ← y − Φ·x + μ·b·z.

    Args:
        observation: provides y and Φ.
        matched_output: e, `[slot, ap, 2 × antenna, user]`.
        estimate: x, of the same shape.
        residual: z, `[slot, ap, 2 × antenna, symbol]`.
        shrinkage: c, `[slot, ap, user]`.
        derivative: that of c·e with respect to e, whose sum gives the Onsager factor b.
        damping: μ, `[slot, ap, 1]`.

    Returns:
        The updated x and z.
    """
    estimate = (
        _add_antenna_axis(damping * shrinkage) * matched_output
        + _add_antenna_axis(1 - damping) * estimate
    )
    onsager = ops.minimum(
        ops.sum(derivative, axis=2, keepdims=True) / observation.pilot_length_float,
        _MAX_ONSAGER_FACTOR,
    )
    residual = (
        observation.y
        - observation.apply_pilot_matrix(estimate)
        + _add_antenna_axis(damping * onsager) * residual
    )
    # Strongly correlated pilots can make the iteration diverge. This keeps it finite.
    power = ops.mean(ops.square(residual), axis=(2, 3), keepdims=True)
    clipping_factor = ops.rsqrt(ops.maximum(power, 1.0))
    return clipping_factor * estimate, clipping_factor * residual


class GaussianInference:
    """Exact inference at each AP for Gaussian channels with given link powers g.

    With prior means x, Q = Φ·diag(g)·Φᴴ + noise·I and q = φᴴQ⁻¹φ, a user's extrinsic estimate is
    e = x + φᴴQ⁻¹(y − Φx)/q, with interference-plus-noise power 1/q − g. Both Q and q are one
    product with the pilots' packed outer products φφᴴ.

    x is zero except where g is capped: the part of a strong channel above the cap is taken from
    the previous layer and cancelled. Each layer therefore extends the dynamic range.

    Args:
        observation: must have one pilot matrix per slot.
        invert: inverts packed Hermitian matrices `[matrix, symbol, symbol]`.
    """

    def __init__(self, observation: Observation, invert: Callable[[Tensor], Tensor]) -> None:
        self.observation, self.invert = observation, invert
        a, b = transpose_matrices(observation.real), transpose_matrices(observation.imag)
        left = ops.reshape(ops.stack([a + b, b - a], axis=3), (-1, observation.pilot_length, 2))
        right = ops.reshape(ops.stack([a, b], axis=2), (-1, 2, observation.pilot_length))
        self._outer_products = ops.reshape(
            left @ right, (observation.slot_count, observation.column_count, -1)
        )
        self._identity = ops.reshape(build_identity(observation.pilot_length), (-1,))

    def compute_statistics(
        self, previous: LinkStatistics, power: Tensor, noise: Tensor
    ) -> LinkStatistics:
        """Computes the link statistics and a refined noise power.

        Args:
            previous: the statistics of the previous layer.
            power: g, `[slot, ap, user]`.
            noise: the noise power, `[slot, ap, 1]`.
        """
        observation = self.observation
        power = observation.expand_power(power)
        cap = (
            _POWER_CAP * observation.average_over_users(previous.interference_plus_noise)
            + _MIN_POWER
        )
        prior_mean = _add_antenna_axis(1 - cap / ops.maximum(power, cap)) * previous.matched_output
        # Intermediate powers are in units of the cap.
        power, noise = ops.minimum(power / cap, 1.0), noise / cap + _NOISE_FLOOR

        covariance = power @ self._outer_products + noise * self._identity
        precision = self.invert(
            ops.reshape(covariance, (-1, observation.pilot_length, observation.pilot_length))
        )
        flat_precision = observation.reshape_per_ap(precision, -1)
        variance = 1 / (flat_precision @ transpose_matrices(self._outer_products))
        trace = ops.sum(flat_precision * self._identity, axis=2, keepdims=True)

        whitened = self._multiply_packed(
            precision, observation.y - observation.apply_pilot_matrix(prior_mean)
        )
        matched_output = prior_mean + observation.apply_adjoint(whitened) * _add_antenna_axis(
            variance
        )
        whitened_energy = ops.sum(observation.compute_energy(whitened), axis=2, keepdims=True)
        return observation.pool_statistics(
            matched_output,
            interference_plus_noise=cap * ops.maximum(variance - power, noise),
            noise=noise * whitened_energy / trace,
        )

    def _multiply_packed(self, packed: Tensor, symbols: Tensor) -> Tensor:
        """Each AP's packed matrix times its `symbols`, `[slot, ap, 2 × antenna, symbol]`."""
        observation = self.observation
        parts = (
            observation.reshape_per_ap(
                symbols, observation.antenna_count, 2 * observation.pilot_length
            )
            / 2
        )
        real, imag = parts[..., : observation.pilot_length], parts[..., observation.pilot_length :]
        direct, rotated = (
            ops.reshape(
                ops.concatenate(pair, axis=3),
                (-1, 2 * observation.antenna_count, observation.pilot_length),
            )
            for pair in ((real - imag, real + imag), (real + imag, imag - real))
        )
        product = direct @ transpose_matrices(packed) + rotated @ packed
        return observation.reshape_per_ap(
            product, 2 * observation.antenna_count, observation.pilot_length
        )


def _add_antenna_axis(values: Tensor) -> Tensor:
    return ops.expand_dims(values, 2)


def normalize_tensor(values: Tensor, axis: int) -> Tensor:
    """Scales to unit norm, or keeps zeros. Dividing by the peak first prevents overflow."""
    peak = ops.max(ops.abs(values), axis=axis, keepdims=True)
    values = values / ops.where(peak > 0, peak, 1.0)
    return values * ops.rsqrt(ops.maximum(ops.sum(ops.square(values), axis, keepdims=True), 1.0))
