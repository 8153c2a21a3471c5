"""NumPy's `.npz` format: a ZIP archive of `.npy` files."""

import functools
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from cfdetect.files.formats import npy
from cfdetect.files.formats.base import Arrays, FileContents, Index, Variable, validate_value_count


def matches_file(path: Path, header: bytes) -> bool:
    """Tests for a ZIP archive other than an Excel workbook."""
    return header.startswith(b"PK") and path.suffix.lower() != ".xlsx"


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the archive's arrays."""
    archive = stack.enter_context(zipfile.ZipFile(path))
    for member in archive.namelist():
        if member.endswith(".npy"):
            file = stack.enter_context(archive.open(member))
            yield _open_member(path, member.removesuffix(".npy"), file)


def write_file(path: Path, contents: FileContents) -> None:
    """Writes an archive, by way of temporary files because ZIP members cannot be interleaved."""
    write_archive(path, npy.write_per_slot_arrays(path.parent, contents), contents.fixed_arrays)


def write_archive(path: Path, npy_paths: Mapping[str, Path], arrays: Arrays) -> None:
    """Moves the files `npy_paths` into a new archive, and adds the in-memory `arrays`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, npy_path in npy_paths.items():
            archive.write(npy_path, f"{name}.npy")
            npy_path.unlink()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)


def _open_member(path: Path, name: str, file: IO[bytes]) -> Variable:
    """Streams along the outermost axis on disk. Other reads load and cache the whole array."""
    shape, is_fortran_order, dtype = npy.read_header(file)
    data_offset = file.tell()
    axis_step = -1 if is_fortran_order else 1
    row_count, *row_shape = shape[::axis_step] or (1,)

    def read_rows(rows: range) -> np.ndarray:
        row_bytes = math.prod(row_shape) * dtype.itemsize
        file.seek(data_offset + rows.start * row_bytes)
        values = np.frombuffer(file.read(len(rows) * row_bytes), dtype)
        values = values.reshape(len(rows), *row_shape)
        return values.T if is_fortran_order else values

    @functools.cache
    def read_array() -> np.ndarray:
        remedy = "put the slot axis first, or use HDF5"
        validate_value_count(f"{name} in {path}", math.prod(shape), remedy)
        return read_rows(range(row_count)).reshape(shape)

    def fetch(index: Index) -> np.ndarray:
        if not index or index[::axis_step][0] == slice(None):
            return read_array()[index]
        return read_rows(range(row_count)[index[::axis_step][0]])

    return Variable(path, name, shape, dtype, fetch, content=npy.describe_dtype(dtype))
