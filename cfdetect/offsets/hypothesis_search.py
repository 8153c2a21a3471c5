"""The likelihood of each user's grid of offsets, with the other users cancelled."""

import dataclasses
from typing import Self

import numpy as np

from cfdetect.offsets.dictionary import PilotDictionary
from cfdetect.offsets.link_model import EPSILON, LinkPosterior, compute_power, correlate_signal

# The SINR assumed for a link whose columns hold no more energy than the noise explains.
_MIN_SINR = 0.1
_MIN_ENERGY = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class HypothesisSearch:
    """The dictionary's hypotheses for the selected users of some slots.

    It works in single precision, on pilots scaled to a mean symbol power of 1.

    Attributes:
        dictionary: The dictionary of all users.
        user_indices: `[slot, user]`.
        amplitude: `[slot, user]`, by which each pilot is divided.
        columns: `[slot, user, column, symbol]`.
        energy: `[slot, user, component, hypothesis]`, the energy of each waveform.
        outer_products: `[component, 2·column², hypothesis]`, of the coefficients, as real numbers.
    """

    dictionary: PilotDictionary
    user_indices: np.ndarray
    amplitude: np.ndarray
    columns: np.ndarray
    energy: np.ndarray
    outer_products: np.ndarray

    @classmethod
    def create(cls, dictionary: PilotDictionary, user_indices: np.ndarray) -> Self:
        """Returns the search for the users at `user_indices` `[slot, user]`."""
        pilots = dictionary.pilots.T[user_indices].astype(complex)
        amplitude = np.sqrt(compute_power(pilots).mean(axis=-1)) + EPSILON
        columns = dictionary.columns.T[user_indices] / amplitude[..., None, None]
        columns = np.ascontiguousarray(columns, np.complex64)
        coefficients = dictionary.hypotheses.coefficients.transpose(2, 0, 1)
        outer_products = _flatten_matrices(
            coefficients[..., None] * coefficients[..., None, :].conj()
        ).mT
        gram = (columns.conj() @ columns.mT)[:, :, None]
        energy = np.maximum(_compute_quadratic_forms(gram, outer_products), _MIN_ENERGY)
        return cls(dictionary, user_indices, amplitude, columns, energy, outer_products)

    @property
    def grid(self) -> np.ndarray:
        """`[hypothesis, 2]`: the delay in symbols, and the frequency offset in cycles."""
        hypotheses = self.dictionary.hypotheses
        return np.stack([hypotheses.delay_symbols, hypotheses.frequency_offset_cycles], axis=-1)

    def select_slots(self, mask: np.ndarray) -> Self:
        """Returns the search for the slots in `mask` `[slot]`."""
        return dataclasses.replace(
            self,
            user_indices=self.user_indices[mask],
            amplitude=self.amplitude[mask],
            columns=self.columns[mask],
            energy=self.energy[mask],
        )

    def select_users(self, indices: np.ndarray) -> Self:
        """Returns the search for the users at `indices` `[slot, user]` of `user_indices`."""
        rows = np.arange(len(indices))[:, None]
        return dataclasses.replace(
            self,
            user_indices=self.user_indices[rows, indices],
            amplitude=self.amplitude[rows, indices],
            columns=self.columns[rows, indices],
            energy=self.energy[rows, indices],
        )

    def find_nearest(self, offsets: np.ndarray) -> np.ndarray:
        """Returns the index in `grid` of the hypothesis nearest to each of `offsets` `[..., 2]`."""
        delays, frequencies = (np.unique(values) for values in self.grid.T)
        delay_indices = np.abs(offsets[..., :1] - delays).argmin(axis=-1)
        frequency_indices = np.abs(offsets[..., 1:] - frequencies).argmin(axis=-1)
        return np.asarray(delay_indices * len(frequencies) + frequency_indices)

    def cancel_other_users(self, posterior: LinkPosterior, waveforms: np.ndarray) -> np.ndarray:
        """Returns the correlation of each user's columns with the signal less the other users.

        The interference that remains is treated as white within the span of a user's columns.

        Returns:
            `[slot, ap, antenna, user, column]`.
        """
        residual = correlate_signal(posterior.whitened_residual.astype(np.complex64), self.columns)
        slot_count, ap_count, antenna_count, user_count, _ = residual.shape
        channel = posterior.channel.reshape(slot_count, ap_count * antenna_count, user_count, -1)
        overlap = (waveforms.conj().astype(np.complex64) @ self.columns.mT).conj()
        own_signal = channel.swapaxes(1, 2).astype(np.complex64) @ overlap
        residual *= (1 / posterior.precision[:, :, None, :, None]).astype(np.float32)
        return residual + own_signal.swapaxes(1, 2).reshape(residual.shape)

    def score_hypotheses(
        self, correlation: np.ndarray, precision: np.ndarray, gain: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Computes Σ ρ/(1 + ρ)·|aᴴy|²/(‖a‖²σ²) over antennas and components, where ρ is the SINR.

        Args:
            correlation: `[slot, ap, antenna, user, column]`, of each column with the signal.
            precision: `[slot, ap, user]`, 1/σ² for the interference and noise.
            gain: `[slot, ap, user]`, the link powers, NaN where they are to be estimated.

        Returns:
            Log-likelihoods `[slot, user, hypothesis]` up to a constant for each user, and link
            powers `[slot, ap, user]` that hold for any hypothesis.
        """
        slot_count, _, antenna_count, user_count, column_count = correlation.shape
        mean_energy = self.energy.mean(axis=(2, 3))[:, None]
        unit_sinr = precision * mean_energy
        total = np.vecdot(correlation, correlation).real.mean(axis=2) * precision / mean_energy
        sinr = np.maximum(total - column_count, _MIN_SINR)
        sinr = np.where(np.isnan(gain), sinr, gain * unit_sinr)
        component_sinr = sinr[..., None] * self.dictionary.hypotheses.component_power
        weights = precision[..., None] * component_sinr / (1 + component_sinr)
        weights = np.repeat(
            weights.transpose(0, 2, 3, 1).astype(np.float32), antenna_count, axis=-1
        )
        samples = correlation.reshape(slot_count, -1, user_count, 1, column_count)
        samples = np.ascontiguousarray(samples.transpose(0, 2, 3, 1, 4))
        covariance = (samples * weights[..., None]).mT @ samples.conj()
        scores = _compute_quadratic_forms(covariance, self.outer_products) / self.energy
        return scores.sum(axis=2), sinr / unit_sinr


def _flatten_matrices(matrices: np.ndarray) -> np.ndarray:
    """Returns each complex matrix as one real vector."""
    return (
        np.ascontiguousarray(matrices, np.complex64)
        .reshape(*matrices.shape[:-2], -1)
        .view(np.float32)
    )


def _compute_quadratic_forms(matrices: np.ndarray, outer_products: np.ndarray) -> np.ndarray:
    """Returns cᴴMc `[slot, user, component, hypothesis]` for M `[slot, user, component, ...]`."""
    return (_flatten_matrices(matrices).swapaxes(1, 2) @ outer_products).swapaxes(1, 2)
