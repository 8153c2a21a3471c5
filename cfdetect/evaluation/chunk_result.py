"""The scores of a chunk of slots: their checkpoint format and their merging."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from cfdetect.atomic import atomic_path
from cfdetect.result.roc import Scores

# Chunks are merged whenever the slot count has grown by this factor.
_MERGE_GROWTH_FACTOR = 1.25
# Returns whether the evaluation may stop, given each detector's scores so far.
StoppingCriterion = Callable[[list[Scores]], bool]


class ChunkResult(NamedTuple):
    """The scores and the scoring time `[detector]` of each detector on `num_slots` slots."""

    num_slots: int
    scores: list[Scores]
    seconds: np.ndarray

    def save(self, path: Path) -> None:
        """Writes an `.npz` checkpoint atomically."""
        arrays: dict[str, Any] = {"num_slots": self.num_slots, "seconds": self.seconds}
        for index, scores in enumerate(self.scores):
            arrays |= scores.to_arrays(str(index))
        with atomic_path(path) as temporary_path:
            np.savez(temporary_path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads the output of `save`."""
        with np.load(path) as arrays:
            scores = [Scores.from_arrays(arrays, str(i)) for i in range(len(arrays["seconds"]))]
            return cls(int(arrays["num_slots"]), scores, arrays["seconds"])


def merge_chunks(
    chunks: Iterable[ChunkResult],
    detector_count: int,
    update_progress: Callable[[int], object],
    should_stop: StoppingCriterion | None,
) -> ChunkResult:
    """Merges chunks, and calls `should_stop` after each intermediate merge.

    Merging only at the end would double the memory use, because small arrays fragment the heap.
    """
    parts: list[list[Scores]] = [[] for _ in range(detector_count)]
    num_slots, merged_slot_count, seconds = 0, 0, np.zeros(detector_count)

    def merge() -> None:
        for detector_parts in parts:
            detector_parts[:] = [Scores.merge(detector_parts)]

    for chunk in chunks:
        for detector_parts, scores in zip(parts, chunk.scores, strict=True):
            detector_parts.append(scores)
        num_slots, seconds = num_slots + chunk.num_slots, seconds + chunk.seconds
        update_progress(chunk.num_slots)
        if num_slots >= _MERGE_GROWTH_FACTOR * merged_slot_count:
            merged_slot_count = num_slots
            merge()
            if should_stop and should_stop([detector_parts[0] for detector_parts in parts]):
                break
    merge()
    return ChunkResult(num_slots, [detector_parts[0] for detector_parts in parts], seconds)
