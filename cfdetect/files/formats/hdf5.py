"""HDF5 files, including those from Octave's `save -hdf5`. No other file is ever opened."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from cfdetect.errors import InputError
from cfdetect.files.formats.base import FileContents, Index, Variable

_CHUNK_BYTES = 2**18
# The HDF5 library's own default limit.
_MAX_SOFT_LINK_DEPTH = 16
# HDF5 gives no error code for a file whose superblock is flagged as open, only these messages.
_LOCK_MESSAGES = ("unable to lock file", "already open for write")

type Node = h5py.Group | h5py.Dataset


def matches_file(path: Path, header: bytes) -> bool:
    """Tests for HDF5's signature, which may follow a user block."""
    return bool(h5py.is_hdf5(path))


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the datasets of all groups, under names such as `run1/rx`."""
    file = stack.enter_context(open_file(path))
    for name, node in iterate_members(file):
        yield from iterate_datasets(path, name, node, (file["/"],))


def open_file(path: Path) -> h5py.File:
    """Opens the file for reading.

    Raises:
        InputError: Another program has the file open for writing.
    """
    try:
        return h5py.File(path)
    except OSError as error:
        if any(message in str(error) for message in _LOCK_MESSAGES):
            raise InputError(
                f"{path} is locked by a program that opened it for writing: close it in that "
                "program, or run `h5clear -s` on it if that program has crashed"
            ) from None
        raise


def iterate_members(group: h5py.Group) -> Iterator[tuple[str, Node]]:
    """Yields a group's members by name, without external, dangling and circular soft links."""
    for name in group:
        # h5py returns a name that is not UTF-8 as bytes. MATLAB's internal groups start with `#`.
        if isinstance(name, bytes) or name.startswith("#"):
            continue
        node = _resolve_link(group, name)
        if isinstance(node, h5py.Group | h5py.Dataset):
            yield name, node


def iterate_datasets(
    path: Path, name: str, node: Node, ancestors: tuple[h5py.Group, ...]
) -> Iterator[Variable]:
    """Yields the datasets at or below `node`, which is inside the groups `ancestors`."""
    if isinstance(node, h5py.Group):
        if node not in ancestors:
            for member_name, member in iterate_members(node):
                member_name = f"{name}/{member_name}"
                yield from iterate_datasets(path, member_name, member, (*ancestors, node))
    elif node.shape is None or "MATLAB_empty" in node.attrs:
        return
    elif "OCTAVE_NEW_FORMAT" in ancestors[-1].attrs:
        # Octave stores each variable as a group with the members `type` and `value`.
        if name.endswith("/value"):
            yield open_dataset(path, name.replace("/value", "").replace("/", "."), node, True)
    elif "MATLAB_class" in node.attrs:
        yield open_dataset(path, name.replace("/", "."), node, True)
    else:
        yield open_dataset(path, name, node, False)


def open_dataset(path: Path, name: str, dataset: h5py.Dataset, is_column_major: bool) -> Variable:
    """Wraps a dataset. MATLAB and Octave are column-major, and store the axes in reverse order."""
    # A reference, unlike an open dataset, retains no chunk cache between reads.
    file, reference = dataset.file, dataset.ref

    def fetch(index: Index) -> np.ndarray:
        if is_column_major:
            return np.transpose(read_dataset(file[reference], index[::-1]))
        return read_dataset(file[reference], index)

    shape = dataset.shape[::-1] if is_column_major else dataset.shape
    storage_id = (path, h5py.h5o.get_info(dataset.id).addr)
    return Variable(path, name, shape, dataset.dtype, fetch, is_column_major, storage_id=storage_id)


def read_dataset(dataset: h5py.Dataset, index: Index = ()) -> np.ndarray:
    """Returns `dataset[index]`.

    Raises:
        InputError: The values are stored in other files.
    """
    if dataset.external or dataset.is_virtual:
        raise InputError(
            f"{dataset.file.filename} stores {dataset.name} in other files, which are never opened"
        )
    return np.asarray(dataset[index])


def write_file(path: Path, contents: FileContents) -> None:
    """Writes one dataset per array, in the root group."""

    def encode_array(array: np.ndarray) -> np.ndarray:
        return np.strings.encode(array) if array.dtype.kind == "U" else array

    with h5py.File(path, "w") as file:
        write_datasets(file, contents, encode_array, is_column_major=False)


def write_datasets(
    file: h5py.File,
    contents: FileContents,
    encode_array: Callable[[np.ndarray], np.ndarray],
    is_column_major: bool,
) -> None:
    """Writes `contents` batch by batch. `encode_array` returns an array in its stored form."""
    axis_step = -1 if is_column_major else 1
    for name, array in contents.fixed_arrays.items():
        file[name] = encode_array(array)
    for name, array in contents.first_batch.items():
        slots_per_chunk = min(contents.num_slots, max(1, _CHUNK_BYTES // array[0].nbytes))
        file.create_dataset(
            name,
            shape=(contents.num_slots, *array.shape[1:])[::axis_step],
            dtype=encode_array(array[:1]).dtype,
            chunks=(slots_per_chunk, *array.shape[1:])[::axis_step],
        )
    start = 0
    for batch in contents.iterate_batches():
        for name, array in batch.items():
            file[name][(slice(start, start + len(array)), ...)[::axis_step]] = encode_array(array)
        start += len(array)


def _resolve_link(group: h5py.Group, link_path: str, depth: int = 0) -> Node | None:
    """Follows a path one component at a time, because any of them may be an external link."""
    node = group["/"] if link_path.startswith("/") else group
    for component in link_path.split("/"):
        if component in ("", "."):
            continue
        link = node.get(component, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            node = node[component]
        elif isinstance(link, h5py.SoftLink) and depth < _MAX_SOFT_LINK_DEPTH:
            node = _resolve_link(node, link.path, depth + 1)
        else:
            return None
    return node
