"""Collects the strongest users of each slot, with their offsets to the nearest trial."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from cfdetect.detection.offset_estimation.aliases import find_alias
from cfdetect.detection.offset_estimation.peaks import (
    TRIAL_STEP,
    Candidates,
    OffsetSearch,
    Peaks,
    find_peaks,
    list_trial_offsets,
)
from cfdetect.offsets import PathModel

# By how much a significance must exceed the logarithm of the number of hypotheses.
_SIGNIFICANCE_MARGIN = 2.5
# A peak shows an offset if it is this many times the best synchronous statistic of its slot.
_MIN_PEAK_RATIO = 1.2
_MIN_PEAK_COUNT, _MIN_PEAK_SLOT_FRACTION = 4, 0.06
# An offset at which this many users peak by chance with a lower probability is real.
_MAX_CLUSTER_PROBABILITY = 1e-7
_NEIGHBOUR_DISTANCE = 1.0
_ALIAS_CORRELATION = 0.93
_INVARIANCE_CORRELATION = 0.9
_MAX_ALIAS_USER_COUNT, _MAX_ALIAS_SHIFT = 256, 8
# Of the offsets whose profile is within this fraction of the maximum, the nearest to zero is taken.
_ALIAS_PROFILE_FRACTION = 0.8
_MAX_SHIFT_COUNT = 130
# The limit on shifts × slots × users × samples² for a search that has no peak to start from.
_BLIND_SEARCH_BUDGET = 2**30


class AxisScans(NamedTuple):
    """The statistic for time shifts alone and for ramps alone.

    Attributes:
        trial_offsets: `[trial]`, in symbols and in cycles.
        shift_profile, ramp_profile: `[trial]`, the mean square of the statistic.
        peaks: Over both axes.
        synchronous: With no offset.
    """

    trial_offsets: np.ndarray
    shift_profile: np.ndarray
    ramp_profile: np.ndarray
    peaks: Peaks
    synchronous: Peaks


class AliasDistances(NamedTuple):
    """The smallest time shift and the smallest ramp that turn a pilot into another, or infinity.

    It is zero if the offset changes little but the pilots' phases, as a shift does to DFT pilots.
    """

    shift: float
    ramp: float


def scan_axes(search: OffsetSearch, allow_shifts: bool) -> AxisScans:
    """Scans every ramp with no time shift, and every time shift with no ramp."""
    trials = list_trial_offsets(search.model.pilot_length)
    origin = np.flatnonzero(trials == 0)
    by_ramp = search.scan_ramps(0, trials)
    synchronous = find_peaks(by_ramp[..., origin], np.zeros(1), 0.0)
    peaks, shift_profile = find_peaks(by_ramp, 0.0, trials), np.zeros(len(trials))
    if allow_shifts:
        by_shift = search.scan_shifts(trials)
        peaks = find_peaks(by_shift, trials, 0.0).merge(peaks)
        shift_profile = _compute_profile(by_shift)
    return AxisScans(trials, shift_profile, _compute_profile(by_ramp), peaks, synchronous)


def count_synchronous_slots(search: OffsetSearch, scans: AxisScans) -> int:
    """Returns the number of slots in which a pilot fits significantly with no offset."""
    candidates = search.list_candidates(scans.synchronous)
    return len(np.unique(candidates.slot[_is_significant(search, candidates, 1)]))


def has_offset_peaks(search: OffsetSearch, scans: AxisScans) -> bool:
    """Tests whether pilots with an offset often fit better than any pilot without one."""
    candidates = search.list_candidates(scans.peaks)
    synchronous = scans.synchronous.statistic.max(axis=1)[candidates.slot]
    candidates = candidates.select(candidates.statistic > _MIN_PEAK_RATIO * synchronous)
    significant = candidates.select(_is_significant(search, candidates, len(scans.trial_offsets)))
    # A steady interferer peaks at the same few users in every slot.
    user_count = len(np.unique(significant.user))
    if user_count >= min(_MIN_PEAK_COUNT, len(search.sequences)) and len(
        np.unique(significant.slot)
    ) >= max(_MIN_PEAK_COUNT, _MIN_PEAK_SLOT_FRACTION * len(search.y)):
        return True
    is_clustered = _is_clustered(candidates, 2 * len(scans.trial_offsets))
    return bool(is_clustered.any()) and min(measure_alias_distances(search)) == np.inf


def measure_alias_distances(search: OffsetSearch) -> AliasDistances:
    """Finds the nearest aliases of the pilots, in symbols and cycles."""
    pilots, length = search.sequences[:_MAX_ALIAS_USER_COUNT].T, search.model.pilot_length
    shifts = np.arange(1, min(_MAX_ALIAS_SHIFT, length // 2) + 1)
    shift_alias = find_alias(pilots, length, shifts, 0, _ALIAS_CORRELATION)
    ramp_alias = find_alias(pilots, length, [0], length / 2, _ALIAS_CORRELATION)
    distances = np.array(
        [
            shift_alias.shift if shift_alias else np.inf,
            abs(ramp_alias.ramp) if ramp_alias else np.inf,
        ]
    )
    received = PathModel("time", length, length).apply_offsets(
        search.sequences, [[0], [1], [0]], [[0], [0], [1]]
    )
    is_invariant = (
        np.median(np.abs(np.vecdot(received[0], received[1:])), axis=1) > _INVARIANCE_CORRELATION
    )
    is_invariant[0] &= search.model.is_cyclic
    return AliasDistances(*np.where(is_invariant, 0, distances).tolist())


def collect_candidates(
    search: OffsetSearch, scans: AxisScans, aliases: AliasDistances, allow_shifts: bool
) -> Candidates:
    """Searches time shifts and ramps jointly, and returns the peaks that are not due to chance.

    The search starts at the shifts that `scans` suggest, and extends to their neighbours while it
    finds users. If that finds too few, it covers as many shifts as its budget allows.
    """
    shifts, ramps = _list_unaliased_trials(search, scans, aliases, allow_shifts)
    seeds = _select_reliable(search, scans.peaks, 2 * len(scans.trial_offsets)).shift
    pending = _select_neighbours(shifts, np.append(seeds, shifts[0]))
    if not search.model.is_cyclic:
        pending = set(shifts)
    scanned: set[float] = set()
    peaks = None
    while True:
        for shift in [each for each in shifts if each in pending][
            : _MAX_SHIFT_COUNT - len(scanned)
        ]:
            row_peaks = find_peaks(
                search.scan_ramps(shift, ramps), shift, ramps, (shifts[0], ramps[0])
            )
            peaks = row_peaks if peaks is None else peaks.merge(row_peaks)
            scanned.add(shift)
        assert peaks is not None
        candidates = _select_reliable(search, peaks, len(scanned) * len(ramps))
        if min(aliases) < np.inf:
            # The alias of a strong user can outscore a weaker user's own peak.
            candidates = candidates.select(np.unique(candidates.slot, return_index=True)[1])
        pending = _select_neighbours(shifts, candidates.shift) - scanned
        if not pending and len(candidates.user) < _MIN_PEAK_COUNT:
            shift_cost = search.y.shape[0] * len(search.sequences) * search.y.shape[2] ** 2
            pending = set(shifts[: _BLIND_SEARCH_BUDGET // shift_cost]) - scanned
        if not pending or len(scanned) >= _MAX_SHIFT_COUNT:
            return candidates


def _list_unaliased_trials(
    search: OffsetSearch, scans: AxisScans, aliases: AliasDistances, allow_shifts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the shifts and ramps within half an alias distance of the profile's central peak.

    Both are ordered by their distance from that peak.
    """
    trials, model = scans.trial_offsets, search.model
    profiles = np.stack([scans.shift_profile, scans.ramp_profile])
    distances = np.where(profiles >= _ALIAS_PROFILE_FRACTION * profiles.max(), abs(trials), np.inf)
    axis, index = np.unravel_index(distances.argmin(), distances.shape)
    shift_center, ramp_center = (trials[index], 0) if axis == 0 else (0, trials[index])
    ramps = trials[np.abs(trials - ramp_center) < max(aliases.ramp / 2, TRIAL_STEP) - 1e-3]
    if not model.is_cyclic:
        extra = model.window_length - model.pilot_length
        early = -2 if aliases.shift == np.inf else 0
        shifts = np.arange(early, extra - early + TRIAL_STEP, TRIAL_STEP)
    elif allow_shifts:
        shifts = trials[np.abs(trials - shift_center) < max(aliases.shift / 2, TRIAL_STEP)]
    else:
        shifts = np.zeros(1)
    return shifts[np.argsort(np.abs(shifts - shift_center), kind="stable")], ramps[
        np.argsort(np.abs(ramps - ramp_center))
    ]


def _select_reliable(search: OffsetSearch, peaks: Peaks, trial_count: int) -> Candidates:
    candidates = search.list_candidates(peaks)
    is_significant = _is_significant(search, candidates, trial_count * TRIAL_STEP)
    # An isolated peak is an error, unless the offsets are so scattered that many are isolated.
    significant = candidates.select(is_significant)
    distances = _compute_distances(significant)
    is_near = distances <= _NEIGHBOUR_DISTANCE
    is_supported = (is_near & (significant.user[:, None] != significant.user)).any(axis=1)
    if is_supported.sum() > 0.9 * len(is_supported):
        is_significant[is_significant] = is_supported
    if is_significant.sum() >= len(search.y) / 2:
        return candidates.select(is_significant)
    return candidates.select(is_significant | _is_clustered(candidates, trial_count))


def _is_significant(search: OffsetSearch, candidates: Candidates, trial_count: float) -> np.ndarray:
    hypothesis_count = max(trial_count, 1) * len(search.sequences)
    return candidates.significance > math.log(hypothesis_count) + _SIGNIFICANCE_MARGIN


def _is_clustered(candidates: Candidates, trial_count: int) -> np.ndarray:
    """Returns whether improbably many distinct users peak at the trial of each candidate."""
    is_first = np.zeros(len(candidates.user), bool)
    keys = np.stack([candidates.user, candidates.shift, candidates.ramp], axis=1)
    is_first[np.unique(keys, axis=0, return_index=True)[1]] = True
    counts = ((_compute_distances(candidates) == 0) & is_first).sum(axis=1)
    return pdtrc(counts - 1, len(counts) / trial_count) < _MAX_CLUSTER_PROBABILITY


def _compute_distances(candidates: Candidates) -> np.ndarray:
    shifts, ramps = candidates.shift, candidates.ramp
    return np.maximum(np.abs(shifts[:, None] - shifts), np.abs(ramps[:, None] - ramps))


def _select_neighbours(trials: np.ndarray, centers: np.ndarray) -> set[float]:
    return set(trials[(np.abs(trials[:, None] - centers) <= _NEIGHBOUR_DISTANCE).any(axis=1)])


def _compute_profile(statistic: np.ndarray) -> np.ndarray:
    rows = statistic.reshape(-1, statistic.shape[-1])
    return np.einsum("ij,ij->j", rows, rows).astype(float) / len(rows)
