"""The types and limits that all file formats share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn, Protocol, Self

import numpy as np

from cfdetect.errors import InputError

# The maximum number of values in one read, and so the size limit of arrays that cannot be streamed.
MAX_VALUES = 2**28

_COMPLEX_FIELD_NAMES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))
_MAX_DETAIL_LENGTH = 120

type Index = tuple[slice, ...]
type Arrays = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """A named array in an open file. Its values are read on demand.

    Attributes:
        path: The file.
        name: The name that selects it, such as `Y`, `capture.rx` or `run1/rx`.
        shape: The axis lengths, in the order that the program which saved it displays.
        dtype: The element type. A compound (real, imaginary) type is read as complex.
        fetch: Returns the stored values for one slice per axis.
        matlab: Whether trailing axes of length 1 may have been dropped, as MATLAB does.
        is_streamable: If False, the first read loads and caches the whole array.
        content: What a non-numeric variable holds, for messages: `a MATLAB table object`.
        storage_id: Equal for variables that are links to the same stored array.
        list_elements: For a cell or struct array, returns its elements in column-major order.
    """

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Index], np.ndarray]
    matlab: bool = False
    is_streamable: bool = True
    content: str = "text or records"
    storage_id: Hashable = dataclasses.field(default_factory=object)
    list_elements: Callable[[], Sequence[Variable]] | None = None

    @classmethod
    def from_array(cls, path: Path, name: str, array: np.ndarray, matlab: bool = False) -> Self:
        """Wraps an array that is already in memory."""
        return cls(path, name, array.shape, array.dtype, array.__getitem__, matlab)

    @classmethod
    def from_description(cls, path: Path, name: str, content: str) -> Self:
        """Creates a placeholder for `content` that is never decoded, such as a MATLAB object."""

        def fetch(index: Index) -> NoReturn:
            raise InputError(f"{content} in {path} cannot be read as an array")

        return cls(path, name, (), np.dtype(object), fetch, content=content)

    def __str__(self) -> str:
        if self.dtype.hasobject and not self.shape:
            return f"{self.name} ({self.content})"
        return f"{self.name} ({'×'.join(map(str, self.shape)) or 'scalar'})"

    @property
    def is_complex(self) -> bool:
        field_names = tuple(name.lower() for name in self.dtype.names or ())
        return self.dtype.kind == "c" or field_names in _COMPLEX_FIELD_NAMES

    @property
    def is_numeric(self) -> bool:
        return self.is_complex or self.dtype.kind in "biuf"

    def read(self, axis: int | None = None, rows: slice = slice(None)) -> np.ndarray:
        """Reads the whole array, or the contiguous range `rows` along `axis`.

        Raises:
            InputError: The file is damaged, or the read exceeds `MAX_VALUES`.
        """
        index = tuple(rows if n == axis else slice(None) for n in range(len(self.shape)))
        if not self.is_streamable:
            return self._cached_values[index]
        return self._read_block(index, "read it in batches")

    def text(self) -> str:
        """Reads the variable as a string. Numeric values are interpreted as character codes."""
        values = self.read().ravel()
        with translate_read_errors(self.path):
            return "".join(map(chr, values) if self.is_numeric else values.astype(str))

    @functools.cached_property
    def _cached_values(self) -> np.ndarray:
        index = (slice(None),) * len(self.shape)
        return self._read_block(index, "this format cannot be streamed, so save it with -v7.3")

    def _read_block(self, index: Index, remedy: str) -> np.ndarray:
        value_count = math.prod(get_block_shape(self.shape, index))
        validate_value_count(f"{self} in {self.path}", value_count, remedy)
        with translate_read_errors(self.path):
            return combine_complex_fields(np.asarray(self.fetch(index)))


@dataclasses.dataclass(frozen=True)
class FileContents:
    """The arrays to write to one file.

    Attributes:
        first_batch: The first slots of each per-slot array, with the slot axis first.
        remaining_batches: The other slots. It can be iterated once.
        num_slots: The number of slots in all batches together.
        fixed_arrays: Arrays and strings that have no slot axis.
    """

    first_batch: Arrays
    remaining_batches: Iterable[Arrays]
    num_slots: int
    fixed_arrays: Arrays

    @property
    def per_slot_byte_count(self) -> int:
        """The total size of the per-slot arrays."""
        return self.num_slots * sum(array[0].nbytes for array in self.first_batch.values())

    def iterate_batches(self) -> Iterator[Arrays]:
        """Yields all batches, in order."""
        return itertools.chain([self.first_batch], self.remaining_batches)


class FormatReader(Protocol):
    """The interface of a format module."""

    def matches_file(self, path: Path, header: bytes) -> bool:
        """Tests whether the file, which starts with `header`, has this format."""

    def iterate_variables(self, path: Path, stack: ExitStack) -> Iterator[Variable]:
        """Yields the file's variables, which are readable until `stack` closes."""


class FormatWriter(Protocol):
    """The interface of a format module that stores several named arrays in one file."""

    def write_file(self, path: Path, contents: FileContents) -> None:
        """Writes `contents` to `path`, whose directory may be used for temporary files."""


def get_block_shape(shape: tuple[int, ...], index: Index) -> tuple[int, ...]:
    """Returns the shape of `array[index]` for an array of `shape`."""
    return tuple(len(range(length)[part]) for length, part in zip(shape, index, strict=True))


def combine_complex_fields(values: np.ndarray) -> np.ndarray:
    """Converts a compound (real, imaginary) array to complex. Other arrays are unchanged."""
    if not values.dtype.names:
        return values
    real, imaginary = values.dtype.names
    return values[real] + np.complex64(1j) * values[imaginary]


def validate_value_count(subject: str, value_count: int, remedy: str) -> None:
    """Raises `InputError` if `value_count` exceeds `MAX_VALUES`."""
    if value_count > MAX_VALUES:
        raise InputError(
            f"{subject} has {value_count:,} values, and the limit is {MAX_VALUES:,}: {remedy}"
        )


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Converts the exceptions that decoding a damaged file raises to a one-line `InputError`."""
    try:
        yield
    except InputError, PermissionError, MemoryError:
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:_MAX_DETAIL_LENGTH] or type(error).__name__
        raise InputError(f"{path} is truncated or damaged ({detail})") from None
