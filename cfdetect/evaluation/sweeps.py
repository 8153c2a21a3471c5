"""Evaluations over one or two scenario fields."""

import functools
import hashlib
import itertools
import json
import math
import shutil
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cfdetect.atomic import PathLike, expand_path
from cfdetect.detection.offset_selection import NO_SEARCH_ARGUMENT, OffsetRangeSpec
from cfdetect.errors import InputError
from cfdetect.evaluation.detector_selection import select_detectors
from cfdetect.evaluation.runner import Evaluation, convert_to_scenario
from cfdetect.evaluation.settings import (
    DEFAULT_ADAPT_SLOTS,
    DEFAULT_FALSE_ALARMS,
    DEFAULT_SLOT_COUNT,
    Settings,
)
from cfdetect.evaluation.work_units import start_workers
from cfdetect.result.roc import Z_95, Scores, validate_resolution
from cfdetect.result.sweep_result import RESULT_FILE, Point, SweepResult
from cfdetect.scenario import Scenario
from cfdetect.scenario.revisions import (
    SLOT_REVISION_KEY,
    check_slot_revision,
    describe_slot_change,
    serialize_slot_revision,
)
from cfdetect.scenario.serialization import serialize_field
from cfdetect.scenario.unused_fields import find_unused_fields
from cfdetect.validation import validate_float
from cfdetect.version import __version__

MAX_POINTS = 1000
# The subdirectory for the completed chunks of the current point.
_CHUNK_DIRECTORY = ".sweep-chunks"
# The number of scores that identify a detector.
_FINGERPRINT_LENGTH = 64
# The stored settings lack this key if no point is searched for offsets.
_SEARCH_KEY = "offset_range"


def sweep(
    scenario: Scenario | str,
    over: Mapping[str, Iterable[Any]],
    detectors: object = None,
    *,
    num_slots: int | None = None,
    seed: int = 0,
    false_alarms: float | Iterable[float] = DEFAULT_FALSE_ALARMS,
    adapt_slots: int = DEFAULT_ADAPT_SLOTS,
    calibration_slots: int = 0,
    offset_range: OffsetRangeSpec = "auto",
    precision: float | None = None,
    folder: PathLike | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> SweepResult:
    """Runs `evaluate` at every combination of values. Other options are those of `evaluate`.

    Args:
        over: the values of one or two fields, such as `{"num_aps": [10, 20, 40]}`.
        precision: stops a point before `num_slots` once half of every 95% interval is at most this
            fraction of its miss rate.
        folder: the checkpoint directory. Repeating the call resumes the sweep, with exactly the
            results of an uninterrupted run.
        progress: whether to show progress and the remaining time.

    Returns:
        The metrics at each point.

    Raises:
        InputError: if a point is invalid, or `folder` contains a sweep with other settings.
    """
    num_slots = DEFAULT_SLOT_COUNT if num_slots is None else num_slots
    settings = Settings(num_slots, seed, false_alarms, adapt_slots, calibration_slots, offset_range)
    should_stop = None
    if precision is not None:
        precision = validate_float("precision", precision, 1e-3, 1)
        should_stop = functools.partial(
            _has_reached_precision, rates=settings.false_alarms, precision=precision
        )
    base = convert_to_scenario(scenario)
    grid = _build_grid(base, over)
    scenarios = [point for _, point in grid]
    unused_fields = _find_common_unused_fields(scenarios)
    for name in over:
        if name in unused_fields:
            raise InputError(f"cannot sweep {name}: it has no effect {unused_fields[name]}")
    evaluations = [Evaluation(point, settings) for point in scenarios]
    for point in scenarios:
        validate_resolution(max(settings.false_alarms), int(num_slots) * point.num_users)
    start_workers(executor)
    selection = select_detectors(
        detectors,
        lambda detector: [each.score_sample(detector) for each in evaluations],
    )
    # A detector may have other weights for a search, so its fingerprint is taken with one.
    fingerprinted = next((each for each in evaluations if each.offset_range), evaluations[0])
    stored_settings = {
        "version": __version__,
        "scenario": base.to_settings(),
        "over": [list(over), _compute_digest([point.to_settings() for point in scenarios])],
        "detectors": [[label, detector.name] for label, detector in selection.detectors.items()],
        "precision": precision,
        **settings.to_dict(),
        **serialize_slot_revision(*scenarios),
        **_serialize_search(settings, fingerprinted),
    }
    result = SweepResult(
        source=base.describe(),
        fields=list(over),
        needs={label: list(detector.needs) for label, detector in selection.detectors.items()},
        skipped_detectors=selection.skipped_detectors,
        settings=json.loads(json.dumps(stored_settings)),
        fingerprints={
            label: fingerprinted.score_sample(detector).ravel()[:_FINGERPRINT_LENGTH].tolist()
            for label, detector in selection.detectors.items()
        },
        num_points=len(grid),
        points=[],
    )
    output_directory = None if folder is None else expand_path(folder)
    if output_directory:
        result = _resume(result, output_directory, scenarios)

    slots_per_point = int(num_slots) + settings.calibration_slots
    with tqdm(
        total=slots_per_point * len(grid),
        initial=slots_per_point * len(result.points),
        unit="slot",
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not progress,
    ) as progress_bar:
        for index in range(len(result.points), len(grid)):
            progress_bar.set_description(f"point {index + 1} of {len(grid)}")
            checkpoint_directory = output_directory and output_directory / _CHUNK_DIRECTORY / str(
                index
            )
            point_result = evaluations[index].run(
                selection, executor, progress_bar.update, should_stop, checkpoint_directory
            )
            progress_bar.total -= int(num_slots) - point_result.num_slots
            result.points.append(
                Point(
                    grid[index][0],
                    point_result.rows,
                    point_result.resolution,
                    point_result.offset_ranges,
                )
            )
            del point_result  # Frees the scores before the next point allocates its own.
            if output_directory:
                _save_checkpoint(result, output_directory)
    return result


def _build_grid(
    base: Scenario, over: Mapping[str, Iterable[Any]]
) -> list[tuple[list[Any], Scenario]]:
    """Returns each point's display values and scenario."""
    if not isinstance(over, Mapping) or len(over) not in (1, 2):
        raise InputError("a sweep is over one or two fields, such as {'num_aps': [10, 20]}")
    axes = []
    for name, values in over.items():
        axes.append(list(enumerate(values)) if np.iterable(values) else [])
        if isinstance(values, str) or not axes[-1]:
            raise InputError(f"give a list of values to sweep {name} over, not {values!r}")
    if (count := math.prod(map(len, axes))) > MAX_POINTS:
        raise InputError(f"this sweep has {count:,} points, and the limit is {MAX_POINTS:,}")
    grid: list[tuple[list[Any], Scenario]] = []
    for combination in itertools.product(*axes):
        indexed_values = dict(zip(over, combination, strict=True))
        point = base.replace(**{name: value for name, (_, value) in indexed_values.items()})
        stored = {name: serialize_field(point, name) for name in indexed_values}
        if "delay_symbols" in stored and not np.ndim(indexed_values["delay_symbols"][1]):
            stored["delay_symbols"] = stored["delay_symbols"][1]  # The number d stands for [0, d].
        display_values = [
            stored[name] if np.size(stored[name]) <= 2 else f"table {index + 1}"
            for name, (index, _) in indexed_values.items()
        ]
        if any(display_values == other for other, _ in grid):
            raise InputError(
                f"the point {dict(zip(over, display_values, strict=True))} is given twice"
            )
        grid.append((display_values, point))
    return grid


def _serialize_search(settings: Settings, evaluation: Evaluation) -> dict[str, object]:
    """Returns the settings entry for the search, or {} if `evaluation` has none."""
    if evaluation.offset_range is None:
        return {}
    is_automatic = settings.offset_range == "auto"
    return {_SEARCH_KEY: "auto" if is_automatic else evaluation.offset_range.to_dict()}


def _find_common_unused_fields(scenarios: Sequence[Scenario]) -> dict[str, str]:
    """`find_unused_fields`, restricted to the fields that no scenario uses."""
    first, *others = map(find_unused_fields, scenarios)
    return {name: first[name] for name in first if all(name in other for other in others)}


def _has_reached_precision(
    detectors: Sequence[Scores], rates: Sequence[float], precision: float
) -> bool:
    cases = list(itertools.product(detectors, rates))
    # The binomial miss count for this precision is a lower bound, and cheaper than the bootstrap.
    for scores, rate in cases:
        if not scores.resolves(rate) or not scores.active.total:
            return False
        miss = scores.miss_rate(rate)
        if miss * scores.active.total < (1 - miss) * (Z_95 / precision) ** 2:
            return False
    return all(
        np.ptp(scores.interval(rate)) / 2 <= precision * scores.miss_rate(rate)
        for scores, rate in cases
    )


def _resume(requested: SweepResult, directory: Path, scenarios: Sequence[Scenario]) -> SweepResult:
    """Returns the stored sweep, which must match `requested`. If there is none, stores that."""
    if not (directory / RESULT_FILE).exists():
        shutil.rmtree(directory / _CHUNK_DIRECTORY, ignore_errors=True)
        _save_checkpoint(requested, directory)
        return requested
    stored = SweepResult.load(directory / RESULT_FILE)
    changed = _list_changed_settings(stored, requested, scenarios)
    if changed == [_SEARCH_KEY] and _SEARCH_KEY not in stored.settings:
        raise InputError(
            f"{directory} contains a sweep that does not search for the scenario's offsets",
            remedy=t"continue it with {NO_SEARCH_ARGUMENT}, or choose a new directory",
        )
    if not changed and (slot_change := describe_slot_change(stored.settings, requested.settings)):
        if len(stored.points) < stored.num_points:
            check_slot_revision(directory, stored.settings, requested.settings)
        warnings.warn(
            f"returning the finished sweep in {directory} as stored, although {slot_change}. "
            "Choose another directory to measure it again",
            stacklevel=3,
        )
        return stored
    changed = changed or [
        f"the scores of {label}"
        for label, scores in requested.fingerprints.items()
        if not np.allclose(scores, stored.fingerprints[label], 1e-3, 1e-4 * np.abs(scores).max())
    ]
    if changed:
        raise InputError(
            f"{directory} contains a sweep that differs in {', '.join(changed)}: to start another, "
            f"choose a new directory or delete {RESULT_FILE}"
        )
    return stored


def _list_changed_settings(
    stored: SweepResult, requested: SweepResult, scenarios: Sequence[Scenario]
) -> list[str]:
    """Returns the keys of the settings that differ, apart from fields that no point uses.

    The package version is not compared, since the slot revision and the detectors' fingerprints
    show whether an upgrade changed the results.
    """
    stored_base = stored.settings.get("scenario")
    unused_values = {
        name: stored_base[name]
        for name in _find_common_unused_fields(scenarios)
        if isinstance(stored_base, dict) and name in stored_base
    }
    point_settings = [scenario.to_settings() | unused_values for scenario in scenarios]
    expected = requested.settings | {
        "scenario": requested.settings["scenario"] | unused_values,
        "over": [requested.fields, _compute_digest(point_settings)],
        _SEARCH_KEY: requested.settings.get(_SEARCH_KEY),
    }
    return [
        name
        for name, value in expected.items()
        if name not in ("version", SLOT_REVISION_KEY) and stored.settings.get(name) != value
    ]


def _save_checkpoint(result: SweepResult, directory: Path) -> None:
    result.save(directory / RESULT_FILE)
    shutil.rmtree(directory / _CHUNK_DIRECTORY, ignore_errors=True)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
