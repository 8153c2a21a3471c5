"""Interpretation of a text table's labels: indices, real and imaginary parts, and long format."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from cfdetect.errors import InputError

_INDEX_WORDS = re.compile(
    "n|t|k|l|i|idx|index|id|no|nr|num|number|row|col|column|symbol|sym|sample|chip|user|ue|device"
    "|ap|slot|frame|pilot|subcarrier|time|timestamp|unnamed"
)
_INDEX_SUFFIXES = ("id", "idx", "index")
_COORDINATE_WORDS = frozenset({"x", "y", "z", "east", "north", "easting", "northing", "lat", "lon"})
# Spellings of the real part and of the imaginary part.
_PART_WORDS = (
    ({"re", "real"}, {"im", "imag", "imaginary"}),
    ({"i", "inphase"}, {"q", "quadrature"}),
    ({"r"}, {"i"}),
)
_MARKERS = frozenset().union(*itertools.chain(*_PART_WORDS))
_POLAR_WORDS = ({"abs", "mag", "magnitude", "amp", "amplitude"}, {"phase", "angle", "arg"})
# From this length, a sequence is not evenly spaced or sorted by coincidence.
_MIN_CERTAIN_LENGTH = 8
_MIN_COUNTING_LENGTH = 3
# Tables this narrow may be coordinates, which can be evenly spaced.
_MAX_COORDINATE_COUNT = 2
_MIN_UNIX_TIME = 1e9
_SPACING_TOLERANCE = 1e-3


def split_words(label: str) -> list[str]:
    """Splits a label such as `u0_re`, `Re(u0)` or `realU0` into lower-case words and numbers."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", label)]


def is_counting(values: np.ndarray) -> bool:
    """Tests whether `values` are 0, 1, 2, ... or 1, 2, 3, ..."""
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def is_numeric_header(table: np.ndarray, line_number: int) -> bool:
    """Tests whether the first row of `table`, on line `line_number`, numbers the columns.

    Raises:
        InputError: If it could be a header or data.
    """
    header, body = table[0], table[1:]
    if len(body) == 0 or len(header) < _MIN_COUNTING_LENGTH - 1:
        return False
    is_wide = len(header) > _MIN_COUNTING_LENGTH
    if is_wide and is_counting(header[1:]) and not abs(header[0]) > 0 and is_counting(body[:, 0]):
        return True  # The first cell is the corner above an index column.
    if len(header) < _MIN_COUNTING_LENGTH:
        # pandas writes 0,1 above two columns, and (0, 1) is also a position or a row of labels.
        is_complex = bool(body.imag.any())
        if header.tolist() == [0, 1] and not is_complex and (body.real % 1).any():
            raise InputError(_describe_ambiguity(f"line {line_number}", header))
        return header.tolist() == [0, 1] and is_complex
    return _is_index(header, body.T, f"line {line_number}")


def find_data_columns(table: np.ndarray, header: Sequence[str] | None) -> slice:
    """Returns the columns of `table` between any leading and trailing indices or time stamps.

    Raises:
        InputError: If a column could be an index or data, or is an index that is out of order.
    """
    start, stop = _count_leading_indices(table, header), table.shape[1]
    if stop - start > _MAX_COORDINATE_COUNT and len(table) >= _MIN_COUNTING_LENGTH:
        has_index_label = (
            header and len(split_words(header[-1])) == 1 and _has_index_word(header[-1])
        )
        is_certain = has_index_label or len(table) >= _MIN_CERTAIN_LENGTH
        stop -= bool(
            is_certain and is_counting(table[:, -1]) and not _is_evenly_spaced(table[:, -2])
        )
    return slice(start, stop)


def join_parts(table: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Joins the columns of `table` that `labels` mark as real and imaginary parts.

    Returns:
        One complex column per pair, or `table` itself if the labels mark no parts.

    Raises:
        InputError: If a part has no counterpart, or the columns are magnitudes and phases.
    """
    if _find_parts(labels, *_POLAR_WORDS):
        raise InputError(
            f"the labels {labels[0]!r:.40} to {labels[-1]!r:.40} are magnitudes and phases: save "
            "complex numbers, or real and imaginary parts"
        )
    for words in _PART_WORDS:
        if not (parts := _find_parts(labels, *words)):
            continue
        real, imaginary = parts
        pairs = []
        for key in {**real, **imaginary}:
            for pair in itertools.zip_longest(real.get(key, ()), imaginary.get(key, ())):
                if None in pair:
                    label = labels[pair[pair[0] is None]]
                    raise InputError(f"{label!r:.40} has no matching real or imaginary part")
                pairs.append(pair)
        real_indices, imaginary_indices = np.transpose(sorted(pairs))
        return table[:, real_indices] + 1j * table[:, imaginary_indices]
    if mentions_parts(labels):
        label = next((x for x in labels if not _MARKERS.intersection(split_words(x))), labels[0])
        raise InputError(
            f"{label!r:.40} is not labelled as a real or imaginary part, unlike most of the table: "
            "delete or rename it"
        )
    return table


def has_part_labels(labels: Sequence[str]) -> bool:
    """Tests whether all `labels` mark real or imaginary parts, and both occur."""
    return any(_find_parts(labels, *words) for words in _PART_WORDS)


def mentions_parts(labels: Sequence[str]) -> bool:
    """Tests whether at least half of `labels` mark real and imaginary parts."""
    words = [set(split_words(label)) for label in labels]
    for real, imaginary in _PART_WORDS:
        counts = [sum(bool(markers & each) for each in words) for markers in (real, imaginary)]
        if min(counts) > 0 and 2 * sum(counts) >= len(labels) > 1:
            return True
    return False


def pivot_long_format(table: np.ndarray, header: Sequence[str]) -> np.ndarray | None:
    """Converts rows of (index, index, value) or (index, index, real, imaginary) to a matrix.

    Returns:
        The matrix `[first index, second index]`, or None if the table is not in long format.
        A list that omits or repeats pairs of indices, such as detections, is returned unchanged.
    """
    if len(header) not in (3, 4) or not all(map(_has_index_word, header[:2])):
        return None
    values = join_parts(table[:, 2:], header[2:])
    (row_keys, rows), (column_keys, columns) = (
        np.unique(key.real, return_inverse=True) for key in table.T[:2]
    )
    if values.shape[1] != 1 or len(table) in (len(row_keys), len(column_keys)):
        return None
    cell_indices = rows * len(column_keys) + columns
    if not len(row_keys) * len(column_keys) == len(np.unique(cell_indices)) == len(table):
        return table
    return values[np.argsort(cell_indices)].reshape(len(row_keys), len(column_keys))


def _count_leading_indices(table: np.ndarray, header: Sequence[str] | None) -> int:
    for index in range(table.shape[1] - 1):
        column, remainder = table[:, index], table[:, index + 1 :]
        name = f"column {index + 1}"
        if header is None or header[index].isdigit():
            is_coordinate = table.shape[1] - index <= _MAX_COORDINATE_COUNT
            is_index = not (is_coordinate and np.isrealobj(table)) and _is_index(
                column, remainder, name
            )
        else:
            is_index = _is_labelled_index(column, remainder, header[index:], name)
        if not is_index:
            return index
    return table.shape[1] - 1


def _find_parts(
    labels: Sequence[str], first_words: set[str], second_words: set[str]
) -> tuple[dict[tuple[str, ...], list[int]], ...]:
    """Returns the indices of each part by the rest of the label, or () unless all are parts."""
    parts: tuple[dict[tuple[str, ...], list[int]], ...] = ({}, {})
    for index, label in enumerate(labels):
        words = split_words(label)
        markers = [word for word in words if word in first_words or word in second_words]
        if len(markers) != 1:
            return ()
        key = tuple(word for word in words if word != markers[0])
        parts[markers[0] in second_words].setdefault(key, []).append(index)
    return parts if all(parts) else ()


def _has_index_word(label: str) -> bool:
    words = split_words(label)
    return not words or bool(_INDEX_WORDS.fullmatch(words[0])) or words[-1] in _INDEX_SUFFIXES


def _is_labelled_index(
    column: np.ndarray, remainder: np.ndarray, labels: Sequence[str], name: str
) -> bool:
    words, *other_words = map(split_words, labels)
    if _COORDINATE_WORDS.intersection(words) and len(labels) <= _MAX_COORDINATE_COUNT + 1:
        return False
    is_series = len(words) > 1 and words[-1] not in _INDEX_SUFFIXES
    if (is_series and words[:1] in [x[:1] for x in other_words]) or has_part_labels(labels):
        # The label belongs to a series such as u0, u1, so only a long count overrules it.
        return len(column) >= _MIN_CERTAIN_LENGTH and is_counting(column)
    if _has_index_word(labels[0]) and not column.imag.any():
        if (np.diff(column.real) > 0).all():
            return True
        if not (column.real % 1).any() and len(np.unique(column)) == len(column):
            raise InputError(
                f"{name} ({labels[0]!r:.40}) is an index that is out of order: sort the rows by "
                "it, or delete it to keep their order"
            )
    return _is_index(column, remainder, name)


def _is_index(values: np.ndarray, remainder: np.ndarray, name: str) -> bool:
    """Tests by value alone whether `values [n]` index the data `remainder [n, ...]`."""
    if len(values) < _MIN_COUNTING_LENGTH or values.imag.any() or not np.isfinite(values).all():
        return False
    values = values.real
    if values[0] < 0 or not (np.diff(values) > 0).all():
        return False
    if all(map(_is_evenly_spaced, remainder.T)) and remainder.shape[1] > 1:
        return False  # A grid or a ramp, in which this sequence is like every other.
    is_long = len(values) >= _MIN_CERTAIN_LENGTH
    if is_counting(values):
        return True
    # Unlike these values, pilots are complex or of constant modulus.
    is_unlike_data = remainder.imag.any() or np.ptp(np.abs(remainder)) == 0
    if is_long and (is_unlike_data or _is_evenly_spaced(values) or values[0] >= _MIN_UNIX_TIME):
        return True
    if len(values) > _MIN_COUNTING_LENGTH and _is_evenly_spaced(values):
        raise InputError(_describe_ambiguity(name, values))
    return False


def _is_evenly_spaced(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    return bool(steps[0] != 0 and np.allclose(steps, steps[0], rtol=_SPACING_TOLERANCE, atol=0))


def _describe_ambiguity(name: str, values: np.ndarray) -> str:
    return (
        f"{name} ({values[0].real:g}, {values[1].real:g}{', ...' * (len(values) > 2)}) could be an "
        "index or data: delete it if it is an index, and otherwise save the table with a header of "
        "names such as x,y or u0,u1,..."
    )
