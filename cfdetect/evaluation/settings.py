"""The options that `evaluate` and `sweep` share."""

import dataclasses
from typing import Any

import numpy as np

from cfdetect.detection.offset_selection import OffsetRangeSpec
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange
from cfdetect.validation import validate_false_alarm_rate, validate_integer

DEFAULT_SLOT_COUNT, DEFAULT_ADAPT_SLOTS, DEFAULT_FALSE_ALARMS = 2000, 300, (1e-1, 1e-2, 1e-3)
MAX_SLOTS = 10**8


@dataclasses.dataclass
class Settings:
    """The validated options of `evaluate` and `sweep`."""

    num_slots: int | None
    seed: int
    false_alarms: Any
    adapt_slots: int
    calibration_slots: int
    offset_range: OffsetRangeSpec = "auto"

    def __post_init__(self) -> None:
        if self.num_slots is not None:
            self.num_slots = validate_integer("num_slots", self.num_slots, 1, MAX_SLOTS)
        self.seed = validate_integer("seed", self.seed, 0)
        for name in ("adapt_slots", "calibration_slots"):
            setattr(self, name, validate_integer(name, getattr(self, name), 0, MAX_SLOTS))
        rates = self.false_alarms if np.iterable(self.false_alarms) else [self.false_alarms]
        self.false_alarms = tuple(sorted(set(map(validate_false_alarm_rate, rates)), reverse=True))
        if not self.false_alarms:
            raise InputError("false_alarms must contain at least one rate")
        if not isinstance(self.offset_range, OffsetRange | None) and self.offset_range != "auto":
            raise InputError(
                "offset_range must be an OffsetRange, 'auto' or None, "
                f"not {self.offset_range!r:.60}"
            )

    def to_dict(self) -> dict[str, object]:
        """Returns the settings, except `offset_range`, under their keys in `sweep.json`."""
        return {
            "num_slots": self.num_slots,
            "seed": self.seed,
            "false_alarms": self.false_alarms,
            "adapt_slots": self.adapt_slots,
            "calibration_slots": self.calibration_slots,
        }
