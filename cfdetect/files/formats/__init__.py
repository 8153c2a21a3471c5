"""File formats. Each module implements `FormatReader`, and most also `FormatWriter`."""

from contextlib import ExitStack
from pathlib import Path

from cfdetect.atomic import expand_path
from cfdetect.errors import InputError
from cfdetect.files.formats import hdf5, mat5, mat73, npy, npz, text
from cfdetect.files.formats.base import FormatReader, Variable, translate_read_errors

__all__ = ["Variable", "open_variables"]

# The first match is used, and a version 7.3 MAT-file is also an HDF5 file.
_READERS: tuple[FormatReader, ...] = (npy, npz, mat73, hdf5, mat5, text)
_HEADER_BYTES = 128
_OCTAVE_SIGNATURES = (b"# Created by Octave", b"# name:", b"Octave-1-")


def open_variables(path: Path, stack: ExitStack) -> dict[str, Variable]:
    """Lists the variables of a file in any supported format. No pickle is ever loaded.

    Args:
        path: The file. A leading `~` is expanded.
        stack: Keeps the file open until it closes.

    Returns:
        The non-empty variables, by name.

    Raises:
        InputError: The file is missing, locked, damaged or in an unsupported format.
    """
    path = expand_path(path)
    if not path.is_file():
        raise InputError(f"{path} is {'not a file' if path.exists() else 'missing: no such file'}")
    with translate_read_errors(path):
        variables = _select_reader(path).iterate_variables(path, stack)
        return {variable.name: variable for variable in variables if 0 not in variable.shape}


def _select_reader(path: Path) -> FormatReader:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(_OCTAVE_SIGNATURES):
        raise InputError(f"{path} is in Octave's own format: write it with `save -v7`")
    for reader in _READERS:
        if reader.matches_file(path, header):
            return reader
    if not header:
        raise InputError(f"{path} is empty")
    raise InputError(f"{path} is not a .npz, .npy, .mat (version 5 to 7.3), HDF5 or .csv file")
