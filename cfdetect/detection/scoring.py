"""Scores a slot source batch by batch."""

from collections.abc import Iterator

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.progress import create_progress_bar
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, compute_batch_size


def iterate_scored_batches(
    detector: Detector, source: SlotSource, task: str, progress: bool
) -> Iterator[tuple[Slots, np.ndarray]]:
    """Yields each batch of slots with its scores `[slot, user]`."""
    with create_progress_bar(task, len(source), "slot", progress) as bar:
        for batch in source.batches(compute_batch_size(source[:0])):
            yield batch, detector.score_slots(batch)
            bar.update(len(batch))
