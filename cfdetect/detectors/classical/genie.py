"""A genie-aided bound on detection performance."""

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.detectors.kernels.gaussian import accumulate_llr, add_covariance
from cfdetect.detectors.kernels.jit import compile_kernel, map_slots
from cfdetect.detectors.kernels.matrices import allocate_aligned
from cfdetect.detectors.kernels.units import build_matched_filters, compute_link_snr
from cfdetect.detectors.offset_modes import list_varying_offsets
from cfdetect.detectors.output import DetectorOutput
from cfdetect.detectors.search import ScoreKind
from cfdetect.offsets import OffsetRange, PilotDictionary
from cfdetect.slots import Slots

# The fraction of the received power that may lie outside a dictionary for a continuous range.
_DICTIONARY_LEAKAGE = 2e-3


class GenieDetector(Detector):
    """Computes each user's log-likelihood ratio given the true activity of all other users.

    The ratio is exact, and therefore a bound, for Rayleigh fading in Gaussian noise. It requires
    labels, so it can be used only in evaluation.

    Under a range of offsets it uses the true ones, if the slots have them. With a delay spread, or
    without them, it fuses the ratios of a user's dictionary columns, which is not exact.
    """

    name = "genie"
    score_kind = ScoreKind.LOG_LIKELIHOOD_RATIO
    needs = ("gain", "noise_power", "active")

    def score_slots(self, slots: Slots, offset_range: OffsetRange | None = None) -> np.ndarray:
        """Returns scores `[slot, user]`, using `true_gain` and `true_noise_power` if present."""
        true_values = {"gain": slots.true_gain, "noise_power": slots.true_noise_power}
        overrides = {key: value for key, value in true_values.items() if value is not None}
        offset_names = list_varying_offsets(offset_range or self.offset_range)
        has_true_offsets = offset_names and all(
            getattr(slots, name) is not None for name in offset_names
        )
        if self.offset_mode == "search" and has_true_offsets:
            return self.with_offset_mode("true").score_slots(slots, offset_range)
        return super().score_slots(slots.replace(**overrides), offset_range)

    def _score_with_offsets(
        self, slots: Slots, dictionary: PilotDictionary
    ) -> np.ndarray | DetectorOutput:
        """Counts the signal outside the dictionary as noise, or inactive users would explain it."""
        assert slots.noise_power is not None
        offset_range = dictionary.offset_range
        is_exact = offset_range.integer_delays and not np.ptp(offset_range.frequency_offset_cycles)
        leakage = 0 if is_exact else _DICTIONARY_LEAKAGE
        received_power = np.square(np.abs(slots.y), dtype=float).mean(axis=(2, 3))
        noise_power = slots.noise_power + leakage * received_power
        return super()._score_with_offsets(slots.replace(noise_power=noise_power), dictionary)

    def _score(self, slots: Slots) -> np.ndarray:
        slot_arrays = [slots.y, slots.gain, slots.noise_power, slots.active]
        return map_slots(
            _compute_genie_llr, slot_arrays, *build_matched_filters(slots.pilots, np.complex128)
        )


@compile_kernel
def _compute_genie_llr(
    y: np.ndarray,
    gain: np.ndarray,
    noise_power: np.ndarray,
    active: np.ndarray,
    matched_filters: np.ndarray,
    pilot_energy: np.ndarray,
) -> np.ndarray:
    snr, scale = compute_link_snr(y, gain, noise_power, pilot_energy)
    llr, posterior_prob = np.zeros(len(active)), active.astype(np.float64)
    for ap in range(len(y)):
        covariance = allocate_aligned(y.shape[1], y.shape[1], matched_filters.dtype)
        add_covariance(covariance, matched_filters, snr[ap] * posterior_prob, 0.0)
        accumulate_llr(llr, covariance, y[ap], scale[ap], matched_filters, snr[ap], posterior_prob)
    return llr
