"""Optional capabilities of a detector. Any detector with the methods has the capability."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.detectors.base import Detector


@runtime_checkable
class SupportsAdaptation(Protocol):
    """A detector that learns from unlabelled slots."""

    def adapt(self, y: ArrayLike, pilots: ArrayLike) -> None:
        """Updates the detector from `y` `[slot, ap, symbol, antenna]` and `pilots`."""


@runtime_checkable
class SupportsDecoys(Protocol):
    """A detector with per-user state, which it must extend to score unassigned pilots."""

    def with_decoys(self, source_users: np.ndarray, /) -> Detector:
        """Returns the detector for the pilot matrix with one more column per entry.

        Args:
            source_users: The user whose state each added column shares, `[decoy]`.
        """
