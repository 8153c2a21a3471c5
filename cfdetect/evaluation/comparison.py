"""The comparison of detectors on identical slots."""

from collections.abc import Iterable
from concurrent.futures import Executor

from tqdm import tqdm

from cfdetect.detection.offset_selection import OffsetRangeSpec
from cfdetect.evaluation.detector_selection import select_detectors
from cfdetect.evaluation.runner import Evaluation, build_single_class_error
from cfdetect.evaluation.settings import (
    DEFAULT_ADAPT_SLOTS,
    DEFAULT_FALSE_ALARMS,
    Settings,
)
from cfdetect.evaluation.work_units import start_workers
from cfdetect.result import Result
from cfdetect.scenario import Scenario
from cfdetect.slots.source import SlotSource


def evaluate(
    source: Scenario | str | SlotSource = "paper",
    detectors: object = None,
    *,
    num_slots: int | None = None,
    seed: int = 0,
    false_alarms: float | Iterable[float] = DEFAULT_FALSE_ALARMS,
    adapt_slots: int = DEFAULT_ADAPT_SLOTS,
    calibration_slots: int = 0,
    offset_range: OffsetRangeSpec = "auto",
    scenario: Scenario | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result:
    """Runs every detector on the same slots, with only the side information that it `needs`.

    Args:
        source: a `Scenario` or a preset's name, whose test stream is drawn; or labelled slots, as
            `Slots` or an open file.
        detectors: a list of `load_detector` specs, or a dict of those by label. `"all"`
            is every built-in detector that can run on this input; None is `DEFAULT_DETECTORS`.
        num_slots: the number of test slots. By default 2,000, or all that are stored.
        seed: selects the simulated slots.
        false_alarms: the rates that tables report and that thresholds are calibrated for.
        adapt_slots: the number of unlabelled slots that a copy of an adaptive detector adapts on.
        calibration_slots: the number of labelled slots to set thresholds on.
        offset_range: the delays and frequency offsets to search. `"auto"` is the scenario's range,
            or one estimated from stored slots. None ignores offsets, and cuts a longer window to
            the pilot length, as a detector that cannot search always does.
        scenario: the scenario of stored slots. Its streams then supply the adaptation and
            calibration slots. Otherwise the first stored slots do, and no detector tests on them.
        executor: any `concurrent.futures` executor. It does not affect the results.
        progress: whether to show a progress bar on a terminal.

    Returns:
        The scores and metrics of each detector.

    Raises:
        InputError: if an option is invalid, an explicitly named detector cannot run, or the test
            slots lack labels, active users or inactive users.
    """
    settings = Settings(num_slots, seed, false_alarms, adapt_slots, calibration_slots, offset_range)
    start_workers(executor)
    evaluation = Evaluation(source, settings, scenario)
    selection = select_detectors(detectors, evaluation.score_sample, evaluation.can_adapt)
    evaluation.check_stored_side_information(selection)
    with tqdm(unit="slot", leave=False, disable=None if progress else True) as progress_bar:
        progress_bar.total = (
            evaluation.get_slot_ranges(selection)["test"].size + settings.calibration_slots
        )
        result = evaluation.run(selection, executor, progress_bar.update)
    scores = next(iter(result.detectors.values())).scores
    if not scores.active.total or not scores.inactive.total:
        raise build_single_class_error(
            f"in the {result.num_slots:,} test slots", bool(scores.active.total)
        )
    return result
