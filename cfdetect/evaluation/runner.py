"""The adaptation, calibration and test stages of one evaluation."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

import numpy as np

from cfdetect.detection.offset_selection import select_offset_range
from cfdetect.detection.signal_checks import check_side_information
from cfdetect.detectors import Detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.errors import InputError
from cfdetect.evaluation.chunk_result import ChunkResult, StoppingCriterion, merge_chunks
from cfdetect.evaluation.detector_selection import DetectorSelection
from cfdetect.evaluation.offset_search import configure_search, score_window, validate_search
from cfdetect.evaluation.scorer import Scorer
from cfdetect.evaluation.settings import DEFAULT_SLOT_COUNT, MAX_SLOTS, Settings
from cfdetect.evaluation.slot_ranges import SimulatedSlotSource, SlotRange
from cfdetect.evaluation.work_units import score_chunks
from cfdetect.offsets import OffsetRange
from cfdetect.result import Measurement, Result
from cfdetect.result.roc import RESOLUTION, Scores, validate_resolution
from cfdetect.scenario import Scenario
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, sample_slots

# Scores are compressed above this count per detector, or twice this count in total.
MAX_EXACT_SCORES = 20_000_000
_WARM_UP_SLOTS = 2
_MAX_BATCH_SLOTS, _MAX_BATCH_ELEMENTS = 256, 2**23


class Evaluation:
    """Divides a source into adaptation, calibration and test slots, and scores them."""

    def __init__(
        self,
        source: Scenario | str | SlotSource,
        settings: Settings,
        scenario: Scenario | None = None,
    ) -> None:
        stored_source: SlotSource | None = None
        if isinstance(source, str | os.PathLike | Scenario):
            if scenario is not None:
                raise InputError("scenario= is only for stored slots, to say where they came from")
            scenario = convert_to_scenario(source)
            _check_both_labels(scenario)
        elif not isinstance(source, SlotSource):
            raise InputError(
                "evaluate takes a Scenario, a preset's name or labelled Slots, "
                f"not a {type(source).__name__}"
            )
        elif not len(source) or source[:1].active is None:
            raise InputError("evaluation needs slots with labels: `active` [slot, user] is missing")
        else:
            stored_source = source
        offset_range = settings.offset_range
        if scenario is None:
            assert stored_source is not None
            stored_source, _, offset_range, _ = select_offset_range(
                stored_source, None, offset_range, pilot_check=False
            )
        elif offset_range == "auto":
            offset_range = scenario.offset_range
        if offset_range and offset_range.is_synchronous:
            offset_range = None
        # The range that the detectors search, or None for no search.
        self.offset_range: OffsetRange | None = offset_range
        self.stored_source, self.scenario, self.settings = stored_source, scenario, settings
        if self.offset_range and scenario and stored_source is None:
            pilots = scenario.build_pilot_matrix()
            validate_search(pilots, self.offset_range, scenario.window_length)
        elif self.offset_range:
            validate_search(self.sample.pilots, self.offset_range, self.sample.window_length)
        self.can_adapt = scenario is not None or (
            len(stored_source or ()) > settings.adapt_slots + settings.calibration_slots
        )

    @functools.cached_property
    def sample(self) -> Slots:
        """The first slots, used to check that a detector can run."""
        source = self._create_stream("test") if self.stored_source is None else self.stored_source
        return next(source[:_WARM_UP_SLOTS].batches(_WARM_UP_SLOTS))

    def score_sample(self, detector: Detector) -> np.ndarray:
        """Returns the scores `[slot, user]` of `sample`, with this evaluation's search."""
        return score_window(configure_search(detector, self.offset_range), self.sample)

    def check_stored_side_information(self, selection: DetectorSelection) -> None:
        """Tests the gains and noise powers that the detectors need against the stored signal.

        An array stored beside its true value has errors by design, and is not tested.

        Raises:
            InputError: if the received power contradicts one of the arrays.
        """
        if self.stored_source is None:
            return
        true_values = {"gain": self.sample.true_gain, "noise_power": self.sample.true_noise_power}
        required_names = {
            name for detector in selection.detectors.values() for name in detector.needs
        }
        names = [name for name in required_names & true_values.keys() if true_values[name] is None]
        if names:
            check_side_information(sample_slots(self.stored_source), names, self.offset_range)

    def get_slot_ranges(self, selection: DetectorSelection) -> dict[str, SlotRange]:
        """Returns the disjoint "adaptation", "calibration" and "test" ranges.

        Raises:
            InputError: If too few stored slots remain for the test.
        """
        settings = self.settings
        has_adaptive_detector = any(
            isinstance(detector, SupportsAdaptation) for detector in selection.detectors.values()
        )
        slot_ranges, reserved_count = {}, 0
        for name, size in (
            ("adaptation", settings.adapt_slots * has_adaptive_detector),
            ("calibration", settings.calibration_slots),
        ):
            if self.scenario is None:
                assert self.stored_source is not None
                slot_ranges[name], reserved_count = (
                    SlotRange(self.stored_source, reserved_count, size),
                    reserved_count + size,
                )
            else:
                slot_ranges[name] = SlotRange(self._create_stream(name), 0, size)
        if self.stored_source is None:
            return slot_ranges | {
                "test": SlotRange(
                    self._create_stream("test"), 0, settings.num_slots or DEFAULT_SLOT_COUNT
                )
            }
        remaining_count = len(self.stored_source) - reserved_count
        if remaining_count < (settings.num_slots or 1):
            reserved_text = (
                f", {reserved_count:,} of them for adaptation and calibration"
                if reserved_count
                else ""
            )
            raise InputError(
                f"there are {len(self.stored_source):,} slots{reserved_text}: too few to test on "
                + (f"{settings.num_slots:,}" if settings.num_slots else "any")
            )
        return slot_ranges | {
            "test": SlotRange(
                self.stored_source, reserved_count, settings.num_slots or remaining_count
            )
        }

    def run(
        self,
        selection: DetectorSelection,
        executor: Executor | None,
        update_progress: Callable[[int], object],
        should_stop: StoppingCriterion | None = None,
        checkpoint_directory: Path | None = None,
    ) -> Result:
        """Adapts, calibrates and tests the detectors.

        Args:
            selection: The detectors.
            executor: Runs the chunks. If None, they run in this process.
            update_progress: Is called with the slot count of each completed chunk.
            should_stop: Ends the test early when it returns true.
            checkpoint_directory: Stores completed chunks for resuming.
        """
        settings, slot_ranges, sample = self.settings, self.get_slot_ranges(selection), self.sample
        elements_per_slot = (
            sample.num_aps * sample.num_antennas * max(sample.num_users, sample.window_length)
        )
        adapt_slots = slot_ranges["adaptation"].size
        scorer = Scorer(
            specs=list(selection.specs.values()),
            loaded_detectors=list(selection.detectors.values()),
            adaptation=slot_ranges["adaptation"].take(0, adapt_slots) if adapt_slots else None,
            warm_up=slot_ranges["test"].take(0, _WARM_UP_SLOTS),
            batch_size=max(1, min(_MAX_BATCH_ELEMENTS // elements_per_slot, _MAX_BATCH_SLOTS)),
            offset_range=self.offset_range,
        )
        max_exact_slots = MAX_EXACT_SCORES / sample.num_users / max(1, len(selection.specs) / 2)

        def score_range(name: str, should_stop: StoppingCriterion | None = None) -> ChunkResult:
            slot_range, directory = (
                slot_ranges[name],
                checkpoint_directory and checkpoint_directory / name,
            )
            chunks = score_chunks(
                scorer, slot_range, slot_range.size <= max_exact_slots, executor, directory
            )
            with closing(chunks):
                return merge_chunks(chunks, len(selection.specs), update_progress, should_stop)

        thresholds: list[dict[float, float]] = [{} for _ in selection.specs]
        if settings.calibration_slots:
            thresholds = [
                _compute_thresholds(scores, settings.false_alarms)
                for scores in score_range("calibration").scores
            ]
        test = score_range("test", should_stop)
        measurements = {
            label: Measurement(
                scores=test.scores[index],
                needs=tuple(detector.needs),
                knows=detector.knows,
                adapt_slots=adapt_slots * isinstance(detector, SupportsAdaptation),
                seconds_per_slot=float(test.seconds[index]) / test.num_slots,
                thresholds=thresholds[index],
                offset_range=configure_search(detector, self.offset_range).offset_range,
            )
            for index, (label, detector) in enumerate(selection.detectors.items())
        }
        return Result(
            detectors=measurements,
            source=self.scenario.describe() if self.scenario else "stored slots",
            scenario=self.scenario,
            seed=settings.seed if self.scenario else None,
            num_slots=test.num_slots,
            calibration_slots=settings.calibration_slots,
            false_alarms=settings.false_alarms,
            resolution=0.0 if slot_ranges["test"].size <= max_exact_slots else RESOLUTION,
            skipped_detectors=selection.skipped_detectors,
        )

    def _create_stream(self, name: str) -> SimulatedSlotSource:
        assert self.scenario is not None
        return SimulatedSlotSource(self.scenario, self.settings.seed, name, range(MAX_SLOTS))


def convert_to_scenario(source: Scenario | str) -> Scenario:
    """Returns `source` if it is a `Scenario`, and otherwise the preset of that name."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix:
        raise InputError(f"read {source} first, with Scenario.load or cfdetect.files.open_slots")
    return source if isinstance(source, Scenario) else Scenario.preset(source)


def _compute_thresholds(scores: Scores, false_alarms: tuple[float, ...]) -> dict[float, float]:
    try:
        validate_resolution(max(false_alarms), scores.inactive.total)
    except InputError as error:
        raise InputError(f"in calibration, {error}") from None
    return {rate: scores.threshold(rate) for rate in false_alarms if scores.resolves(rate)}


def _check_both_labels(scenario: Scenario) -> None:
    all_active = np.min(scenario.activity_prob) == 1 and scenario.outage != "silent"
    if all_active or not np.any(scenario.activity_prob):
        raise build_single_class_error(f"with activity_prob={int(all_active)}", all_active)


def build_single_class_error(context: str, all_active: bool) -> InputError:
    """Returns the error for slots in which all users, or none, are active."""
    subject, rate = ("every user", "false-alarm") if all_active else ("no user", "miss")
    return InputError(f"{subject} is active {context}, so there is no {rate} rate to measure")
