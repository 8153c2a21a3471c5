"""Opening recordings in any supported format, and checking that they belong together."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from cfdetect.atomic import PathLike
from cfdetect.errors import Arguments, InputError
from cfdetect.files.formats import Variable, open_variables
from cfdetect.files.variables import format_variables, get_variable, split_source
from cfdetect.recordings.recording import Recording
from cfdetect.validation import validate_float

SIGMF_SUFFIXES = (
    ".sigmf-meta",
    ".sigmf-data",
    ".sigmf-collection",
    ".sigmf",
    ".sigmf.gz",
    ".sigmf.xz",
    ".sigmf.zip",
)
CONTAINER_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".csv")
_MAX_ANTENNA_COUNT = 256
# Drivers report the rate that they achieved, which differs from the nominal one by rounding.
_SAMPLE_RATE_TOLERANCE = 1e-6

type RecordingSource = PathLike | np.ndarray | Recording


def is_sigmf_path(path: PathLike) -> bool:
    """Tests whether `path` has one of the SigMF file extensions."""
    return str(path).lower().endswith(SIGMF_SUFFIXES)


def open_streams(
    sources: Sequence[RecordingSource],
    stack: ExitStack,
    sample_format: str | None = None,
    sample_rate_hz: float | None = None,
    antennas: int | None = None,
    variable: str | None = None,
) -> list[Recording]:
    """Opens one recording per radio. The arguments are those of `open_recordings`.

    Raises:
        InputError: A file is unreadable or repeated, or sample rates or antenna counts differ.
    """
    recordings: list[Recording] = []
    for index, source in enumerate(sources):
        if isinstance(source, Recording):
            recordings.append(source)
        elif isinstance(source, np.ndarray):
            recordings.append(Recording.from_array(f"array {index}", source))
        else:
            recordings += _open_file(source, stack, sample_format, antennas, variable)
    if not recordings:
        raise InputError("there are no recordings")
    names = [recording.name for recording in recordings]
    if repeated_names := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated_names[0]} is given twice: name one file per radio")
    first = recordings[0]
    for recording in recordings:
        if recording.antenna_count != (antennas or first.antenna_count):
            raise InputError(
                f"{recording.name} has {recording.antenna_count} channels, but every radio must "
                f"have {antennas or first.antenna_count}"
            )
    rate = _resolve_sample_rate(recordings, sample_rate_hz)
    return [dataclasses.replace(recording, sample_rate_hz=rate) for recording in recordings]


def _resolve_sample_rate(recordings: list[Recording], stated_rate: float | None) -> float | None:
    rates = [(each.name, each.sample_rate_hz) for each in recordings if each.sample_rate_hz]
    if stated_rate is not None:
        rates.append(("the stated rate", validate_float("sample_rate_hz", stated_rate, 1e-3, 1e12)))
    for name, rate in rates:
        if not math.isclose(rate, rates[0][1], rel_tol=_SAMPLE_RATE_TOLERANCE):
            raise InputError(
                f"the sample rates differ: {rates[0][0]} has {rates[0][1]:,.10g} Hz, and {name} "
                f"has {rate:,.10g} Hz"
            )
    return rates[0][1] if rates else None


def _open_file(
    source: PathLike,
    stack: ExitStack,
    sample_format: str | None,
    antennas: int | None,
    variable_name: str | None,
) -> list[Recording]:
    path, name = split_source(source)
    if not path.is_file():
        raise InputError(f"{path} is {'not a file' if path.exists() else 'missing: no such file'}")
    if is_sigmf_path(path):
        from cfdetect.recordings.sigmf_reader import open_sigmf

        return open_sigmf(path, stack)
    is_container = path.suffix.lower() in CONTAINER_SUFFIXES
    if sample_format is not None and not is_container:
        from cfdetect.recordings.sigmf_reader import open_raw

        return [open_raw(path, sample_format, antennas or 1)]
    try:
        variables = open_variables(path, stack)
    except InputError as error:
        if is_container:
            raise
        remedy = t"for raw IQ samples, add {Arguments(sample_format='fc32')} or another format"
        raise InputError(t"{error}", remedy=remedy) from None
    name = name or variable_name or _find_stream_name(path, variables)
    return [_wrap_variable(get_variable(variables, name, path))]


def _find_stream_name(path: Path, variables: dict[str, Variable]) -> str:
    """Returns the name of the only variable that has more samples than a pilot matrix has."""
    lengths = {name: max(each.shape, default=0) for name, each in variables.items()}
    names = [
        name
        for name, each in variables.items()
        if (each.is_complex or each.shape[-1:] == (2,))
        and 2 * lengths[name] > max(lengths.values())
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {format_variables(variables)}",
            remedy=f"name the complex samples as {path}:VARIABLE",
        )
    return names[0]


def _wrap_variable(variable: Variable) -> Recording:
    """The longest axis is time, and any other is the antenna or (real, imaginary)."""
    has_parts = not variable.is_complex
    shape = variable.shape[:-1] if has_parts else variable.shape
    is_valid = not has_parts or (variable.shape[-1:] == (2,) and variable.dtype.kind in "if")
    sample_count = max(shape, default=1)
    antenna_count = math.prod(shape) // sample_count
    if not is_valid or not shape or sum(length > 1 for length in shape) > 2:
        raise InputError(
            f"{variable} in {variable.path} is not a continuous recording, which is a complex "
            "array with a sample axis and at most an antenna axis"
        )
    if antenna_count > _MAX_ANTENNA_COUNT:
        raise InputError(f"{variable} in {variable.path} has over {_MAX_ANTENNA_COUNT} antennas")
    sample_axis = shape.index(sample_count)

    def fetch(rows: slice) -> np.ndarray:
        values = variable.read(sample_axis, rows)
        if has_parts:
            values = values[..., 0] + np.complex64(1j) * values[..., 1]
        return np.moveaxis(values, sample_axis, 0)

    name = str(variable.path)
    if variable.name != variable.path.stem:
        name += f":{variable.name}"
    return Recording(name, sample_count, antenna_count, fetch, paths=(variable.path,))
