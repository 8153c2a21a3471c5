"""Finds offsets that turn one user's pilot into another's, as in DFT and Zadoff-Chu matrices.

If two sequences differ only by a phase ramp, their lag products φ[t + 1]·φ*[t] are parallel, and
the angle between those gives the ramp. One matrix product per time shift thus covers all ramps.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PathModel

MAX_CORRELATION = 0.99
# Between trial shifts this far apart, in symbols, the correlation falls by less than 1%.
_SHIFT_STEP = 1 / 8
_MIN_LAG_PRODUCT_CORRELATION = 0.75
_PAIR_BATCH_SIZE = 2**14


class Alias(NamedTuple):
    """Two users whose pilots coincide at a relative time shift (symbols) and ramp (cycles)."""

    user: int
    other_user: int
    shift: float
    ramp: float
    correlation: float


def validate_distinguishable(
    pilots: np.ndarray, offset_range: OffsetRange, window_length: int
) -> None:
    """Checks that no offsets within a range make two users' pilots the same.

    Users whose pilots already coincide without an offset are not reported.

    Args:
        pilots: `[symbol, user]`.
        offset_range: The offsets that users may have.
        window_length: The number of received samples per slot.

    Raises:
        InputError: Two users' received pilots correlate above `MAX_CORRELATION`.
    """
    alias = find_alias_in_range(pilots, offset_range, window_length)
    if alias is None:
        return
    is_time = offset_range.pilot_domain == "time"
    delay, frequency_offset = (alias.shift, alias.ramp) if is_time else (-alias.ramp, 0)
    offsets = {
        "delay of {:.3g} symbols": delay,
        "frequency offset of {:.3g} cycles": frequency_offset,
    }
    description = " and a ".join(
        text.format(value) for text, value in offsets.items() if abs(value) > 1e-3
    )
    raise InputError(
        f"a relative {description} turns the pilot of user {alias.user} into that of user "
        f"{alias.other_user} (correlation {alias.correlation:.3f}), so they cannot be "
        f"distinguished within the range ({offset_range.describe()})",
        remedy="narrow the range, or assign pilots that differ by more than an offset",
    )


def find_alias_in_range(
    pilots: np.ndarray, offset_range: OffsetRange, window_length: int
) -> Alias | None:
    """Returns the smallest alias between offsets of `offset_range`, or None."""
    model = PathModel(offset_range.pilot_domain, len(pilots), window_length)
    delay_width = min(offset_range.max_delay_symbols - offset_range.delay_symbols[0], window_length)
    if model.pilot_domain == "frequency":
        return find_alias(pilots, window_length, [0], delay_width)
    step = 1 if offset_range.integer_delays else _SHIFT_STEP
    shifts = np.unique(np.append(np.arange(0, delay_width, step), delay_width))
    ramp_width = float(np.ptp(offset_range.frequency_offset_cycles))
    return find_alias(pilots, window_length, shifts, ramp_width)


def find_alias(
    pilots: np.ndarray,
    window_length: int,
    shifts: Iterable[float],
    max_ramp: float,
    min_correlation: float = MAX_CORRELATION,
) -> Alias | None:
    """Returns the alias with the smallest ramp at the first of `shifts` that has one, or None.

    Args:
        pilots: `[symbol, user]`.
        window_length: The number of received samples per slot.
        shifts: The relative time shifts to test, in symbols.
        max_ramp: The largest relative ramp to test, in cycles.
        min_correlation: The correlation magnitude above which two pilots count as the same.
    """
    model = PathModel("time", len(pilots), window_length)
    sequences = normalize_rows(pilots.T)
    references = normalize_rows(model.apply_offsets(sequences, 0))
    reference_products = _compute_lag_products(references).conj().T
    is_distinct = np.abs(references @ references.conj().T) <= min_correlation
    for shift in shifts:
        shifted = normalize_rows(model.apply_offsets(sequences, shift))
        is_candidate = np.abs(shifted @ references.conj().T) > min_correlation
        overlaps = np.ones(is_candidate.shape, np.complex64)
        if max_ramp:
            products = _compute_lag_products(shifted) @ reference_products
            is_parallel = np.abs(products) > _MIN_LAG_PRODUCT_CORRELATION
            overlaps = np.where(is_candidate, overlaps, products)
            is_candidate |= is_parallel
        users, others = np.nonzero(is_candidate & is_distinct)
        ramps = -np.angle(overlaps[users, others]) * len(pilots) / (2 * np.pi)
        # A ramp that exceeds `max_ramp` by a whole cycle leaves the pilots nearly orthogonal.
        order = np.argsort(np.abs(ramps), kind="stable")[: np.sum(np.abs(ramps) < max_ramp + 1)]
        for start in range(0, len(order), _PAIR_BATCH_SIZE):
            pairs = order[start : start + _PAIR_BATCH_SIZE]
            clipped = ramps[pairs].clip(-max_ramp, max_ramp)
            received = shifted[users[pairs]] * model.compute_ramps(clipped)
            correlations = np.abs(np.vecdot(references[others[pairs]], received))
            for index in np.flatnonzero(correlations > min_correlation)[:1]:
                user, other_user = int(users[pairs[index]]), int(others[pairs[index]])
                return Alias(
                    user,
                    other_user,
                    float(shift),
                    float(clipped[index]),
                    float(correlations[index]),
                )
    return None


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Returns `vectors` as complex64, with unit norm or zero along the last axis."""
    vectors = vectors.astype(np.complex128)
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.ascontiguousarray(vectors / np.where(norms > 0, norms, 1), np.complex64)


def _compute_lag_products(sequences: np.ndarray) -> np.ndarray:
    return normalize_rows(sequences[:, 1:] * sequences[:, :-1].conj())
