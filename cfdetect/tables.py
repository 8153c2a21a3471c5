"""Writing tables that open safely in a spreadsheet."""

import csv
import re
from collections.abc import Iterable

from cfdetect.atomic import PathLike, atomic_path

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")


def write_csv(path: PathLike, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Writes a UTF-8 CSV file atomically.

    Text that a spreadsheet would evaluate as a formula gets a leading quote.

    Args:
        path: The output file.
        header: The column names.
        rows: The cells of each row. Rows are written as they are produced.

    Raises:
        InputError: `path` is a directory.
    """
    with (
        atomic_path(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
