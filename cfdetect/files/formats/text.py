"""Delimited text files, which hold one table."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from cfdetect.files.formats.base import Variable
from cfdetect.files.spreadsheet import read_csv

_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def matches_file(path: Path, header: bytes) -> bool:
    """Tests the file extension, since text has no signature."""
    return path.suffix.lower() in _SUFFIXES


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the table, under the name of the file."""
    yield Variable.from_array(path, path.name, read_csv(path))
