"""Detections as SigMF annotations."""

from pathlib import Path

import numpy as np
import sigmf

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import InputError
from cfdetect.recordings.source import RecordedSlots
from cfdetect.version import __version__

_RECORDER = "cfdetect detect"


def check_annotation_path(path: PathLike) -> None:
    """Raises `InputError` unless `path` is a `.sigmf-meta` name that belongs to no recording."""
    path = expand_path(path)
    if path.suffix != sigmf.SIGMF_METADATA_EXT:
        raise InputError(f"cannot write {path}: its name must end in {sigmf.SIGMF_METADATA_EXT}")
    is_foreign = path.is_file() and f'"{_RECORDER}"'.encode() not in path.read_bytes()
    if is_foreign or path.with_suffix(sigmf.SIGMF_DATASET_EXT).exists():
        raise InputError(f"{path} belongs to a recording: choose a new name for the annotations")


def write_annotations(
    path: PathLike,
    slots: RecordedSlots,
    slot_indices: np.ndarray,
    user_indices: np.ndarray,
    scores: np.ndarray,
    first_index: int = 0,
) -> None:
    """Writes a new SigMF metadata file with one annotation per detection. The write is atomic.

    Sample indices are those of the reference radio. If its data file is in the same directory as
    `path`, the metadata names it, so that a SigMF viewer shows the samples too.

    Args:
        path: The `.sigmf-meta` file.
        slots: The recordings.
        slot_indices: `[detection]`, in increasing order.
        user_indices: `[detection]`.
        scores: `[detection]`.
        first_index: The number of the first slot and of the first user in the labels.

    Raises:
        InputError: `path` has another extension, or belongs to a recording.
    """
    check_annotation_path(path)
    recording = slots.radios[slots.reference_index].recording
    global_info: dict[str, object] = {
        sigmf.DATATYPE_KEY: recording.datatype,
        sigmf.NUM_CHANNELS_KEY: recording.antenna_count,
        sigmf.OFFSET_KEY: recording.first_sample_index,
        sigmf.RECORDER_KEY: _RECORDER,
        sigmf.DESCRIPTION_KEY: f"Detections in {Path(recording.name).name}",
    }
    if recording.sample_rate_hz:
        global_info[sigmf.SAMPLE_RATE_KEY] = recording.sample_rate_hz
    data_path = recording.data_path
    if data_path and data_path.parent.resolve() == expand_path(path).parent.resolve():
        global_info[sigmf.DATASET_KEY] = data_path.name
    else:
        global_info[sigmf.METADATA_ONLY_KEY] = True
    starts = slots.compute_sample_indices(slot_indices)
    pilot_samples = slots.waveform.count_samples(len(slots.pilots))
    annotations = [
        {
            sigmf.SAMPLE_START_KEY: int(start) + recording.first_sample_index,
            sigmf.SAMPLE_COUNT_KEY: min(pilot_samples, max(recording.sample_count - int(start), 0)),
            sigmf.LABEL_KEY: f"user {user + first_index}",
            sigmf.COMMENT_KEY: f"slot {slot + first_index}, score {score:.6g}",
            sigmf.GENERATOR_KEY: f"cfdetect {__version__}",
        }
        for start, slot, user, score in zip(starts, slot_indices, user_indices, scores, strict=True)
    ]
    # `add_annotation` sorts the whole list on every call, which takes quadratic time.
    captures = [{sigmf.SAMPLE_START_KEY: recording.first_sample_index}]
    file = sigmf.SigMFFile(
        {"global": global_info, "captures": captures, "annotations": annotations}
    )
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(file.dumps() + "\n", "utf-8")
