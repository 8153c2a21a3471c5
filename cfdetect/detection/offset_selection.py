"""Selection of the offset range to search: stated by the caller, or estimated from the slots."""

from typing import Literal, NamedTuple

import numpy as np

from cfdetect.detection.offset_estimation import estimate_offset_range, validate_distinguishable
from cfdetect.detection.signal_checks import CorrectedSource, correct_source
from cfdetect.detectors.base import Detector
from cfdetect.errors import Arguments, InputError, build_unknown_name_error
from cfdetect.offsets import PILOT_DOMAINS, OffsetRange
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, sample_slots

type OffsetRangeSpec = OffsetRange | Literal["auto"] | None

NO_SEARCH_ARGUMENT = Arguments("offset_range=None", offset_search=False)

# How far an estimate may exceed a range, in symbols or cycles, before the users are clearly outside
# it. An estimate is wider than the true range, and a pilot keeps 68% of its energy at this offset.
_RANGE_TOLERANCE = 1 / 3
# The same as a fraction of the estimate's width. With few slots, the estimate has wider margins.
_RELATIVE_TOLERANCE, _FEW_SLOTS_RELATIVE_TOLERANCE = 1 / 8, 1 / 3
_FEW_SLOTS_COUNT = 16


class OffsetSelection(NamedTuple):
    """An offset range, and the slots as corrected for it.

    Attributes:
        source: The slots, with their receiver impairments removed.
        sample: `sample_slots` of `source`.
        offset_range: The range to search, or None for synchronous users.
        is_synchronous_assumed: Whether the range is None only because the slots did not show it.
    """

    source: CorrectedSource
    sample: Slots
    offset_range: OffsetRange | None
    is_synchronous_assumed: bool = False


def validate_offset_range(
    offset_range: OffsetRangeSpec,
    detector: Detector,
    network: Slots,
    pilot_domain: str | None = None,
) -> OffsetRangeSpec:
    """Validates a caller's range before any slot is read.

    Args:
        offset_range: A range, None for synchronous users, or `"auto"`.
        detector: Its own range, if it has one, replaces `"auto"`.
        network: An empty range of the slots.
        pilot_domain: The domain that the caller stated, if any.

    Returns:
        The range. A synchronous one becomes None unless the window is longer than the pilots.

    Raises:
        InputError: The range is impossible or too large, conflicts with `pilot_domain`, or makes
            two users indistinguishable to a blind detector.
    """
    if pilot_domain is not None and pilot_domain not in PILOT_DOMAINS:
        raise build_unknown_name_error("pilot_domain", pilot_domain, PILOT_DOMAINS)
    has_longer_window = network.window_length > network.pilot_length
    if isinstance(offset_range, str) and offset_range == "auto":
        if detector.offset_range is None:
            return "auto"
        offset_range = detector.offset_range
    if not isinstance(offset_range, OffsetRange | None):
        raise InputError(
            f'offset_range must be an OffsetRange, None or "auto", not {offset_range!r:.60}'
        )
    if offset_range is None and has_longer_window:
        raise InputError(
            f"y has {network.window_length} symbols, but pilots has {network.pilot_length}, so "
            "the users may be delayed",
            remedy=t"omit {NO_SEARCH_ARGUMENT}, or cut y to the symbols of the pilots",
        )
    if offset_range is None or (offset_range.is_synchronous and not has_longer_window):
        return None
    if pilot_domain not in (None, offset_range.pilot_domain):
        raise InputError(
            t"{Arguments(pilot_domain=pilot_domain)} conflicts with the offset range "
            t"({offset_range.describe()})"
        )
    detector.score_slots(network, offset_range)
    if "gain" not in detector.needs:
        validate_distinguishable(network.pilots, offset_range, network.window_length)
    return offset_range


def select_offset_range(
    source: SlotSource,
    detector: Detector | None,
    offset_range: OffsetRangeSpec,
    *,
    pilot_domain: str | None = None,
    pilot_check: bool = True,
) -> OffsetSelection:
    """Estimates the range if it is `"auto"`, and removes the receiver impairments of `source`.

    Args:
        source: Stored slots.
        detector: If it cannot search, it treats users with small offsets as synchronous. None
            stands for a detector that can.
        offset_range: A result of `validate_offset_range`.
        pilot_domain: The domain of the estimate. By default it is inferred.
        pilot_check: As for `correct_source`.

    Raises:
        InputError: The users clearly have offsets, and `detector` cannot search for them.
    """
    stated_range = None if offset_range == "auto" else offset_range
    corrected = correct_source(source, pilot_check, stated_range)
    sample = sample_slots(corrected)
    if offset_range != "auto":
        return OffsetSelection(corrected, sample, stated_range)
    estimate = estimate_offset_range(sample, pilot_domain)
    estimated_range = estimate.offset_range
    if estimated_range is None:
        return OffsetSelection(corrected, sample, None, not estimate.is_conclusive)
    if detector is None or detector.can_search_offsets:
        # The users can now be cancelled, which reveals a weaker DC offset.
        return select_offset_range(source, detector, estimated_range, pilot_check=pilot_check)
    if exceeds_range(estimated_range, None, len(sample)):
        raise InputError(
            f"the users have offsets ({estimated_range.describe()}), and detector "
            f"{detector.name!r} cannot search for them",
            remedy=t"use 'unfolded', or ignore the offsets with {NO_SEARCH_ARGUMENT}",
        )
    return OffsetSelection(corrected, sample, None)


def exceeds_range(
    estimated_range: OffsetRange, offset_range: OffsetRange | None, slot_count: int
) -> bool:
    """Tests whether an estimate from `slot_count` slots clearly extends beyond `offset_range`."""
    estimate, limits = (
        np.array([(each.delay_symbols[0], each.max_delay_symbols), each.frequency_offset_cycles])
        for each in (estimated_range, offset_range or OffsetRange())
    )
    excess = np.maximum(limits[:, 0] - estimate[:, 0], estimate[:, 1] - limits[:, 1])
    has_few_slots = slot_count < _FEW_SLOTS_COUNT
    fraction = _FEW_SLOTS_RELATIVE_TOLERANCE if has_few_slots else _RELATIVE_TOLERANCE
    return bool((excess > np.maximum(fraction * np.ptp(estimate, axis=1), _RANGE_TOLERANCE)).any())
