"""Scheduling of fixed chunks of slots, in this process or on an executor's workers.

The chunk boundaries depend only on the input, and chunks are merged in order. Results are
therefore independent of the worker count and of interruptions.
"""

import collections
import functools
import math
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future
from pathlib import Path

from cfdetect.evaluation.chunk_result import ChunkResult
from cfdetect.evaluation.scorer import Scorer
from cfdetect.evaluation.slot_ranges import SimulatedSlotSource, SlotRange
from cfdetect.simulation.forking import check_not_forked
from cfdetect.slots import Slots

# The bootstrap resamples this many slots individually, and later ones in groups whose size is
# proportional to the slot index. The group count is then logarithmic, and suffices at any stop.
_UNGROUPED_SLOT_COUNT = 512
# Limits on submitted, uncollected chunks. A stored chunk includes its slots, so it is larger.
_MAX_PENDING_SIMULATED_CHUNKS, _MAX_PENDING_STORED_CHUNKS = 256, 16


def start_workers(executor: Executor | None) -> None:
    """Submits an empty task, so that a forking pool forks before TensorFlow is imported."""
    if executor is not None:
        executor.submit(int)


def score_chunks(
    scorer: Scorer,
    slot_range: SlotRange,
    exact: bool,
    executor: Executor | None,
    checkpoint_directory: Path | None,
) -> Generator[ChunkResult]:
    """Yields the results of the chunks of `slot_range`, in order.

    Args:
        scorer: Scores one chunk.
        slot_range: The slots to score.
        exact: Whether to keep the scores uncompressed.
        executor: Runs the chunks. If None, they run in this process.
        checkpoint_directory: If given, results are saved there, and saved ones are reused.
    """
    max_pending = (
        _MAX_PENDING_SIMULATED_CHUNKS
        if isinstance(slot_range.source, SimulatedSlotSource)
        else _MAX_PENDING_STORED_CHUNKS
    )
    pending: collections.deque[tuple[Path | None, Future[ChunkResult]]] = collections.deque()

    def collect_next_chunk() -> ChunkResult:
        path, future = pending.popleft()
        chunk = future.result()
        if path:
            chunk.save(path)
        return chunk

    try:
        for start, count, group_size in _plan_chunks(slot_range.size, scorer.batch_size):
            path = checkpoint_directory and checkpoint_directory / f"{start}.npz"
            future: Future[ChunkResult] = Future()
            if path and path.exists():
                future.set_result(ChunkResult.load(path))
                path = None
            elif executor is None:
                future.set_result(scorer(slot_range.take(start, count), group_size, exact))
            else:
                future = executor.submit(
                    _score_chunk, scorer, slot_range.take(start, count), group_size, exact
                )
            pending.append((path, future))
            while pending and (len(pending) >= max_pending or pending[0][1].done()):
                yield collect_next_chunk()
        while pending:
            yield collect_next_chunk()
    finally:
        for _, future in pending:
            future.cancel()


def _plan_chunks(num_slots: int, batch_size: int) -> Iterator[tuple[int, int, int]]:
    """Yields each chunk's start index, slot count and bootstrap group size."""
    start = 0
    while start < num_slots:
        group_size = 1 + start // _UNGROUPED_SLOT_COUNT
        count = batch_size * math.ceil(group_size / batch_size)
        yield start, count, group_size
        start += count


def _score_chunk(
    scorer: Scorer, slots: SimulatedSlotSource | Slots, group_size: int, exact: bool
) -> ChunkResult:
    check_not_forked()
    return (scorer if scorer.loaded_detectors else _get_cached_scorer(scorer))(
        slots, group_size, exact
    )


@functools.lru_cache(maxsize=2)
def _get_cached_scorer(scorer: Scorer) -> Scorer:
    """Returns the first equal scorer, so that a worker prepares the detectors only once."""
    return scorer
