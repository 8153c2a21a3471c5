"""Tests whether a pilot matrix can be the one that was transmitted.

For a unit vector v, let V be vvᴴ without its diagonal. Noise and impulses are independent between
antennas, so S = Σ ⟨Y_i, Y_j⟩ over pairs of different antennas measures signal alone. The part of it
that lies along the pilots is E = Σ_k Σ ⟨Y_i, Φ_k⟩⟨Φ_k, Y_j⟩. For the correct matrix, E / S is at
least about the mean over users j of Σ_k ⟨Φ_j, Φ_k⟩², at any SNR and activity. A wrong matrix gives
the value of a null matrix: the same pilots with each symbol rotated by a random phase.

With offsets, each pilot at each point of a grid over the range counts as a column. The null
matrices have as many columns, so wrong pilots gain nothing from a wider range.
"""

import math

import numpy as np

from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import Arguments, InputError
from cfdetect.offsets import OffsetRange, PilotDictionary
from cfdetect.slots import Slots

_NULL_MATRIX_COUNT = 12
_MAX_SLOT_COUNT = 32
_PROBE_COUNT = 256
# In symbols or cycles. At this spacing, the fit varies little between grid points.
_MAX_GRID_STEP = 0.7
_MAX_ELEMENT_COUNT = 2**21
# In standard deviations: the signal above noise, and the correct matrix above the null matrices.
_MIN_SIGNAL_Z_SCORE, _MIN_SEPARATION_Z_SCORE = 8, 5
# On the scale from 0, for null matrices, to 1, for the correct matrix.
_MISMATCH_SCORE, MATCH_SCORE = 0.25, 0.6
# The score of a single interferer has a heavier tail than that of many users.
_LOW_RANK_MATCH_SCORE = 0.8
_MAX_INTERFERER_COUNT = 2
_FACTOR_ITERATION_COUNT = 30
_MIN_NOISE_FRACTION = 1e-10


def check_pilot_fit(
    slots: Slots, allow_interference: bool = False, offset_range: OffsetRange | None = None
) -> None:
    """Tests the pilots against the received signal.

    Args:
        slots: Any number of slots. At most 32 of them are examined.
        allow_interference: Whether to accept an unexplained signal from one or two sources per
            slot. Such slots are idle if the pilots are correct, so they cannot validate them.
        offset_range: The offsets at which the pilots may fit. None means synchronous users, or
            any delay that a window longer than the pilots holds.

    Raises:
        InputError: There is a significant signal, and the pilots explain it no better than chance.
    """
    score = compute_pilot_match_score(slots, offset_range)
    if score is None or score > _MISMATCH_SCORE:
        return
    candidate_transforms = {
        "conjugated (MATLAB's ' conjugates, and .' does not)": slots.pilots.conj(),
        "reversed in time": slots.pilots[::-1],
        "conjugated and reversed in time": slots.pilots[::-1].conj(),
    }
    scores = {
        transform: compute_pilot_match_score(slots.replace(pilots=pilots), offset_range) or 0
        for transform, pilots in candidate_transforms.items()
    }
    best_transform = max(scores, key=scores.__getitem__)
    may_be_interference = allow_interference and _has_low_rank(
        _normalize_antennas(slots, slots.num_users)
    )
    if scores[best_transform] > (_LOW_RANK_MATCH_SCORE if may_be_interference else MATCH_SCORE):
        cause = f"They fit once {best_transform}"
    elif may_be_interference:
        return
    else:
        cause = "Check the pilot matrix, the order of the axes and where each slot starts"
        if offset_range is not None and not offset_range.is_synchronous:
            cause += f", and the range of offsets ({offset_range.describe()})"
    raise InputError(
        t"the pilots do not fit: the signal is well above the noise, and they explain it no "
        t"better than random sequences do. {cause}. "
        t"To skip this check, add {Arguments(pilot_check=False)}"
    )


def compute_pilot_match_score(
    slots: Slots, offset_range: OffsetRange | None = None
) -> float | None:
    """About 1 for the correct pilot matrix and 0 for a wrong one, or None if inconclusive."""
    pilots, probes = _build_received_pilots(slots, offset_range)
    y = _normalize_antennas(slots, pilots.shape[1])
    length = slots.window_length
    in_service_count = y.any(axis=1).sum(axis=1)
    signal_energy = _compute_signal_energy(y)
    noise_deviation = np.sqrt(2 * (in_service_count * (in_service_count - 1)).sum()) / length
    if signal_energy <= _MIN_SIGNAL_Z_SCORE * noise_deviation + 1e-3:
        return None
    phases = np.random.default_rng(0).random((_NULL_MATRIX_COUNT, length, 1))
    rotations = np.exp(2j * np.pi * phases).astype(np.complex64)
    null_energies = [_compute_explained_energy(y, pilots * rotation) for rotation in rotations]
    null_ratios = np.array(null_energies) / signal_energy
    expected_ratio = np.square(_compute_overlaps(pilots, probes)).sum(axis=0).mean()
    separation = expected_ratio - null_ratios.mean()
    if separation <= _MIN_SEPARATION_Z_SCORE * null_ratios.std() + 1e-3:
        return None
    ratio = _compute_explained_energy(y, pilots) / signal_energy
    return float((ratio - null_ratios.mean()) / separation)


def _build_received_pilots(
    slots: Slots, offset_range: OffsetRange | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns unit columns: every pilot on a grid of offsets, and some pilots at random offsets."""
    extra_samples = slots.window_length - slots.pilot_length
    if offset_range is None or offset_range.is_synchronous:
        if not extra_samples:
            pilots = normalize_pilots(slots.pilots)[0].astype(np.complex64)
            return pilots, pilots[:, :_PROBE_COUNT]
        offset_range = offset_range or OffsetRange(delay_symbols=(0, extra_samples))
    # This rejects a range that is impossible or too large.
    model = PilotDictionary(slots.pilots, offset_range, slots.window_length).path_model
    intervals = [
        (offset_range.delay_symbols[0], offset_range.max_delay_symbols),
        offset_range.frequency_offset_cycles,
    ]
    rng = np.random.default_rng(0)
    delays, frequency_offsets = (_build_grid(*interval) for interval in intervals)
    probe_delays, probe_offsets = (rng.uniform(*interval, _PROBE_COUNT) for interval in intervals)
    if offset_range.integer_delays:
        delays = np.arange(intervals[0][0], intervals[0][1] + 0.5)
        probe_delays = rng.choice(delays, _PROBE_COUNT)
    sequences = slots.pilots.T
    grid = model.apply_offsets(sequences, delays[:, None, None], frequency_offsets[:, None])
    probe_sequences = sequences[np.arange(_PROBE_COUNT) % len(sequences)]
    probes = model.apply_offsets(probe_sequences, probe_delays, probe_offsets)
    return _normalize_columns(grid.reshape(-1, slots.window_length).T), _normalize_columns(probes.T)


def _build_grid(low: float, high: float) -> np.ndarray:
    """Returns the centres of equal cells that are at most `_MAX_GRID_STEP` wide."""
    count = max(math.ceil((high - low) / _MAX_GRID_STEP), 1)
    return low + (np.arange(count) + 0.5) * (high - low) / count


def _normalize_columns(array: np.ndarray) -> np.ndarray:
    norm = np.linalg.norm(array, axis=-2, keepdims=True)
    return (array / np.where(norm > 0, norm, 1)).astype(np.complex64)


def _normalize_antennas(slots: Slots, column_count: int) -> np.ndarray:
    """Evenly spaced slots as `[slot, symbol, ap × antenna]`, with columns of unit norm or zero."""
    length, antenna_count = slots.window_length, slots.num_aps * slots.num_antennas
    elements_per_slot = max(column_count, length) * max(antenna_count, length)
    slot_count = np.clip(_MAX_ELEMENT_COUNT // elements_per_slot, 1, _MAX_SLOT_COUNT)
    y = slots.y[:: max(1, len(slots) // slot_count)][:slot_count].astype(np.complex128)
    return _normalize_columns(y.transpose(0, 2, 1, 3).reshape(len(y), length, antenna_count))


def _has_low_rank(y: np.ndarray) -> bool:
    """Whether a factor model with `_MAX_INTERFERER_COUNT` sources leaves only independent noise."""
    rank, length = _MAX_INTERFERER_COUNT, y.shape[1]
    residual_count = np.maximum(y.any(axis=1).sum(axis=1) - rank, 0)
    y = y.astype(np.complex128)
    energy = (np.abs(y) ** 2).sum(axis=1, keepdims=True)
    noise_fraction = np.ones((len(y), 1, y.shape[2]))
    for _ in range(_FACTOR_ITERATION_COUNT):
        _, singular_values, vectors = np.linalg.svd(
            y / np.sqrt(noise_fraction), full_matrices=False
        )
        source_power = np.maximum(singular_values[:, :rank, None] ** 2 - 1, 0)
        snr = (source_power * np.abs(vectors[:, :rank]) ** 2).sum(axis=1, keepdims=True)
        noise_fraction = np.maximum(energy - noise_fraction * snr, _MIN_NOISE_FRACTION)
    # The off-diagonal energy of the whitened residual's correlation matrix.
    residual_energy = (singular_values[:, rank:] ** 4).sum() - residual_count.sum()
    pair_count = (residual_count * (residual_count - 1)).sum()
    noise_energy = pair_count + _MIN_SEPARATION_Z_SCORE * np.sqrt(2 * pair_count)
    return bool(residual_energy <= noise_energy / max(length - rank, 1) + 1e-3)


def _compute_overlaps(pilots: np.ndarray, y: np.ndarray) -> np.ndarray:
    """⟨Φ_k, Y_i⟩ as `[..., user, antenna]`, from unit columns."""
    return np.abs(pilots.conj().T @ y) ** 2 - np.abs(pilots.T) ** 2 @ np.abs(y) ** 2


def _compute_explained_energy(y: np.ndarray, pilots: np.ndarray) -> float:
    overlaps = _compute_overlaps(pilots, y)
    return float(np.square(overlaps.sum(axis=-1)).sum() - np.square(overlaps).sum())


def _compute_signal_energy(y: np.ndarray) -> float:
    power = np.abs(y) ** 2
    all_pairs = np.sum(np.abs(y @ y.conj().swapaxes(1, 2)) ** 2) - np.sum(power.sum(axis=2) ** 2)
    return float(all_pairs - np.sum(power.sum(axis=1) ** 2) + np.sum(power**2))
