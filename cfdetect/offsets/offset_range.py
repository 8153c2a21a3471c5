"""The delays and frequency offsets that users may have."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.validation import validate_float

PILOT_DOMAINS = ("time", "frequency")
_MAX_OFFSET = 4096


@dataclasses.dataclass(frozen=True)
class OffsetRange:
    """The offsets to search. The default is the range of synchronous users.

    In each slot, an active user has one delay and one frequency offset, common to all APs. Each of
    its links has one or more paths, up to `delay_spread_symbols` later than that delay.

    Attributes:
        pilot_domain: `time` if a pilot's symbols are consecutive samples, or `frequency` if they
            are adjacent subcarriers of one OFDM symbol.
        delay_symbols: The (lowest, highest) delay of a user. One symbol is the inverse of the
            occupied bandwidth.
        delay_spread_symbols: The largest excess delay of a path.
        frequency_offset_cycles: The (lowest, highest) frequency offset, in cycles over the pilot.
            It must be (0, 0) in the frequency domain.
        integer_delays: Whether all paths lie an integer number of symbols from the lowest delay,
            which makes the search smaller and more accurate.

    Raises:
        InputError: If a range is not a rising pair of finite numbers, or the fields conflict.

    >>> OffsetRange(delay_symbols=(0, 4)).describe()
    'time domain, delay 0 to 4 symbols'
    """

    pilot_domain: str = "time"
    delay_symbols: tuple[float, float] = (0.0, 0.0)
    delay_spread_symbols: float = 0.0
    frequency_offset_cycles: tuple[float, float] = (0.0, 0.0)
    integer_delays: bool = False

    def __post_init__(self) -> None:
        if self.pilot_domain not in PILOT_DOMAINS:
            raise build_unknown_name_error("pilot_domain", self.pilot_domain, PILOT_DOMAINS)
        vars(self).update(
            delay_symbols=_validate_interval("delay_symbols", self.delay_symbols),
            delay_spread_symbols=validate_float(
                "delay_spread_symbols", self.delay_spread_symbols, 0, _MAX_OFFSET
            ),
            frequency_offset_cycles=_validate_interval(
                "frequency_offset_cycles", self.frequency_offset_cycles
            ),
            integer_delays=bool(self.integer_delays),
        )
        if self.pilot_domain == "frequency" and any(self.frequency_offset_cycles):
            raise InputError(
                f"frequency_offset_cycles={self.frequency_offset_cycles} requires "
                "pilot_domain='time': across subcarriers, a frequency offset is only a phase"
            )
        widths = (round(np.ptp(self.delay_symbols), 9), self.delay_spread_symbols)
        if self.integer_delays and any(width % 1 for width in widths):
            raise InputError(
                f"integer_delays requires integer widths, but delay_symbols={self.delay_symbols} "
                f"and delay_spread_symbols={self.delay_spread_symbols:g}"
            )

    @property
    def is_synchronous(self) -> bool:
        """Whether every offset is zero."""
        return not any(
            (*self.delay_symbols, self.delay_spread_symbols, *self.frequency_offset_cycles)
        )

    @property
    def max_delay_symbols(self) -> float:
        """The largest delay of a path."""
        return self.delay_symbols[1] + self.delay_spread_symbols

    def describe(self) -> str:
        """Returns the range in words."""
        if self.is_synchronous:
            return "synchronous"
        parts = [f"{self.pilot_domain} domain"]
        if any(self.delay_symbols):
            parts.append(f"delay {_format_interval(self.delay_symbols)} symbols")
        if self.delay_spread_symbols:
            parts.append(f"delay spread {self.delay_spread_symbols:.3g} symbols")
        if self.integer_delays:
            parts.append("integer delays")
        if any(self.frequency_offset_cycles):
            parts.append(
                f"frequency offset {_format_interval(self.frequency_offset_cycles)} cycles"
            )
        return ", ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        """Returns the stored keys and their values, in types that JSON holds."""
        return {
            "pilot_domain": self.pilot_domain,
            "delay_symbols": list(self.delay_symbols),
            "delay_spread_symbols": self.delay_spread_symbols,
            "frequency_offset_cycles": list(self.frequency_offset_cycles),
            "integer_delays": self.integer_delays,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(
            pilot_domain=stored["pilot_domain"],
            delay_symbols=stored["delay_symbols"],
            delay_spread_symbols=stored["delay_spread_symbols"],
            frequency_offset_cycles=stored["frequency_offset_cycles"],
            integer_delays=stored["integer_delays"],
        )


def _validate_interval(name: str, value: object) -> tuple[float, float]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise InputError(f"{name} must be a pair (lowest, highest), not {value!r:.60}")
    low, high = (validate_float(name, bound, -_MAX_OFFSET, _MAX_OFFSET) for bound in value)
    if low > high:
        raise InputError(f"{name} must be (lowest, highest), but {low:g} exceeds {high:g}")
    return low, high


def _format_interval(interval: tuple[float, float]) -> str:
    return " to ".join(dict.fromkeys(f"{bound:.3g}" for bound in interval))
