"""Writing slots batch by batch. Arrays have the same axes in every format."""

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import InputError
from cfdetect.files.formats import hdf5, mat5, npy, npz
from cfdetect.files.formats import mat73 as mat73_format
from cfdetect.files.formats.base import Arrays, FileContents, FormatWriter
from cfdetect.files.layout import AXES
from cfdetect.slots import Slots

FORMAT_VERSION = 1
FORMAT_KEY = "cfdetect_format"
AXES_KEY = "cfdetect_axes"

SLOT_SUFFIXES = (".npz", ".npy", ".mat", ".h5", ".hdf5")

# Version 5 MAT-files are built in memory, so larger ones are written as version 7.3.
MAX_MAT5_BYTES = 2**29

_WRITERS: dict[str, FormatWriter] = {".npz": npz, ".mat": mat5, ".h5": hdf5, ".hdf5": hdf5}


def save_slots(path: PathLike, slots: Slots, mat73: bool = False) -> None:
    """Writes slots with their labels and side information. The write is atomic.

    Args:
        path: The output file. Its extension selects the format: `.npz`, `.npy`, `.mat`, `.h5` or
            `.hdf5`. A `.npy` file holds only `y`, and the other arrays go to `NAME.side.npz`,
            which is read together with it.
        slots: The slots. Each array is stored with the axes that `Slots` documents.
        mat73: Write a `.mat` file as version 7.3 even if it is small enough for version 5.

    Raises:
        InputError: The extension is unsupported, `slots` is empty, or the disk has too little
            free space.
    """
    write_slots(path, [slots], len(slots), mat73)


def write_slots(
    path: PathLike, batches: Iterable[Slots], num_slots: int, mat73: bool = False, **metadata: str
) -> None:
    """As `save_slots`, for `num_slots` slots in `batches`. `metadata` is stored as strings."""
    check_suffix(path, SLOT_SUFFIXES)
    if num_slots == 0:
        raise InputError("there are no slots to write")
    batches = iter(batches)
    first = next(batches)
    names = [name for name in AXES if getattr(first, name) is not None]
    per_slot_names = [name for name in names if "slot" in AXES[name]]
    fixed_arrays = {name: getattr(first, name) for name in names if name not in per_slot_names}
    fixed_arrays[AXES_KEY] = " ".join(f"{name}={','.join(AXES[name])}" for name in names)
    array_batches = (
        {name: getattr(batch, name) for name in per_slot_names}
        for batch in itertools.chain([first], batches)
    )
    write_arrays(expand_path(path), array_batches, num_slots, fixed_arrays | metadata, mat73)


def check_suffix(path: PathLike, suffixes: tuple[str, ...]) -> str:
    """Returns the lower-case extension of `path`. Raises `InputError` if not in `suffixes`."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in one of {' '.join(suffixes)}")
    return suffix


def get_sidecar_path(path: Path) -> Path:
    """Returns the file that holds the pilots and side information of the `.npy` file `path`."""
    return expand_path(path).with_suffix(".side.npz")


def write_arrays(
    path: Path,
    batches: Iterator[Arrays],
    num_slots: int,
    fixed_arrays: Mapping[str, ArrayLike],
    mat73: bool = False,
) -> None:
    """Writes `batches` of per-slot arrays and `fixed_arrays` in the format of the extension."""
    suffix = path.suffix.lower()
    if mat73 and suffix != ".mat":
        raise InputError(f"version 7.3 is for .mat files, and {path} is not one")
    arrays = {name: np.asarray(value) for name, value in fixed_arrays.items()}
    arrays[FORMAT_KEY] = np.asarray(float(FORMAT_VERSION))
    contents = FileContents(next(batches), batches, num_slots, arrays)
    byte_count = contents.per_slot_byte_count
    with atomic_path(path) as temporary_path:
        free_byte_count = shutil.disk_usage(temporary_path.parent).free
        if byte_count > free_byte_count:
            raise InputError(
                f"{path} needs {byte_count / 1e9:,.1f} GB, and the disk has "
                f"{free_byte_count / 1e9:,.1f} GB free"
            )
        if suffix == ".npy":
            npy_paths = npy.write_per_slot_arrays(temporary_path.parent, contents)
            npy_paths.pop("y").replace(temporary_path)
            with atomic_path(get_sidecar_path(path)) as temporary_sidecar_path:
                npz.write_archive(temporary_sidecar_path, npy_paths, arrays)
        elif suffix == ".mat" and (mat73 or byte_count > MAX_MAT5_BYTES):
            mat73_format.write_file(temporary_path, contents)
        else:
            _WRITERS[suffix].write_file(temporary_path, contents)
