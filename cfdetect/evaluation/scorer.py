"""The scoring of one chunk of slots with every detector."""

import copy
import dataclasses
import functools
import time
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from cfdetect.detectors import Detector, load_detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.evaluation.chunk_result import ChunkResult
from cfdetect.evaluation.offset_search import configure_search, score_window, select_window
from cfdetect.evaluation.slot_ranges import SimulatedSlotSource
from cfdetect.offsets import OffsetRange
from cfdetect.result.roc import Scores
from cfdetect.slots import Slots


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Runs detectors on the same slots.

    It is pickled without `loaded_detectors`, so a worker loads them from `specs`.
    """

    specs: Sequence[object] = dataclasses.field(compare=False)
    loaded_detectors: Sequence[Detector] | None = dataclasses.field(compare=False)
    adaptation: SimulatedSlotSource | Slots | None = dataclasses.field(compare=False)
    warm_up: SimulatedSlotSource | Slots = dataclasses.field(compare=False)
    batch_size: int
    offset_range: OffsetRange | None
    identity: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def __reduce__(self) -> tuple[object, ...]:
        sources = (self.specs, None, self.adaptation, self.warm_up)
        return type(self), (*sources, self.batch_size, self.offset_range, self.identity)

    def __call__(
        self, slots: SimulatedSlotSource | Slots, group_size: int, exact: bool
    ) -> ChunkResult:
        detectors = self._prepared_detectors
        scores: list[list[np.ndarray]] = [[] for _ in detectors]
        labels: list[Any] = []
        seconds = np.zeros(len(detectors))
        for batch in slots.batches(self.batch_size):
            labels.append(batch.active)
            for index, detector in enumerate(detectors):
                start_time = time.perf_counter()
                scores[index].append(score_window(detector, batch))
                seconds[index] += time.perf_counter() - start_time
        active = np.concatenate(labels)
        grouped_scores = [
            Scores.from_labelled(np.concatenate(batch_scores), active, group_size, exact)
            for batch_scores in scores
        ]
        return ChunkResult(len(active), grouped_scores, seconds)

    @functools.cached_property
    def _prepared_detectors(self) -> list[Detector]:
        """The detectors after adaptation (of copies) and warm-up."""
        detectors: list[Any] = [
            configure_search(detector, self.offset_range)
            for detector in self.loaded_detectors or map(load_detector, self.specs)
        ]
        warm_up = next(self.warm_up.batches(self.batch_size))
        for index, detector in enumerate(detectors):
            if self.adaptation is not None and isinstance(detector, SupportsAdaptation):
                detectors[index] = copy.deepcopy(detector)
                for batch in self.adaptation.batches(4 * self.batch_size):
                    window = select_window(detectors[index], batch)
                    detectors[index].adapt(window.y.copy(), window.pilots)
            score_window(detectors[index], warm_up)
        return detectors
