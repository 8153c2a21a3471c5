"""A threshold with the conditions that it was set for, and its JSON format."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError
from cfdetect.offsets import OffsetRange
from cfdetect.validation import validate_float, validate_format_version

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class ThresholdMetadata:
    """What a threshold was set for. The fields that may be None are absent from version 1 files.

    Attributes:
        false_alarm: The requested rate.
        method: The source of the null scores: `decoys`, `rotations`, `simulation` or `labels`.
        num_scores: How many null scores there were.
        detector: The detector's name.
        num_aps, num_antennas: The size of the network.
        pilot_fingerprint: Projections that identify the pilot matrix.
        detector_identifier: A hash of a model's weights, or else the detector's class.
        probe_scores: The detector's scores on a fixed synthetic slot, if they are repeatable.
        score_statistics: Rows of (score level, mean and standard deviation over slots of the
            fraction of users above it, slot count), which describe the received signal.
        user_offsets: What is subtracted from each user's score so that one threshold gives every
            user the same rate. None if the users' rates are equal without it.
        offset_range: The offsets that the detector searched. None means synchronous users.
    """

    false_alarm: float
    method: str
    num_scores: int
    detector: str
    num_aps: int
    num_antennas: int
    pilot_fingerprint: list[float]
    detector_identifier: str | None = None
    probe_scores: list[float] | None = None
    score_statistics: list[list[float]] | None = None
    user_offsets: list[float] | None = None
    offset_range: OffsetRange | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the stored keys and their values."""
        return {
            "false_alarm": self.false_alarm,
            "method": self.method,
            "num_scores": self.num_scores,
            "detector": self.detector,
            "num_aps": self.num_aps,
            "num_antennas": self.num_antennas,
            "pilot_sketch": self.pilot_fingerprint,
            "detector_identifier": self.detector_identifier,
            "probe_scores": self.probe_scores,
            "score_statistics": self.score_statistics,
            "user_offsets": self.user_offsets,
            "offset_range": self.offset_range and self.offset_range.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""

        def read_optional[T](key: str, convert: Callable[[Any], T]) -> T | None:
            return None if stored.get(key) is None else convert(stored[key])

        return cls(
            false_alarm=float(stored["false_alarm"]),
            method=str(stored["method"]),
            num_scores=int(stored["num_scores"]),
            detector=str(stored["detector"]),
            num_aps=int(stored["num_aps"]),
            num_antennas=int(stored["num_antennas"]),
            pilot_fingerprint=_convert_to_floats(stored["pilot_sketch"]),
            detector_identifier=read_optional("detector_identifier", str),
            probe_scores=read_optional("probe_scores", _convert_to_floats),
            score_statistics=read_optional(
                "score_statistics", lambda rows: np.array(rows, float).reshape(-1, 4).tolist()
            ),
            user_offsets=read_optional("user_offsets", _convert_to_floats),
            offset_range=read_optional("offset_range", OffsetRange.from_dict),
        )


class Threshold(float):
    """A number that carries its metadata as `basis`, so that it can be stored and reused safely."""

    basis: ThresholdMetadata

    @classmethod
    def create(cls, value: float, basis: ThresholdMetadata) -> Self:
        """Returns `value` with its metadata attached."""
        threshold = cls(value)
        threshold.basis = basis
        return threshold

    def subtract_user_offsets(self, scores: np.ndarray) -> np.ndarray:
        """Returns a detector's scores `[slot, user]` as they are compared with this threshold."""
        offsets = self.basis.user_offsets
        return scores if offsets is None else scores - np.array(offsets)

    def save(self, path: PathLike) -> None:
        """Writes the threshold as JSON, atomically."""
        stored = {"format_version": FORMAT_VERSION, "threshold": self, **self.basis.to_dict()}
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(stored, indent=2) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a file that `save` wrote.

        Raises:
            InputError: If the file holds something else, or has a newer format.
        """
        try:
            stored = json.loads(expand_path(path).read_bytes())
            validate_format_version(str(path), stored["format_version"], FORMAT_VERSION)
            value = validate_float(f"the threshold in {path}", stored["threshold"], -np.inf, np.inf)
            return cls.create(value, ThresholdMetadata.from_dict(stored))
        except InputError:
            raise
        except MALFORMED_FILE_ERRORS:
            raise InputError(f"{path} is not a threshold that cfdetect saved") from None


def _convert_to_floats(values: list[Any]) -> list[float]:
    return [float(value) for value in values]
