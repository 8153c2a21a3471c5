"""The result of a sweep, and its file format."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError, build_unknown_name_error
from cfdetect.offsets import OffsetRange
from cfdetect.result.formatting import (
    COLUMNS,
    Lines,
    Row,
    format_latex_table,
    format_searched_range,
    format_side_information,
    format_text_tables,
)
from cfdetect.tables import write_csv
from cfdetect.validation import validate_format_version

FORMAT_VERSION = 1
# The name of the result in the output directory of a sweep.
RESULT_FILE = "sweep.json"


class Point(NamedTuple):
    """The swept fields' values, the metrics there, and two attributes of their `Result`."""

    values: list[Any]
    rows: list[Row]
    resolution: float
    offset_ranges: Mapping[str, OffsetRange] = {}

    def to_dict(self) -> dict[str, object]:
        """Returns the values under their keys in `sweep.json`."""
        ranges = {label: each.to_dict() for label, each in self.offset_ranges.items()}
        return {
            "values": self.values,
            "rows": [row.to_dict() for row in self.rows],
            "resolution": self.resolution,
            **({"offset_ranges": ranges} if ranges else {}),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the output of `to_dict`."""
        return cls(
            values=stored["values"],
            rows=[Row.from_dict(row) for row in stored["rows"]],
            resolution=stored["resolution"],
            offset_ranges={
                label: OffsetRange.from_dict(each)
                for label, each in stored.get("offset_ranges", {}).items()
            },
        )


@dataclasses.dataclass(frozen=True, repr=False)
class SweepResult:
    """The result of a sweep. It has no timings, so equal sweeps give equal results.

    Attributes:
        source: a description of the base scenario.
        fields: the names of the one or two swept fields.
        needs: each detector's side information, by label.
        skipped_detectors: as in `Result`.
        settings: all settings that the metrics depend on.
        fingerprints: a few scores of each detector, to detect a change before resuming.
        num_points: the length of `points` when the sweep is complete.
    """

    source: str
    fields: list[str]
    needs: dict[str, list[str]]
    skipped_detectors: dict[str, str]
    settings: dict[str, Any]
    fingerprints: dict[str, list[float]]
    num_points: int
    points: list[Point]

    def miss_rate(self, label: str, false_alarm: float = 1e-3, **values: Any) -> float:
        """Returns the miss rate at one point.

        Args:
            label: The detector's label.
            false_alarm: One of the sweep's false-alarm rates.
            **values: The value of each swept field.

        Raises:
            InputError: If the sweep has no such detector, point or rate.
        """
        if label not in self.needs:
            raise build_unknown_name_error("detector in this sweep", label, self.needs)
        for point in self.points:
            if dict(zip(self.fields, point.values, strict=True)) == json.loads(json.dumps(values)):
                for row in point.rows:
                    if (row.detector, row.false_alarm) == (label, false_alarm):
                        return row.miss_rate
                raise InputError(
                    f"this point has no miss rate for a false-alarm rate of {false_alarm}"
                )
        raise InputError(f"this sweep over {' and '.join(self.fields)} has no point {values}")

    def table(self) -> str:
        """Returns the metrics as text."""
        lines: dict[tuple[str, ...], list[Row]] = {}
        for values, rows in self._get_lines().items():
            for row in rows:
                side_information = format_side_information(row.knows, row.adapt_slots)
                lines.setdefault(
                    (*values, f"{row.slots:,}", row.detector, side_information), []
                ).append(row)
        header = [*self.fields, "slots", "detector", "side information"]
        notes = [f"Skipped {name}: {reason}" for name, reason in self.skipped_detectors.items()]
        notes += [
            f"No metrics at {', '.join(values)}: too few active or inactive users."
            for values, rows in self._get_lines().items()
            if not rows
        ]
        notes += [
            f"Offsets searched at {', '.join(values)}: {description}"
            for values, point in zip(self._get_lines(), self.points, strict=True)
            if (description := self._describe_searches(point))
        ]
        if resolution := max((point.resolution for point in self.points), default=0):
            notes.append(f"Scores were compressed: counts are within {resolution:.0%}.")
        parts = [
            f"{self.source}, seed {self.settings['seed']}: "
            f"{len(self.points)} of {self.num_points} points",
            format_text_tables(header, lines, self.settings["false_alarms"]),
            "\n".join(notes),
        ]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return self.table()

    def save_csv(self, path: PathLike) -> None:
        """Writes a line for each point, detector and false-alarm rate."""
        has_search = any(point.offset_ranges for point in self.points)
        cells = (
            [*values, *row.to_dict().values()]
            + [format_searched_range(point.offset_ranges.get(row.detector))] * has_search
            for values, point in zip(self._get_lines(), self.points, strict=True)
            for row in point.rows
        )
        write_csv(path, [*self.fields, *COLUMNS] + ["offset_range"] * has_search, cells)

    def save_latex(self, path: PathLike) -> None:
        """Writes the miss rates as a `tabular`."""
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(
                format_latex_table(self.fields, self._get_lines()), encoding="utf-8"
            )

    def save(self, path: PathLike) -> None:
        """Writes everything as JSON."""
        stored = {
            "format_version": FORMAT_VERSION,
            "source": self.source,
            "fields": self.fields,
            "needs": self.needs,
            "left_out": self.skipped_detectors,
            "settings": self.settings,
            "fingerprints": self.fingerprints,
            "num_points": self.num_points,
            "points": [point.to_dict() for point in self.points],
        }
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(stored))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a complete or partial sweep.

        Args:
            path: a file that `save` wrote, or the output directory of a sweep.

        Raises:
            InputError: if the file is not a sweep, or has a later format version.
        """
        path = expand_path(path)
        if path.is_dir():
            path /= RESULT_FILE
        try:
            stored = json.loads(path.read_bytes())
            validate_format_version(str(path), stored["format_version"], FORMAT_VERSION)
            return cls(
                source=stored["source"],
                fields=stored["fields"],
                needs=stored["needs"],
                skipped_detectors=stored["left_out"],
                settings=stored["settings"],
                fingerprints=stored["fingerprints"],
                num_points=stored["num_points"],
                points=[Point.from_dict(point) for point in stored["points"]],
            )
        except InputError:
            raise
        except MALFORMED_FILE_ERRORS:
            raise InputError(f"{path} is not a result of `sweep`, or is damaged") from None

    def _describe_searches(self, point: Point) -> str:
        """Returns the point's distinct ranges and the detectors without one, or "" if none has."""
        text = "; ".join(dict.fromkeys(each.describe() for each in point.offset_ranges.values()))
        others = [label for label in self.needs if label not in point.offset_ranges]
        return f"{text} (none by {'; '.join(others)})" if text and others else text

    def _get_lines(self) -> Lines:
        return {tuple(map(format_field_value, point.values)): point.rows for point in self.points}


def format_field_value(value: Any) -> str:
    """Formats a field's value for tables and plots."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
