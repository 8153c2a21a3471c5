"""Estimates the range of offsets from the received signal and the pilots alone.

The estimate works with time shifts and phase ramps, and assigns the pilot domain last: a ramp of f
cycles is a frequency offset in the time domain, and a delay of −f symbols in the frequency domain.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from cfdetect.detection.offset_estimation.aliases import find_alias, normalize_rows
from cfdetect.detection.offset_estimation.candidates import (
    AxisScans,
    collect_candidates,
    count_synchronous_slots,
    has_offset_peaks,
    measure_alias_distances,
    scan_axes,
)
from cfdetect.detection.offset_estimation.intervals import fit_interval, limit_range, unwrap_offsets
from cfdetect.detection.offset_estimation.links import LinkFit, LinkModel
from cfdetect.detection.offset_estimation.peaks import OffsetSearch
from cfdetect.detection.offset_estimation.residuals import (
    SmallOffsets,
    SynchronousFit,
    find_edge_mismatch,
    fit_synchronous_users,
    has_adjacent_tap,
    measure_small_offsets,
)
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PathModel
from cfdetect.slots import Slots

_MIN_SLOT_COUNT, _MAX_SLOT_COUNT = 8, 64
# Fewer slots are used where slots × users × samples would exceed this, but not fewer than 24.
_MAX_ELEMENT_COUNT, _MIN_LIMITED_SLOT_COUNT = 2**20, 24
_MAX_EXAMINED_SLOT_COUNT = 512
_MIN_SIGNAL_Z_SCORE = _MIN_DC_Z_SCORE = 3
_MIN_PILOT_LENGTH = 6
_MIN_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT = 4, 96
# The linear model of `measure_small_offsets` holds up to this deviation, in cycles or symbols.
_MAX_SMALL_DEVIATION = 0.05
# Larger offsets are evident in individual users, so without those they are an artifact.
_MAX_UNCONFIRMED_DEVIATION = 0.2
# Leakage between orthogonal pilots differs between APs, and resembles a spread up to this.
_MAX_LEAKAGE_SPREAD = 0.25
# The half-width of a uniform distribution in standard deviations, and with a margin.
_UNIFORM_HALF_WIDTH = math.sqrt(3)
_PADDED_HALF_WIDTH = 1.4 * _UNIFORM_HALF_WIDTH


class RangeEstimate(NamedTuple):
    """The result of `estimate_offset_range`.

    Attributes:
        offset_range: The offsets to search, or None for synchronous users.
        is_conclusive: False if there are too few slots or too little signal to tell. Then users are
            assumed synchronous, or to have any delay that a window longer than the pilots holds.
        trial_offsets: `[trial]`, rising. Empty if no slot was examined.
        shift_profile, ramp_profile: `[trial]`, how well the pilots fit with a time shift of each
            trial offset in symbols, or a phase ramp of that many cycles. Offsets that no user has
            give a common floor. `shift_profile` is zero if the frequency domain was stated.
    """

    offset_range: OffsetRange | None
    is_conclusive: bool
    trial_offsets: np.ndarray
    shift_profile: np.ndarray
    ramp_profile: np.ndarray


def estimate_offset_range(sample: Slots, pilot_domain: str | None = None) -> RangeEstimate:
    """Estimates the delays, delay spread and frequency offsets of the users, without labels.

    The result is deterministic, within the size limits of `PilotDictionary`, and accepted by
    `validate_distinguishable`.

    Args:
        sample: Any number of slots. At most 64 of those with a signal are used.
        pilot_domain: `time`, `frequency`, or None to choose `frequency` only where the phase ramps
            differ between a user's links.

    Raises:
        InputError: `pilot_domain` is unknown or impossible for the window length, or the window is
            one sample off and that turns the users' pilots into each other's.
    """
    domain = OffsetRange(pilot_domain or "time").pilot_domain
    model = PathModel(domain, sample.pilot_length, sample.window_length)
    y = _select_slots(sample)
    offset_range, is_conclusive, profiles = None, False, (np.zeros(0),) * 3
    if len(y) and sample.pilot_length >= _MIN_PILOT_LENGTH:
        search = OffsetSearch(y, sample.pilots, sample.num_aps)
        scans = scan_axes(search, allow_shifts=domain == "time")
        profiles = scans.trial_offsets, scans.shift_profile, scans.ramp_profile
        offset_range, is_conclusive = _estimate_from_scans(search, scans, pilot_domain)
    if not model.is_cyclic and (offset_range is None or offset_range.is_synchronous):
        # Users that all start on the first sample need no fractional delays.
        delays = (0, model.window_length - model.pilot_length)
        offset_range = OffsetRange("time", delays, integer_delays=offset_range is not None)
    if offset_range is not None:
        offset_range = limit_range(offset_range, sample.pilots, sample.window_length)
        if offset_range.is_synchronous and model.is_cyclic:
            offset_range = None
    return RangeEstimate(offset_range, is_conclusive, *profiles)


def _select_slots(sample: Slots) -> np.ndarray:
    """Returns evenly spaced slots as `[slot, antenna, symbol]`, with rows of unit norm or zero.

    Slots in which the antennas are correlated are preferred, since the others may be idle.
    """
    limit = _MAX_ELEMENT_COUNT // (sample.num_users * sample.window_length)
    count = min(max(limit, _MIN_LIMITED_SLOT_COUNT), _MAX_SLOT_COUNT)
    indices = _space_evenly(np.flatnonzero(sample.in_service_mask), _MAX_EXAMINED_SLOT_COUNT)
    y = _normalize_slots(sample, _space_evenly(indices, count))
    if len(indices) <= count or _has_signal(y).mean() > 0.75:
        return y
    y = _normalize_slots(sample, indices)
    has_signal = _has_signal(y)
    busy = _space_evenly(np.flatnonzero(has_signal), count)
    return y[np.append(busy, _space_evenly(np.flatnonzero(~has_signal), count - len(busy)))]


def _space_evenly(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def _normalize_slots(sample: Slots, indices: np.ndarray) -> np.ndarray:
    shape = (len(indices), sample.num_aps * sample.num_antennas, sample.window_length)
    y = sample.y[indices].mT.reshape(shape)
    return normalize_rows(y - _estimate_dc(y) * y.any(axis=2, keepdims=True) if len(y) else y)


def _estimate_dc(y: np.ndarray) -> np.ndarray:
    """Returns each antenna's DC offset `[antenna, 1]`, or zero where it is insignificant."""
    means = y.mean(axis=2, keepdims=True, dtype=complex)
    dc = np.median(means.real, axis=0) + 1j * np.median(means.imag, axis=0)
    standard_error = 1.5 * np.median(np.abs(means - dc), axis=0) / math.sqrt(len(y))
    return dc * (np.abs(dc) > _MIN_DC_Z_SCORE * standard_error) * (len(y) >= _MIN_SLOT_COUNT)


def _has_signal(y: np.ndarray) -> np.ndarray:
    """Returns `[slot]`: whether the antennas are more correlated than independent noise is."""
    gram = y @ y.conj().mT if y.shape[1] < y.shape[2] else y.mT @ y.conj()
    antenna_count = y.any(axis=2).sum(axis=1)
    pair_count = antenna_count * (antenna_count - 1)
    energy = (np.square(np.abs(gram)).sum(axis=(1, 2)) - antenna_count) * y.shape[2]
    return energy > pair_count + _MIN_SIGNAL_Z_SCORE * np.sqrt(2 * pair_count) + 1e-3


def _estimate_from_scans(
    search: OffsetSearch, scans: AxisScans, pilot_domain: str | None
) -> tuple[OffsetRange | None, bool]:
    """Returns the range before any limit, and whether it is conclusive."""
    if not search.model.is_cyclic or has_offset_peaks(search, scans):
        offset_range = _fit_large_offsets(search, scans, pilot_domain)
        if offset_range is not None or not search.model.is_cyclic:
            return offset_range, offset_range is not None
    fits = fit_synchronous_users(search)
    synchronous_count = count_synchronous_slots(search, scans)
    _validate_window_edges(search, fits[len(fits) // 2], pilot_domain)
    allow_shifts = pilot_domain != "frequency"
    ramps = measure_small_offsets(fits, is_ramp=True)
    shifts = measure_small_offsets(fits, is_ramp=False) if allow_shifts else None
    rms_offset = max(math.hypot(*each or ()) for each in (ramps, shifts))
    has_taps = has_adjacent_tap(fits[-1], is_ramp=True) or (
        allow_shifts and has_adjacent_tap(fits[-1], is_ramp=False)
    )
    # Users that all have both a delay and a frequency offset fit on neither axis.
    is_unexplained = not (synchronous_count or ramps or shifts) and _has_signal(
        search.y
    ).sum() >= max(_MIN_SLOT_COUNT, len(search.y) / 4)
    if rms_offset > _MAX_SMALL_DEVIATION or has_taps or is_unexplained:
        offset_range = _fit_large_offsets(search, scans, pilot_domain)
        if offset_range is not None and not offset_range.is_synchronous:
            return offset_range, True
    if 0 < rms_offset < _MAX_UNCONFIRMED_DEVIATION:
        return _build_small_range(ramps, shifts, pilot_domain), True
    return None, synchronous_count >= _MIN_SLOT_COUNT


def _validate_window_edges(
    search: OffsetSearch, fit: SynchronousFit, pilot_domain: str | None
) -> None:
    """Rejects a window that is one sample off, where only its edge can show that."""
    delay = 0 if pilot_domain == "frequency" else find_edge_mismatch(fit)
    alias = delay and find_alias(search.sequences.T, search.model.window_length, [delay], 0)
    if alias:
        edge, timing = ("last", "late") if delay < 0 else ("first", "early")
        raise InputError(
            f"the {edge} sample of each slot does not fit the pilots, as when the window starts "
            f"one sample {timing}, and that delay of {delay} symbols turns the pilot of user "
            f"{alias.user} into that of user {alias.other_user}",
            remedy="correct where each slot starts, or state the delay",
        )


def _build_small_range(
    ramps: SmallOffsets | None, shifts: SmallOffsets | None, pilot_domain: str | None
) -> OffsetRange:
    zero = SmallOffsets(0, 0, 0)
    if pilot_domain is None:
        pilot_domain = "frequency" if ramps and ramps.link_deviation and not shifts else "time"
    ramps = ramps or zero
    delays = ramps._replace(mean=-ramps.mean) if pilot_domain == "frequency" else shifts or zero
    half_spread = _UNIFORM_HALF_WIDTH * delays.link_deviation
    return OffsetRange(
        pilot_domain,
        _build_interval(delays.mean - half_spread, delays.deviation),
        round(2 * half_spread, 3),
        (0, 0)
        if pilot_domain == "frequency"
        else _build_interval(ramps.mean, math.hypot(*ramps[1:])),
    )


def _build_interval(mean: float, deviation: float) -> tuple[float, float]:
    half_width = _PADDED_HALF_WIDTH * deviation
    return round(mean - half_width, 3), round(mean + half_width, 3)


def _fit_large_offsets(
    search: OffsetSearch, scans: AxisScans, pilot_domain: str | None
) -> OffsetRange | None:
    """Fits a range to the strongest users' own offsets, or returns None if too few are found."""
    aliases = measure_alias_distances(search)
    candidates = collect_candidates(search, scans, aliases, pilot_domain != "frequency")
    if len(np.unique(candidates.user)) < min(_MIN_CANDIDATE_COUNT, len(search.sequences)):
        return None
    order = np.argsort(-candidates.significance, kind="stable")
    candidates = candidates.select(order[:_MAX_CANDIDATE_COUNT])
    model = search.model
    may_be_frequency = pilot_domain == "frequency" or (
        pilot_domain is None and model.is_cyclic and np.mean(candidates.shift == 0) > 0.85
    )
    max_spread = model.pilot_length / 4
    if may_be_frequency and aliases.ramp:
        links = LinkModel(search, candidates.select(candidates.shift == 0))
        links.refine_offsets(refine_shifts=False, refine_ramps=True)
        fit = links.select_profile(True, min(aliases.ramp, max_spread))
        min_spread = 0 if aliases.ramp == np.inf else _MAX_LEAKAGE_SPREAD
        if fit.spread > min_spread or pilot_domain == "frequency":
            return _build_delay_range("frequency", fit, model)
    links = LinkModel(search, candidates)
    links.refine_offsets(refine_shifts=aliases.shift > 0, refine_ramps=aliases.ramp > 0)
    delay_range = OffsetRange(pilot_domain or "time")
    if aliases.shift and pilot_domain != "frequency":
        fit = links.select_profile(False, min(aliases.shift, max_spread))
        delay_range = _build_delay_range("time", fit, model)
    if not aliases.ramp:
        return delay_range
    ramp_fit = links.select_profile(True, 0)
    delays, is_full = unwrap_offsets(ramp_fit.delays, model.pilot_length)
    (low, high), _ = fit_interval(ramp_fit._replace(delays=delays), allow_integer=False)
    offsets = (0.0 - high, 0.0 - low)
    if is_full or np.ptp(offsets) > model.pilot_length:
        offsets = (-model.pilot_length / 2, model.pilot_length / 2)
    return dataclasses.replace(delay_range, frequency_offset_cycles=offsets)


def _build_delay_range(pilot_domain: str, fit: LinkFit, model: PathModel) -> OffsetRange:
    length, is_full = model.pilot_length, False
    if model.is_cyclic:
        delays, is_full = unwrap_offsets(fit.delays, length)
        fit = fit._replace(delays=delays)
    (low, high), is_integer = fit_interval(fit, allow_integer=True)
    if model.is_cyclic and (is_full or high - low + fit.spread > length - is_integer):
        low = low % 1 if is_integer else 0
        high = low + length - is_integer - fit.spread
    return OffsetRange(pilot_domain, (low, high), fit.spread, integer_delays=is_integer)
