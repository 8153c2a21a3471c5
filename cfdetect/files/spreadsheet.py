"""Reading a table of numbers from text, as spreadsheets, MATLAB, NumPy and pandas save it."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cfdetect.errors import InputError
from cfdetect.files import table_labels

MAX_BYTES = 2**27

_DELIMITERS = ";\t,| "
_SPACED_SIGN = re.compile(r"(?<=[\d.]) +([+-]) +(?=[\d.ij])")
_COMMENT_PREFIX = re.compile(r"[#%] ")
_MAX_HEADER_ROWS = 4


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


def read_csv(path: Path) -> np.ndarray:
    """Reads the numbers in a text table.

    Titles, headers, row labels, index columns and empty rows are skipped. Columns or rows that are
    labelled as real and imaginary parts are joined.

    Args:
        path: A UTF-8 file.

    Returns:
        `[row, column]`, float64, or complex128 if any value has an imaginary part.

    Raises:
        InputError: If the table is malformed or ambiguous. The message names the line or column.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for text: use .npy")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    try:
        rows, comments, delimiter = _split_rows(text)
        table = _parse_table(_replace_decimal_commas(rows, delimiter), comments)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    return _drop_zero_imaginary(table)


def _split_rows(text: str) -> tuple[list[_Row], list[_Row], str]:
    """Returns the rows that are not empty, the comment rows and the delimiter."""
    lines = _SPACED_SIGN.sub(r"\1", text.replace("−", "-")).split("\n")
    data_lines = ["" if _COMMENT_PREFIX.match(line) else line for line in lines]
    comment_lines = [
        line[2:].replace('"', "") * bool(_COMMENT_PREFIX.match(line)) for line in lines
    ]
    last_line = next((line.strip(" ") for line in data_lines[::-1] if re.search(r"\w", line)), "")
    delimiter = next((mark for mark in _DELIMITERS if mark in last_line), ",")
    rows = _split_cells(data_lines, delimiter)
    if not rows:
        raise InputError("there are no numbers in it")
    return rows, _split_cells(comment_lines, delimiter), delimiter


def _split_cells(lines: list[str], delimiter: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(reader.line_num, cells))
    return rows


def _replace_decimal_commas(rows: list[_Row], delimiter: str) -> list[_Row]:
    """Replaces decimal commas with points, unless they could separate thousands."""
    cells = [(row.line_number, cell) for row in rows for cell in row.cells]
    comma_cells = [
        (line_number, cell)
        for line_number, cell in cells
        if "," in cell and _parse_number(cell.replace(",", ".")) is not None
    ]
    if not comma_cells:
        return rows
    may_be_thousands = delimiter != ";" and all(
        re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for _, cell in comma_cells
    )
    if may_be_thousands or any("." in cell and _parse_number(cell) for _, cell in cells):
        line_number, cell = comma_cells[0]
        raise InputError(
            f"the comma in {cell!r} on line {line_number} may mark decimals or thousands: "
            "save the table with decimal points and no thousands separators"
        )
    return [_Row(row.line_number, [cell.replace(",", ".") for cell in row.cells]) for row in rows]


def _parse_table(rows: list[_Row], comments: list[_Row]) -> np.ndarray:
    width = len(rows[-1].cells)
    start = _find_body_start(rows, width)
    body = rows[start:]
    # np.savetxt writes its header as a comment.
    headings = rows[:start] or [row for row in comments if table_labels.mentions_parts(row.cells)]
    label_count = _count_label_columns(body)
    header = _select_header(headings, width)
    header = header and header[label_count:]
    column_count = len(body[0].cells) - label_count
    table = _drop_zero_imaginary(
        np.array([_parse_row(row, label_count, column_count) for row in body])
    )
    if header is None and table_labels.is_numeric_header(table, body[0].line_number):
        table, body = table[1:], body[1:]
    if header is not None and len(header) != column_count:
        header = None
    if header and (matrix := table_labels.pivot_long_format(table, header)) is not None:
        return matrix
    columns = table_labels.find_data_columns(table, header)
    table = table[:, columns]
    if header:
        table = table_labels.join_parts(table, header[columns])
    row_labels = [" ".join(row.cells[:label_count]) for row in body]
    return table_labels.join_parts(table.T, row_labels).T


def _find_body_start(rows: list[_Row], width: int) -> int:
    """Returns the index of the first row after the titles and headers."""
    start = 0
    # A row of parts may be the second row of a header, below numeric user indices.
    for index, row in enumerate(rows[:_MAX_HEADER_ROWS]):
        if table_labels.mentions_parts(row.cells):
            start = index + 1
    while start < len(rows) and _is_heading(rows[start].cells, width):
        start += 1
    if start == len(rows):
        raise InputError(
            f"there is no row of numbers in it: the last starts {rows[-1].cells[0]!r:.40}"
        )
    return start


def _is_heading(cells: list[str], width: int) -> bool:
    """Tests whether a row above the numbers is a title or a header, and not data with a typo."""
    numbers = [_parse_number(cell) for cell in cells]
    if None not in numbers:
        # R and pandas omit the cell above the index in a table that is separated by spaces.
        return len(cells) == width - 1 > 1 and table_labels.is_counting(np.array(numbers))
    # In a header, a lone i or j is a name and not the imaginary unit.
    is_text = [_parse_number(cell) is None or cell.lower() in ("i", "j") for cell in cells]
    if not is_text[0]:
        return False
    if len(cells) != width or all(is_text):
        return True
    column_numbers = numbers[is_text.index(False) :]
    return (
        len(column_numbers) > 1
        and None not in column_numbers
        and table_labels.is_counting(np.array(column_numbers))
    )


def _select_header(headings: list[_Row], width: int) -> list[str] | None:
    """Returns a label per column: from a heading that names parts, or else the last that fits."""
    for line_number, cells in headings:
        if table_labels.mentions_parts(cells):
            if len(cells) not in (width, width - 1):
                raise InputError(
                    f"line {line_number} has {len(cells)} labels, and the rows have {width} cells"
                )
            return [""] * (width - len(cells)) + cells
    return next((cells for _, cells in reversed(headings) if len(cells) == width), None)


def _count_label_columns(body: list[_Row]) -> int:
    """Counts the leading columns of row labels: text, or an index followed by names of parts."""
    label_count = 0
    for count in (1, 2):
        labels = [row.cells[count - 1] if len(row.cells) > count else "0" for row in body]
        is_text = all(_parse_number(label) is None for label in labels)
        if (is_text and label_count == count - 1) or table_labels.has_part_labels(labels):
            label_count = count
    return label_count


def _parse_row(row: _Row, label_count: int, column_count: int) -> list[complex]:
    values = []
    for column, cell in enumerate(row.cells[label_count:], label_count + 1):
        value = _parse_number(cell)
        if value is None:
            raise InputError(
                f"line {row.line_number} has {cell!r:.40} in column {column}, which is not a number"
            )
        values.append(value)
    if len(values) != column_count:
        raise InputError(
            f"line {row.line_number} has {len(values)} numbers, and the first row has "
            f"{column_count}"
        )
    return values


def _parse_number(cell: str) -> complex | None:
    # Accounting formats write a negative as (2.5), which Python reads as positive.
    if re.fullmatch(r"\([^ij]*\)", cell):
        return None
    try:
        return complex(re.sub(r"\*?[ij](?=\)?$)", "j", cell.lower().replace("+-", "-")))
    except ValueError:
        return None


def _drop_zero_imaginary(table: np.ndarray) -> np.ndarray:
    return table if table.imag.any() else table.real.copy()
