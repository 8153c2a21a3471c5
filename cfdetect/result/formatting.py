"""Metrics as text and LaTeX tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from cfdetect.offsets import OffsetRange
from cfdetect.result.roc import compute_wilson_interval

# `Detector.knows` of a detector without side information, as files store it.
_BLIND_VALUE = "nothing"

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


@dataclasses.dataclass(frozen=True)
class Row:
    """One detector at one false-alarm rate: a line of a CSV file.

    `low` and `high` are the 95% interval of `miss_rate`. The `calibrated_` fields are a threshold
    set on the calibration slots, and the rates that it gave on the test slots.
    """

    detector: str
    knows: str
    adapt_slots: int
    false_alarm: float
    miss_rate: float
    low: float
    high: float
    misses: int
    false_alarms: int
    active_users: int
    inactive_users: int
    slots: int
    calibrated_threshold: float | None = None
    calibrated_false_alarm: float | None = None
    calibrated_miss_rate: float | None = None

    def to_dict(self) -> dict[str, object]:
        """Returns the values under their keys in `sweep.json`, which are also the `COLUMNS`."""
        return {
            "detector": self.detector,
            "knows": self.knows,
            "adapt_slots": self.adapt_slots,
            "false_alarm": self.false_alarm,
            "miss_rate": self.miss_rate,
            "low": self.low,
            "high": self.high,
            "misses": self.misses,
            "false_alarms": self.false_alarms,
            "active_users": self.active_users,
            "inactive_users": self.inactive_users,
            "slots": self.slots,
            "calibrated_threshold": self.calibrated_threshold,
            "calibrated_false_alarm": self.calibrated_false_alarm,
            "calibrated_miss_rate": self.calibrated_miss_rate,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the output of `to_dict`."""
        return cls(
            detector=stored["detector"],
            knows=stored["knows"],
            adapt_slots=stored["adapt_slots"],
            false_alarm=stored["false_alarm"],
            miss_rate=stored["miss_rate"],
            low=stored["low"],
            high=stored["high"],
            misses=stored["misses"],
            false_alarms=stored["false_alarms"],
            active_users=stored["active_users"],
            inactive_users=stored["inactive_users"],
            slots=stored["slots"],
            calibrated_threshold=stored["calibrated_threshold"],
            calibrated_false_alarm=stored["calibrated_false_alarm"],
            calibrated_miss_rate=stored["calibrated_miss_rate"],
        )


COLUMNS = tuple(Row("", "", 0, 0.0, 0.0, 0.0, 0.0, 0, 0, 0, 0, 0).to_dict())

# The leading cells of a table's line, and the rows that supply its other cells.
Lines = Mapping[tuple[str, ...], Sequence[Row]]


def format_side_information(knows: str, adapt_slots: int, prefix: str = "") -> str:
    """Describes a detector's side information for a table or a legend.

    Args:
        knows: `Detector.knows`.
        adapt_slots: The number of unlabelled slots that the detector adapted on.
        prefix: Precedes `knows`, unless the detector is blind.

    >>> format_side_information("nothing", 300), format_side_information("gains", 0, "given ")
    ('blind; adapted on 300 slots', 'given gains')
    """
    text = "blind" if knows == _BLIND_VALUE else prefix + knows
    return f"{text}; adapted on {adapt_slots:,} slots" if adapt_slots else text


def format_searched_range(offset_range: OffsetRange | None) -> str:
    """Describes the offsets that a detector searched, for a cell of a table."""
    return offset_range.describe() if offset_range else "none"


def format_text_tables(header: Sequence[str], lines: Lines, false_alarms: Sequence[float]) -> str:
    """Returns a table of miss rates and, after calibration, one of the calibrated rates.

    Args:
        header: The headings of the leading cells in `lines`.
        lines: The content of each line.
        false_alarms: The requested rates. Each resolved rate has a column.
    """
    all_rows = [row for rows in lines.values() for row in rows]
    text = []
    for title, format_cell in (
        ("Miss rate [95% interval] at each false-alarm rate", _format_miss_cell),
        (
            "False-alarm rate / miss rate with thresholds from the calibration slots",
            _format_calibrated_cell,
        ),
    ):
        rates = sorted({row.false_alarm for row in all_rows if format_cell(row)}, reverse=True)
        table = [[*header, *(f"at {rate:g}" for rate in rates)]]
        for leading_cells, rows in lines.items():
            cells = {row.false_alarm: format_cell(row) for row in rows}
            table.append([*leading_cells, *(cells.get(rate) or "-" for rate in rates)])
        if rates:
            text.append(f"{title}\n{_align_columns(table)}")
    resolved_rates = {row.false_alarm for row in all_rows}
    if omitted := [f"{rate:g}" for rate in false_alarms if rate not in resolved_rates]:
        text.append(f"Too few slots to resolve a false-alarm rate of {' or '.join(omitted)}.")
    return "\n\n".join(text)


def format_latex_table(header: Sequence[str], lines: Lines) -> str:
    """Returns a `tabular` of miss rates, one column per detector, that needs no LaTeX package."""
    side_information = {
        row.detector: format_side_information(row.knows, row.adapt_slots)
        for rows in lines.values()
        for row in rows
    }
    header_rows = [
        [*header, "false alarm", *side_information],
        [*[""] * len(header), "side information", *side_information.values()],
    ]
    body = []
    for leading_cells, rows in lines.items():
        for rate in dict.fromkeys(row.false_alarm for row in rows):
            cells = [_format_latex_cell(row) for row in rows if row.false_alarm == rate]
            body.append(
                [*(text.translate(_LATEX_ESCAPES) for text in leading_cells), f"{rate:g}", *cells]
            )
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{'l' * (len(header) + 1)}{'r' * len(side_information)}}}",
            r"\hline",
            *(
                " & ".join(text.translate(_LATEX_ESCAPES) for text in line) + r" \\"
                for line in header_rows
            ),
            r"\hline",
            *(" & ".join(line) + r" \\" for line in body),
            r"\hline",
            "\\end{tabular}\n",
        ]
    )


def format_scientific(rate: float, decimals: int = 1) -> str:
    """Formats a rate as `1.2e-3`, or `0`."""
    return f"{rate:.{decimals}e}".replace("e-0", "e-") if rate else "0"


def _format_rate(rate: float) -> str:
    if rate >= 0.01:
        return f"{rate:.3f}"
    return format_scientific(rate)


def _format_miss_cell(row: Row) -> str:
    if row.misses == 0:
        return f"< {_format_rate(row.high)}"
    return f"{_format_rate(row.miss_rate)} [{_format_rate(row.low)}, {_format_rate(row.high)}]"


def _format_calibrated_cell(row: Row) -> str:
    if row.calibrated_false_alarm is None or row.calibrated_miss_rate is None:
        return ""
    rates_and_counts = (
        (row.calibrated_false_alarm, row.inactive_users),
        (row.calibrated_miss_rate, row.active_users),
    )
    return " / ".join(
        _format_rate(rate)
        if rate
        else f"< {_format_rate(compute_wilson_interval(0, user_count)[1])}"
        for rate, user_count in rates_and_counts
    )


def _format_latex_cell(row: Row) -> str:
    digits, _, exponent = _format_rate(row.miss_rate or row.high).partition("e")
    power = rf"\times10^{{{exponent}}}" if exponent else ""
    return f"${'' if row.misses else '<'}{digits}{power}$"


def _align_columns(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, line, widths, strict=True)) for line in table)
    return "\n".join(line.rstrip() for line in lines)
