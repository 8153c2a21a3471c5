"""SigMF recordings, collections and archives, and raw IQ files, read with the `sigmf` library."""

import dataclasses
import json
import re
import shutil
import tarfile
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import sigmf
from sigmf.hashing import calculate_sha512
from sigmf.sigmffile import get_dataset_filename_from_metadata, get_sigmf_filenames

from cfdetect.errors import Arguments, InputError
from cfdetect.files.formats.base import translate_read_errors
from cfdetect.recordings.recording import Recording
from cfdetect.validation import validate_float, validate_integer

# The names that UHD, GNU Radio and SoapySDR use, and their SigMF data types.
_FORMAT_ALIASES = {
    "fc64": "cf64",
    "fc32": "cf32",
    "complex64": "cf32",
    "complex128": "cf64",
    "sc16": "ci16",
    "cs16": "ci16",
    "sc8": "ci8",
    "cs8": "ci8",
}
_DATATYPE_PATTERN = re.compile(r"[cr](f64|f32|[iu](32|16|8))(_le|_be)?")
_MAX_CHANNEL_COUNT = 256
# Timestamps are commonly rounded to a microsecond, and the two clocks differ in rate.
_TIMESTAMP_TOLERANCE_S, _TIMESTAMP_RELATIVE_TOLERANCE = 2e-6, 1e-4


@dataclasses.dataclass(frozen=True)
class _ByteRange:
    path: Path
    offset: int
    size: int


def open_sigmf(path: Path, stack: ExitStack) -> list[Recording]:
    """Opens a SigMF recording (by either of its files), a collection or an archive.

    Args:
        path: The file.
        stack: Keeps the temporary copy of a compressed archive until it closes.

    Returns:
        One recording per radio. Those of an archive are sorted by name.

    Raises:
        InputError: A file is missing, truncated or damaged, or its samples are not continuous.
    """
    with translate_read_errors(path):
        if path.suffix == sigmf.SIGMF_COLLECTION_EXT:
            collection = sigmf.SigMFCollection(
                metadata=json.loads(path.read_bytes()), skip_checksums=True
            )
            return [
                dataclasses.replace(recording, paths=(path, *recording.paths))
                for name in collection.get_stream_names()
                for recording in [_open_pair(path.parent / name)]
            ]
        if path.suffix in (sigmf.SIGMF_METADATA_EXT, sigmf.SIGMF_DATASET_EXT):
            return [_open_pair(path)]
        return list(_iterate_archive(path, stack))


def open_raw(path: Path, sample_format: str, antenna_count: int) -> Recording:
    """Opens a file of interleaved samples that has no header.

    Args:
        path: The file.
        sample_format: A SigMF data type such as `ci16_le`, or a name such as `fc32` or `sc16`.
        antenna_count: The number of interleaved channels.

    Raises:
        InputError: The format is unknown, or the file ends within a sample.
    """
    datatype = _FORMAT_ALIASES.get(sample_format.lower(), sample_format.lower())
    if not _DATATYPE_PATTERN.fullmatch(datatype):
        raise InputError(
            t"unknown {Arguments(sample_format=sample_format)}",
            remedy="give fc32, fc64, sc16, sc8, cu8 or a SigMF data type such as ci16_be",
        )
    if not datatype.endswith(("8", "_le", "_be")):
        datatype += "_le"
    file = sigmf.SigMFFile(
        global_info={sigmf.DATATYPE_KEY: datatype, sigmf.NUM_CHANNELS_KEY: antenna_count}
    )
    return _build_recording(str(path), file, _ByteRange(path, 0, path.stat().st_size), (path,))


def _open_pair(path: Path) -> Recording:
    names = get_sigmf_filenames(path)
    metadata_path = names["meta_fn"]
    if not metadata_path.is_file():
        raise InputError(f"{metadata_path} is missing: no such file")
    metadata = json.loads(metadata_path.read_bytes())
    with warnings.catch_warnings(action="ignore"):
        data_path = get_dataset_filename_from_metadata(metadata_path, metadata)
    if data_path is None:
        raise InputError(f"{metadata_path} has no samples: {names['data_fn']} is missing")
    data = _ByteRange(data_path, 0, data_path.stat().st_size)
    file = sigmf.SigMFFile(metadata)
    return _build_recording(str(metadata_path), file, data, (metadata_path, data_path))


def _iterate_archive(path: Path, stack: ExitStack) -> Iterator[Recording]:
    """`sigmf.fromarchive` reads only one recording, and decompresses it into memory."""
    open_member: Callable[[str], IO[bytes] | None]
    stored_ranges = {}
    if path.suffix.lower() == ".zip":
        zip_archive = stack.enter_context(zipfile.ZipFile(path))
        names, open_member = zip_archive.namelist(), zip_archive.open
    else:
        is_compressed = path.suffix.lower() != sigmf.SIGMF_ARCHIVE_EXT
        tar = stack.enter_context(tarfile.open(path, "r:*" if is_compressed else "r:"))  # noqa: SIM115
        members = [member for member in tar if member.isfile()]
        names, open_member = [member.name for member in members], tar.extractfile
        if not is_compressed:
            stored_ranges = {
                member.name: _ByteRange(path, member.offset_data, member.size)
                for member in members
                if not member.issparse()
            }
    # macOS adds a resource fork named ._NAME for each file.
    metadata_names = [
        name
        for name in names
        if name.endswith(sigmf.SIGMF_METADATA_EXT) and not Path(name).name.startswith("._")
    ]
    if not metadata_names:
        raise InputError(f"{path} holds no {sigmf.SIGMF_METADATA_EXT} file")
    for name in sorted(metadata_names, key=lambda name: (len(name), name)):
        metadata_stream = open_member(name)
        assert metadata_stream is not None
        file = sigmf.SigMFFile(json.load(metadata_stream))
        data_name = name.removesuffix(sigmf.SIGMF_METADATA_EXT) + sigmf.SIGMF_DATASET_EXT
        if data_name not in names:
            data_name = name.removesuffix(Path(name).name) + file.get_global_field(
                sigmf.DATASET_KEY, Path(data_name).name
            )
        data = stored_ranges.get(data_name) or _copy_to_disk(open_member(data_name), stack)
        yield _build_recording(f"{path}:{Path(name).stem}", file, data, (path,))


def _copy_to_disk(stream: IO[bytes] | None, stack: ExitStack) -> _ByteRange:
    assert stream is not None
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "samples")
    with stream, path.open("wb") as output:
        shutil.copyfileobj(stream, output)
    return _ByteRange(path, 0, path.stat().st_size)


def _build_recording(
    name: str, file: sigmf.SigMFFile, data: _ByteRange, paths: tuple[Path, ...]
) -> Recording:
    datatype = str(file.get_global_field(sigmf.DATATYPE_KEY))
    if not _DATATYPE_PATTERN.fullmatch(datatype):
        raise InputError(f"{name} has an invalid {sigmf.DATATYPE_KEY}: {datatype!r:.40}")
    antenna_count = validate_integer(
        f"the channel count of {name}", file.num_channels, maximum=_MAX_CHANNEL_COUNT
    )
    sample_rate_hz = file.get_global_field(sigmf.SAMPLE_RATE_KEY)
    if sample_rate_hz is not None:
        sample_rate_hz = validate_float(f"the sample rate of {name}", sample_rate_hz, 1e-3, 1e12)
    captures = file.get_captures() or [{}]
    header_size = captures[0].get(sigmf.HEADER_BYTES_KEY, 0)
    size = data.size - header_size - file.get_global_field(sigmf.TRAILING_BYTES_KEY, 0)
    sample_count = _count_samples(name, file, data, size)
    if sample_count:
        with warnings.catch_warnings(action="ignore"):
            file.set_data_file(
                data.path, skip_checksum=True, offset=data.offset + header_size, size_bytes=size
            )
    return Recording(
        name,
        sample_count,
        antenna_count,
        file.__getitem__,
        sample_rate_hz,
        _find_start_time(name, file, sample_rate_hz),
        datatype,
        paths,
        file.offset,
        data.path if data.path in paths and size == data.path.stat().st_size else None,
    )


def _count_samples(name: str, file: sigmf.SigMFFile, data: _ByteRange, size: int) -> int:
    """Returns the number of samples in `size` bytes, and rejects a truncated data file."""
    if not data.size:
        return 0
    sample_size = file.get_sample_size() * file.num_channels
    sample_count, remainder = divmod(size, sample_size)
    if remainder or size < 0:
        raise InputError(
            f"{name} is truncated or has another sample format: its {size:,} bytes of data are not "
            f"a multiple of the {sample_size} bytes per sample"
        )
    expected_count = max(
        (
            segment.get(sigmf.SAMPLE_START_KEY, 0) + segment.get(sigmf.SAMPLE_COUNT_KEY, 0)
            for segment in (*file.get_captures(), *file.get_annotations())
        ),
        default=0,
    )
    if expected_count - file.offset > sample_count:
        raise InputError(
            f"{name} is truncated: it has {sample_count:,} samples, and its metadata describes "
            f"{expected_count - file.offset:,}"
        )
    checksum = file.get_global_field(sigmf.SHA512_KEY)
    if checksum and checksum.lower() != calculate_sha512(
        filename=data.path, offset=data.offset, size=data.size
    ):
        raise InputError(f"{name} is truncated or modified: its data does not match its checksum")
    return int(sample_count)


def _find_start_time(
    name: str, file: sigmf.SigMFFile, sample_rate_hz: float | None
) -> np.datetime64 | None:
    """Returns the time of sample 0, and rejects captures that are not one continuous stream."""
    start_time = None
    index_offsets, center_frequencies = set(), set()
    for capture_index, capture in enumerate(file.get_captures()):
        sample_index = max(capture.get(sigmf.SAMPLE_START_KEY, 0) - file.offset, 0)
        if sigmf.GLOBAL_INDEX_KEY in capture:
            index_offsets.add(capture[sigmf.GLOBAL_INDEX_KEY] - sample_index)
        if sigmf.FREQUENCY_KEY in capture:
            center_frequencies.add(capture[sigmf.FREQUENCY_KEY])
        has_gap = len(index_offsets) > 1 or len(center_frequencies) > 1
        has_gap |= bool(capture_index and capture.get(sigmf.HEADER_BYTES_KEY))
        if sample_rate_hz and sigmf.DATETIME_KEY in capture:
            elapsed_s = sample_index / sample_rate_hz
            # NumPy keeps nanoseconds, which `datetime` discards.
            with warnings.catch_warnings(action="ignore"):
                timestamp = np.datetime64(capture[sigmf.DATETIME_KEY], "ns")
            timestamp -= np.timedelta64(round(elapsed_s * 1e9), "ns")
            start_time = timestamp if start_time is None else start_time
            tolerance_s = _TIMESTAMP_TOLERANCE_S + _TIMESTAMP_RELATIVE_TOLERANCE * elapsed_s
            has_gap |= float(abs(timestamp - start_time) / np.timedelta64(1, "s")) > tolerance_s
        if has_gap:
            raise InputError(
                f"{name} is not one continuous stream: capture {capture_index} has a gap, a header "
                f"or a new frequency at sample {sample_index:,}",
                remedy="split the recording there",
            )
    return start_time
