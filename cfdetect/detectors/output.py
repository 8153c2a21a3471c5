"""What a detector returns."""

import dataclasses
from typing import Self

import numpy as np

from cfdetect.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class DetectorOutput:
    """A detector's results for a batch of slots.

    An estimate that only some detectors produce belongs here, as a field that defaults to None.

    Attributes:
        scores: `[slot, user]`. Higher means more likely active.
    """

    scores: np.ndarray

    def validate(self, detector_name: str, expected_shape: tuple[int, int]) -> Self:
        """Returns a copy with finite floating-point scores.

        Infinite log-odds become the largest finite numbers, which preserves their rank.

        Args:
            detector_name: For error messages.
            expected_shape: The numbers of slots and users.

        Raises:
            InputError: The scores are not real, have another shape, or contain a NaN.
        """
        subject = f"detector {detector_name!r}"
        try:
            scores = np.asarray(self.scores)
        except ValueError:
            raise InputError(f"{subject} returned rows of different lengths") from None
        if scores.dtype.kind not in "biuf":
            actual_type = "None" if self.scores is None else scores.dtype
            raise InputError(f"{subject} must return real scores, not {actual_type}")
        if scores.shape != expected_shape:
            raise InputError(
                f"{subject} must return scores [slot, user] = {expected_shape}, "
                f"but returned shape {scores.shape}"
            )
        if np.isnan(scores).any():
            user = np.isnan(scores).any(axis=0).argmax()
            raise InputError(f"{subject} returned a NaN score for user {user}")
        scores = np.nan_to_num(scores.astype(np.result_type(scores, np.float32)), copy=False)
        return dataclasses.replace(self, scores=scores)
