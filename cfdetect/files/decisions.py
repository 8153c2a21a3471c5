"""Writing activity decisions, with the estimates of the detected users, batch by batch."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.files.formats.base import Arrays
from cfdetect.files.writer import AXES_KEY, check_suffix, write_arrays
from cfdetect.tables import write_csv

CHANNEL_SUFFIXES = (".npz", ".mat", ".h5", ".hdf5")
DECISION_SUFFIXES = (".csv", *CHANNEL_SUFFIXES)

_CHANNEL_AXES = ("detection", "ap", "antenna", "column")


def write_decisions(
    path: PathLike,
    batches: Iterable[Arrays],
    num_slots: int,
    first_number: int = 0,
    **metadata: ArrayLike,
) -> None:
    """Writes activity decisions. The write is atomic.

    Args:
        path: The output file. A `.csv` file gets one row per detection. The other formats get
            the arrays and `metadata`.
        batches: Consecutive batches of `scores`, `active` and any other arrays `[slot, user]`
            or `[slot]`, which follow the score in a `.csv` file.
            Of `channel`, with the axes of
            `Detections.channel`, only the detected users are stored, as `[detection, ap, ...]`.
        num_slots: The number of slots in all batches together.
        first_number: The number of the first slot and of the first user in a list of detections.
        **metadata: Numbers or strings, such as the threshold and the detector's name.

    Raises:
        InputError: The extension is unsupported, or the disk has too little free space.
    """
    path, batches = expand_path(path), iter(batches)
    first = next(batches)
    batches = itertools.chain([first], batches)
    names = [name for name in first if name != "channel"]
    index_names = [f"slot_from_{first_number}", f"user_from_{first_number}"]
    axes = " ".join(f"{name}={'slot,user' if first[name].ndim > 1 else 'slot'}" for name in names)
    suffix = check_suffix(path, CHANNEL_SUFFIXES if "channel" in first else DECISION_SUFFIXES)
    if suffix == ".csv":
        extra_names = [name for name in names if name not in ("scores", "active")]
        rows = _iterate_rows(batches, ["scores", *extra_names], first_number)
        write_csv(path, [*index_names, "score", *extra_names], rows)
    elif "channel" in first:
        axes += f" channel={','.join(_CHANNEL_AXES[: first['channel'].ndim - 1])}"
        axes += "".join(f" {name}=detection" for name in index_names)
        fixed_arrays = {AXES_KEY: axes, **metadata}
        _write_with_channels(path, batches, num_slots, fixed_arrays, index_names, first_number)
    else:
        write_arrays(path, batches, num_slots, {AXES_KEY: axes, **metadata})


def _iterate_rows(
    batches: Iterable[Arrays], names: list[str], first_number: int
) -> Iterator[list[int | str]]:
    first_slot = first_number
    for batch in batches:
        for slot, user in np.argwhere(batch["active"]):
            values = [
                f"{array[slot, user]:.6g}" if array.ndim > 1 else str(array[slot])
                for array in map(batch.__getitem__, names)
            ]
            yield [first_slot + slot, first_number + user, *values]
        first_slot += len(batch["active"])


def _write_with_channels(
    path: Path,
    batches: Iterable[Arrays],
    num_slots: int,
    fixed_arrays: Mapping[str, ArrayLike],
    index_names: list[str],
    first_number: int,
) -> None:
    """Buffers the batches on disk, since the number of detections is known only after the last."""
    with (
        atomic_path(path) as temporary_path,
        tempfile.TemporaryFile(dir=temporary_path.parent) as batch_file,
        tempfile.TemporaryFile(dir=temporary_path.parent) as channel_file,
    ):
        index_parts, first_slot = [], 0
        for batch in batches:
            names = [name for name in batch if name != "channel"]
            for name in names:
                np.save(batch_file, batch[name])
            channel = batch["channel"].swapaxes(1, 2)[batch["active"]]
            channel_file.write(channel.tobytes())
            index_parts.append(np.argwhere(batch["active"]) + np.array([first_slot, 0]))
            first_slot += len(batch["active"])
        indices = np.concatenate(index_parts) + first_number
        if len(indices):
            channel_file.flush()
            shape = (len(indices), *channel.shape[1:])
            channel = np.memmap(channel_file, channel.dtype, "r", shape=shape)
        batch_file.seek(0)
        stored_batches = ({name: np.load(batch_file) for name in names} for _ in index_parts)
        lists = {"channel": channel, **dict(zip(index_names, indices.T, strict=True))}
        write_arrays(temporary_path, stored_batches, num_slots, {**fixed_arrays, **lists})
