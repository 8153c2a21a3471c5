"""The result of an evaluation, and its file format."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError, build_unknown_name_error
from cfdetect.offsets import OffsetRange
from cfdetect.result.formatting import (
    COLUMNS,
    Lines,
    Row,
    format_searched_range,
    format_side_information,
    format_text_tables,
)
from cfdetect.result.roc import Roc, Scores
from cfdetect.scenario import Scenario
from cfdetect.tables import write_csv
from cfdetect.validation import validate_format_version
from cfdetect.version import __version__

FORMAT_VERSION = 1
# The name of the result in the output directory of `cfdetect evaluate`.
RESULT_FILE = "result.npz"


@dataclasses.dataclass(frozen=True, eq=False)
class Measurement:
    """One detector's part of a result.

    Attributes:
        scores: its scores on the test slots.
        needs, knows: its side information, as argument names and as text.
        adapt_slots: the number of unlabelled slots that it adapted on.
        seconds_per_slot: the wall time of scoring, after warm-up.
        thresholds: from the calibration slots, for each false-alarm rate that they resolve.
        offset_range: the offsets that it searched, or None if it assumed synchronous users.
    """

    scores: Scores
    needs: tuple[str, ...]
    knows: str
    adapt_slots: int
    seconds_per_slot: float
    thresholds: dict[float, float]
    offset_range: OffsetRange | None = None

    def to_dict(self) -> dict[str, object]:
        """Returns everything except `scores`, under its key in the header of a result file."""
        return {
            "needs": self.needs,
            "knows": self.knows,
            "adapt_slots": self.adapt_slots,
            "seconds_per_slot": self.seconds_per_slot,
            "thresholds": self.thresholds,
            **({"offset_range": self.offset_range.to_dict()} if self.offset_range else {}),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], scores: Scores) -> Self:
        """Reads the output of `to_dict`."""
        return cls(
            scores=scores,
            needs=tuple(stored["needs"]),
            knows=stored["knows"],
            adapt_slots=stored["adapt_slots"],
            seconds_per_slot=stored["seconds_per_slot"],
            thresholds={float(rate): value for rate, value in stored["thresholds"].items()},
            offset_range=(
                OffsetRange.from_dict(stored["offset_range"]) if "offset_range" in stored else None
            ),
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The result of an evaluation, and the only input of its tables and plots.

    Attributes:
        detectors: a measurement for each detector's label.
        source: the name of the scenario, benchmark or file.
        scenario, seed: None for slots of unknown origin.
        false_alarms: the rates that tables report.
        resolution: 0 if every score was kept, or else the greatest relative error in the numbers
            of misses and false alarms at a threshold.
        skipped_detectors: why each detector from `"all"` or the defaults could not run.
    """

    detectors: dict[str, Measurement]
    source: str
    scenario: Scenario | None
    seed: int | None
    num_slots: int
    calibration_slots: int
    false_alarms: tuple[float, ...]
    resolution: float
    skipped_detectors: dict[str, str]
    version: str = __version__

    def __getitem__(self, label: str) -> Measurement:
        if label not in self.detectors:
            raise build_unknown_name_error("detector in this result", label, self.detectors)
        return self.detectors[label]

    def miss_rate(self, label: str, false_alarm: float = 1e-3) -> float:
        """Returns the fraction of active users missed at a false-alarm rate.

        Args:
            label: The detector's label.
            false_alarm: The false-alarm rate, in (0, 1).

        Raises:
            InputError: If the label is unknown, or the test slots cannot resolve the rate.
        """
        return self[label].scores.miss_rate(false_alarm)

    def interval(self, label: str, false_alarm: float = 1e-3) -> tuple[float, float]:
        """Returns the bounds of the 95% bootstrap confidence interval of `miss_rate`.

        Args:
            label: The detector's label.
            false_alarm: The false-alarm rate, in (0, 1).

        Raises:
            InputError: If the label is unknown, or the test slots cannot resolve the rate.
        """
        return self[label].scores.interval(false_alarm)

    def roc(self, label: str) -> Roc:
        """Returns the false-alarm and miss rates at every vertex of the ROC, each `[vertex]`.

        Raises:
            InputError: If `label` is unknown.
        """
        return self[label].scores.roc()

    @property
    def offset_ranges(self) -> dict[str, OffsetRange]:
        """The range of each detector that searched for offsets, by label."""
        return {
            label: measurement.offset_range
            for label, measurement in self.detectors.items()
            if measurement.offset_range
        }

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The metrics of each detector at each of `false_alarms` that the slots resolve."""
        return [
            self._build_row(label, rate)
            for label, measurement in self.detectors.items()
            for rate in self.false_alarms
            if measurement.scores.resolves(rate) and measurement.scores.active.total
        ]

    def table(self) -> str:
        """Returns the metrics as text."""
        scores = next(iter(self.detectors.values())).scores
        seed = "" if self.seed is None else f", seed {self.seed}"
        title = (
            f"{self.source}{seed}: {self.num_slots:,} slots, with {scores.active.total:,} active "
            f"and {scores.inactive.total:,} inactive users"
        )
        lines: Lines = {
            (
                label,
                format_side_information(measurement.knows, measurement.adapt_slots),
                f"{1e3 * measurement.seconds_per_slot:.3f}",
            ): [row for row in self.rows if row.detector == label]
            for label, measurement in self.detectors.items()
        }
        parts = [
            title,
            format_text_tables(
                ["detector", "side information", "ms/slot"], lines, self.false_alarms
            ),
        ]
        if self.offset_ranges or (self.scenario and self.scenario.offset_range):
            parts.append(self._describe_searches())
        if self.resolution:
            parts.append(f"Scores were compressed: counts are within {self.resolution:.0%}.")
        parts.append(
            "\n".join(
                f"Skipped {name}: {reason}" for name, reason in self.skipped_detectors.items()
            )
        )
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return self.table()

    def save_csv(self, path: PathLike) -> None:
        """Writes `rows`, with each detector's time and, after a search, its `offset_range`."""
        columns = [*COLUMNS, "seconds_per_slot"]
        cells = [
            [*row.to_dict().values(), self[row.detector].seconds_per_slot] for row in self.rows
        ]
        if self.offset_ranges:
            columns.append("offset_range")
            for line, row in zip(cells, self.rows, strict=True):
                line.append(format_searched_range(self[row.detector].offset_range))
        write_csv(path, columns, cells)

    def save(self, path: PathLike) -> None:
        """Writes an `.npz` file of plain arrays, with everything else as JSON in `header`."""
        header = {
            "detectors": {
                label: measurement.to_dict() for label, measurement in self.detectors.items()
            },
            "source": self.source,
            "scenario": self.scenario and self.scenario.to_dict(),
            "seed": self.seed,
            "num_slots": self.num_slots,
            "calibration_slots": self.calibration_slots,
            "false_alarms": self.false_alarms,
            "resolution": self.resolution,
            "left_out": self.skipped_detectors,
            "version": self.version,
        }
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for index, measurement in enumerate(self.detectors.values()):
            arrays |= measurement.scores.to_arrays(f"detector{index}")
        with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a result.

        Args:
            path: a file that `save` wrote, or the output directory of `cfdetect evaluate`.

        Raises:
            InputError: if the file is not a result, or has a later format version.
        """
        path = expand_path(path)
        if path.is_dir():
            path /= RESULT_FILE
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(str(arrays["header"]))
                validate_format_version(str(path), arrays["format_version"].item(), FORMAT_VERSION)
                detectors = {
                    label: Measurement.from_dict(
                        stored, Scores.from_arrays(arrays, f"detector{index}")
                    )
                    for index, (label, stored) in enumerate(header["detectors"].items())
                }
            return cls(
                detectors=detectors,
                source=header["source"],
                scenario=header["scenario"] and Scenario.from_dict(header["scenario"]),
                seed=header["seed"],
                num_slots=header["num_slots"],
                calibration_slots=header["calibration_slots"],
                false_alarms=tuple(header["false_alarms"]),
                resolution=header["resolution"],
                skipped_detectors=header["left_out"],
                version=header["version"],
            )
        except InputError:
            raise
        except MALFORMED_FILE_ERRORS:
            raise InputError(f"{path} is not a result of `evaluate`, or is damaged") from None

    def _describe_searches(self) -> str:
        """Returns a line for each distinct range, with the detectors that searched it."""
        labels: dict[str, list[str]] = {}
        for label, measurement in self.detectors.items():
            labels.setdefault(format_searched_range(measurement.offset_range), []).append(label)
        return "\n".join(
            f"Offsets searched by {'; '.join(names)}: {text}" for text, names in labels.items()
        )

    def _build_row(self, label: str, rate: float) -> Row:
        measurement = self[label]
        scores, threshold = measurement.scores, measurement.thresholds.get(rate)
        active, inactive = scores.active.total, scores.inactive.total
        false_alarms, misses = scores.count_errors(scores.threshold(rate))
        low, high = scores.interval(rate)
        calibrated_errors = None if threshold is None else scores.count_errors(threshold)
        return Row(
            detector=label,
            knows=measurement.knows,
            adapt_slots=measurement.adapt_slots,
            false_alarm=rate,
            miss_rate=misses / active,
            low=low,
            high=high,
            misses=misses,
            false_alarms=false_alarms,
            active_users=active,
            inactive_users=inactive,
            slots=self.num_slots,
            calibrated_threshold=threshold,
            calibrated_false_alarm=calibrated_errors[0] / inactive if calibrated_errors else None,
            calibrated_miss_rate=calibrated_errors[1] / active if calibrated_errors else None,
        )
