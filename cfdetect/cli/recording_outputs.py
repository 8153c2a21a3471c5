"""The outputs of `cfdetect detect` that only recordings have."""

import argparse
import math
from collections.abc import Iterable, Iterator

import numpy as np

from cfdetect.files.formats.base import Arrays
from cfdetect.files.writer import check_suffix
from cfdetect.recordings import RecordedSlots
from cfdetect.slots.source import SlotSource, sample_slots

_MAX_PLOTTED_SCORES = 2**21


def check_recording_outputs(args: argparse.Namespace) -> None:
    """Raises `InputError` if the figure or the annotations cannot have the names given."""
    if args.diagnostics:
        from cfdetect.plots.style import FORMATS

        check_suffix(args.diagnostics, FORMATS)
    if args.annotations:
        from cfdetect.recordings.annotations import check_annotation_path

        check_annotation_path(args.annotations)


class RecordingOutputs:
    """Adds sample indices to the decisions, and collects the data of the optional outputs."""

    def __init__(self, slots: RecordedSlots, args: argparse.Namespace) -> None:
        self._slots, self._args = slots, args
        self._slot_step = math.ceil(len(slots) * slots.pilots.shape[1] / _MAX_PLOTTED_SCORES)
        self._detections: list[np.ndarray] = []
        self._detection_scores: list[np.ndarray] = []
        self._sampled_scores: list[np.ndarray] = []

    def process_batches(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        """Yields each batch of decisions with its `sample_index` `[slot]`."""
        first_slot = 0
        for batch in batches:
            scores, active = batch["scores"], batch["active"]
            slot_indices = first_slot + np.arange(len(active))
            if self._args.diagnostics or self._args.annotations:
                self._detections.append(np.argwhere(active) + np.array([first_slot, 0]))
                self._detection_scores.append(scores[active])
                self._sampled_scores.append(scores[slot_indices % self._slot_step == 0])
            yield {**batch, "sample_index": self._slots.compute_sample_indices(slot_indices)}
            first_slot += len(active)

    def write_files(self, corrected_slots: SlotSource, threshold: float) -> None:
        """Writes the requested annotations and figure, after the last batch."""
        args, slots = self._args, self._slots
        if args.annotations:
            from cfdetect.recordings.annotations import write_annotations

            slot_indices, user_indices = np.concatenate(self._detections).T
            scores = np.concatenate(self._detection_scores)
            write_annotations(
                args.annotations, slots, slot_indices, user_indices, scores, args.number_from
            )
            print(f"Wrote {args.annotations}")
        if args.diagnostics:
            from cfdetect.detection.offset_estimation import estimate_offset_range
            from cfdetect.plots import save_figure
            from cfdetect.plots.diagnostics import plot_diagnostics

            figure = plot_diagnostics(
                [radio.timing_metric for radio in slots.radios],
                slots.period_samples,
                estimate_offset_range(sample_slots(corrected_slots), slots.waveform.pilot_domain),
                np.concatenate(self._sampled_scores),
                threshold,
                np.concatenate(self._detections),
                len(slots),
                args.number_from,
            )
            save_figure(figure, args.diagnostics)
            print(f"Wrote {args.diagnostics}")
