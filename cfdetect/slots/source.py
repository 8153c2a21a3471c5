"""Sources of slots that need not fit in memory."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from cfdetect.slots.slots import Slots

_ELEMENTS_PER_BATCH = 2**22
_MAX_BATCH_SIZE = 256
_MAX_SAMPLE_ELEMENTS = 2**24
_SAMPLE_RANGE_COUNT = 16


@runtime_checkable
class SlotSource(Protocol):
    """`Slots`, or a file or data set that reads them on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> Slots: ...

    def batches(self, size: int) -> Iterator[Slots]: ...


def compute_batch_size(slots: Slots) -> int:
    """Returns the number of slots per batch for a network of the size of `slots`."""
    return int(np.clip(_ELEMENTS_PER_BATCH // _count_elements_per_slot(slots), 1, _MAX_BATCH_SIZE))


def sample_slots(source: SlotSource, max_count: int = 2048) -> Slots:
    """Reads evenly spaced contiguous ranges of slots.

    Args:
        source: The slots to sample.
        max_count: The maximum number of slots. It is lowered for a large network.

    Returns:
        The sample, without the slots in which every AP is in outage.
    """
    memory_limit = _MAX_SAMPLE_ELEMENTS // _count_elements_per_slot(source[:0])
    max_count = int(np.clip(memory_limit, 1, max_count))
    if len(source) <= max_count:
        sample = source[:]
    else:
        range_count = min(_SAMPLE_RANGE_COUNT, max_count)
        range_length = max_count // range_count
        starts = (index * len(source) // range_count for index in range(range_count))
        sample = Slots.concatenate([source[start : start + range_length] for start in starts])
    return sample[np.flatnonzero(sample.in_service_mask)]


def _count_elements_per_slot(slots: Slots) -> int:
    return slots.num_aps * (slots.num_users + slots.window_length * slots.num_antennas)


def select_evenly_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """Returns up to `max_count` rising indices below `length`, evenly spaced from 0."""
    count = min(length, max_count)
    return np.arange(count) * length // max(count, 1)
