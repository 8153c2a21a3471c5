"""Test statistics that identify the axes of a received signal.

The signal model is y[t, m, :, n] = Σ_k a[t, k] √β[t, m, k] h[t, m, k, n] φ_k + noise, for slot t,
AP m, antenna n and user k, with activity a, large-scale gain β, fading h and pilot φ. A "vector" is
one y[t, m, :, n], and a user's "energy" in it is |φ_kᴴ y|² for a pilot of unit norm.
"""

import dataclasses
import math
from typing import Self

import numpy as np
from scipy.special import digamma, polygamma

_DECOY_COUNT = 16
_EPSILON = 1e-6
# Fewer slots do not give a usable estimate of each receiver chain's gain.
_MIN_SLOTS_FOR_CHAIN_GAIN = 8
# Relative variance of a squared difference of log energies; the kurtosis of fading sets it.
_SQUARED_DIFFERENCE_VARIANCE = 3.0


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value with its standard error. Differences treat their operands as independent."""

    value: float
    standard_error: float

    def __sub__(self, other: Self | float) -> Estimate:
        if isinstance(other, Estimate):
            standard_error = math.hypot(self.standard_error, other.standard_error)
            return Estimate(self.value - other.value, standard_error)
        return Estimate(self.value - other, self.standard_error)

    def __rmul__(self, factor: float) -> Estimate:
        return Estimate(factor * self.value, abs(factor) * self.standard_error)

    @property
    def z_score(self) -> float:
        return self.value / (self.standard_error + _EPSILON)


_UNKNOWN = Estimate(0.0, math.inf)


@dataclasses.dataclass(frozen=True)
class UserEnergy:
    """Matched-filter energies.

    Attributes:
        energy: `[..., user]`.
        power: `[..., 1]`, the squared norm of each vector.
        pilot_length: The number of symbols.
    """

    energy: np.ndarray
    power: np.ndarray
    pilot_length: int

    @classmethod
    def from_signal(cls, vectors: np.ndarray, pilots: np.ndarray) -> Self:
        """Correlates `vectors [..., symbol]` with `pilots [symbol, user]`."""
        outputs = vectors.reshape(-1, len(pilots)) @ _normalize(pilots, axis=0).conj()
        energy = np.square(np.abs(outputs)).reshape(*vectors.shape[:-1], -1)
        return cls(energy, np.square(np.abs(vectors)).sum(-1, keepdims=True), len(pilots))

    @property
    def fraction(self) -> np.ndarray:
        """`[..., user]`: the energy over the vector's power, which no receiver gain changes."""
        return _divide(self.energy, self.power)

    def swap_axes(self, first: int, second: int) -> Self:
        """Swaps two of the leading axes."""
        energy, power = (array.swapaxes(first, second) for array in (self.energy, self.power))
        return type(self)(energy, power, self.pilot_length)

    def pool_axis(self, axis: int) -> Self:
        """Sums over `axis`, which keeps its position with length 1."""
        energy, power = (array.sum(axis, keepdims=True) for array in (self.energy, self.power))
        return type(self)(energy, power, self.pilot_length)


def estimate_pilot_match(vectors: np.ndarray, pilots: np.ndarray) -> Estimate:
    """Estimates the match of `pilots [symbol, user]` to `vectors [count, symbol]` above chance.

    The match is the mean over vectors of max_k |φ_kᴴ y|² / ‖y‖². Along any axis but the symbol
    axis, phases are independent of the pilots. So the null distribution is that of decoys: the same
    pilots with a random phase per symbol (a random sign if they are real).
    """
    vectors, pilots = _normalize(vectors, axis=1), _normalize(pilots, axis=0).conj()
    angles = 2 * np.pi * np.random.default_rng(0).random((_DECOY_COUNT, len(pilots), 1))
    rotations = np.exp(1j * angles) if pilots.imag.any() else np.sign(np.cos(angles))
    match, *decoy_matches = (
        np.square(np.abs(vectors @ (rotation * pilots)).max(axis=1)).mean()
        for rotation in (1, *rotations.astype(np.complex64))
    )
    return Estimate(float(match - np.mean(decoy_matches)), float(np.std(decoy_matches, ddof=1)))


def estimate_similarity(users: UserEnergy, axis: int) -> Estimate:
    """Estimates the correlation over users between the energies of two vectors along `axis`.

    The standard error is that of uncorrelated pairs, as under the null hypothesis of independence.
    """
    profiles = np.moveaxis(_standardize(users.fraction), axis, -2)
    rows, columns = np.triu_indices(profiles.shape[-2], 1)
    correlations = (profiles @ profiles.swapaxes(-1, -2))[..., rows, columns]
    root_mean_square = math.sqrt(np.square(correlations).mean())
    return Estimate(float(correlations.mean()), root_mean_square / math.sqrt(correlations.size))


def estimate_level_spread(users: UserEnergy, axis: int) -> Estimate:
    """Estimates ln E[(ln e_i - ln e_j)²] over vectors i, j along `axis` that one user dominates.

    e is that user's energy. At a fixed site only fading changes it between slots, while between
    APs the large-scale gain does too.
    """
    # Under noise alone, the largest of K fractions is about ln(K) / pilot_length.
    threshold = min(0.5, (math.log(users.energy.shape[-1]) + 1) / users.pilot_length)
    is_dominated = np.moveaxis(users.fraction.max(-1) > threshold, axis, -1)
    user_index = np.moveaxis(users.energy.argmax(-1), axis, -1)
    level = np.log(np.where(is_dominated, np.moveaxis(users.energy.max(-1), axis, -1), 1))
    is_pair = user_index[..., :, None] == user_index[..., None, :]
    is_pair &= is_dominated[..., :, None] & is_dominated[..., None, :]
    group_size = is_pair.sum(-1).clip(1)
    degrees_of_freedom = (1 - 1 / group_size).sum()
    if degrees_of_freedom < 1:
        return _UNKNOWN
    squares = (is_pair * np.square(level[..., :, None] - level[..., None, :])).sum(-1)
    spread = (squares / group_size).sum() / degrees_of_freedom
    return Estimate(
        math.log(spread + _EPSILON), math.sqrt(_SQUARED_DIFFERENCE_VARIANCE / degrees_of_freedom)
    )


def estimate_gain_imbalance(users: UserEnergy) -> Estimate:
    """Estimates how far groups of receiver chains are from sharing their large-scale gains.

    Bartlett's statistic ln(mean e) - mean(ln e) is taken over a group's n energies e of its
    strongest user. With shared gains and Rayleigh fading, e / Σe is uniform on the simplex at any
    SNR, so the statistic has mean ψ(n) - ψ(1) - ln n and variance ψ'(1) / n - ψ'(n). Antenna
    correlation and line of sight lower it. See M. S. Bartlett, "Properties of sufficiency and
    statistical tests", Proc. R. Soc. Lond. A, vol. 160, pp. 268-282, 1937.

    Args:
        users: Energies `[slot, group, chain, user]`.

    Returns:
        The excess over that mean, divided by 1 - 1/n: about half the variance of the log gains.
    """
    slot_count, group_count, chain_count, _ = users.energy.shape
    in_service = users.power.all(axis=2, keepdims=True)
    chain_gain = users.power * in_service
    if slot_count >= _MIN_SLOTS_FOR_CHAIN_GAIN:
        log_power = np.log(np.where(in_service, users.power, 1))
        chain_gain = np.exp(_divide(log_power.sum(axis=0), in_service.sum(axis=0))) * in_service
    energy, power = _divide(users.energy, chain_gain), _divide(users.power, chain_gain)
    user_index = energy.sum(axis=2).argmax(-1)
    energy = np.take_along_axis(energy, user_index[..., None, None], -1)[..., 0]
    # Vectors of noise, whose strongest user has a small fraction of the power, count for little.
    weight = _divide(energy.sum(-1), power.sum(axis=(2, 3)))
    if not weight.any():
        return _UNKNOWN
    bartlett = -np.log(_divide(energy, energy.mean(-1, keepdims=True)) + _EPSILON).mean(-1)
    null_mean = digamma(chain_count) - digamma(1) - math.log(chain_count)
    null_variance = polygamma(1, 1) / chain_count - polygamma(1, chain_count)
    # A static channel repeats e in every slot, so each (group, user) counts as one observation.
    cluster = user_index * group_count + np.arange(group_count)
    cluster_weight = np.bincount(cluster.ravel(), weight.ravel()) / weight.sum()
    return (1 / (1 - 1 / chain_count)) * Estimate(
        float(np.average(bartlett, weights=weight) - null_mean),
        math.sqrt(null_variance * np.square(cluster_weight).sum()),
    )


def estimate_rank_correlation(values: np.ndarray, measured: np.ndarray) -> Estimate:
    """Estimates the correlation between the ranks of `values` and `measured`, of equal shape."""
    ranks = np.searchsorted(np.sort(values, axis=None), values.ravel()).astype(float)
    correlation = _standardize(ranks) @ _standardize(measured.ravel())
    return Estimate(float(correlation), 1 / math.sqrt(values.size))


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides, and gives 0 where `denominator` is 0, as for an AP in outage."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _normalize(array: np.ndarray, axis: int) -> np.ndarray:
    return _divide(array, np.linalg.norm(array, axis=axis, keepdims=True))


def _standardize(array: np.ndarray) -> np.ndarray:
    return _normalize(array - array.mean(-1, keepdims=True), axis=-1)
