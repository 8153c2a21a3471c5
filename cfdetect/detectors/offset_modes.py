"""The two references for a search: ignoring the offsets, and knowing them."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PathModel, PilotDictionary
from cfdetect.slots import Slots

OFFSET_MODES = ("search", "ignore", "true")


def truncate_window(slots: Slots) -> Slots:
    """Returns `slots` with only the first `pilot_length` samples of `y`."""
    if slots.window_length == slots.pilot_length:
        return slots
    return slots.replace(y=slots.y[:, :, : slots.pilot_length])


def list_varying_offsets(offset_range: OffsetRange | None) -> list[str]:
    """Returns the names of the `Slots` arrays whose values differ between users in the range."""
    names = ("delay_symbols", "frequency_offset_cycles")
    return [name for name in names if offset_range and np.ptp(getattr(offset_range, name))]


def apply_true_offsets(
    slots: Slots, offset_range: OffsetRange
) -> Iterator[tuple[Slots, PilotDictionary | None]]:
    """Yields each slot with its pilots as received, and the dictionary of any delay spread.

    Raises:
        InputError: `slots` lacks a true offset that varies within `offset_range`.
    """
    shape = (len(slots), slots.num_users)
    offsets = {
        "delay_symbols": np.full(shape, offset_range.delay_symbols[0]),
        "frequency_offset_cycles": np.full(shape, offset_range.frequency_offset_cycles[0]),
    }
    for name in list_varying_offsets(offset_range):
        if getattr(slots, name) is None:
            raise InputError(f"offsets=true needs slots with the true `{name}` [slot, user]")
        offsets[name] = getattr(slots, name)
    model = PathModel(offset_range.pilot_domain, slots.pilot_length, slots.window_length)
    spread_range = dataclasses.replace(
        offset_range, delay_symbols=(0, 0), frequency_offset_cycles=(0, 0)
    )
    for slot, delays, cycles in zip(slots.batches(1), *offsets.values(), strict=True):
        delayed, ramps = (
            model.apply_offsets(slots.pilots.T, delays).T,
            model.compute_ramps(cycles).T,
        )
        dictionary = None
        if not spread_range.is_synchronous:
            dictionary = _RampedDictionary(delayed, spread_range, slots.window_length, ramps)
        yield slot.replace(pilots=delayed * ramps), dictionary


@dataclasses.dataclass(frozen=True, eq=False)
class _RampedDictionary(PilotDictionary):
    """Applies known `ramps` `[symbol, user]` last, since a cyclic shift would wrap them."""

    ramps: np.ndarray

    @functools.cached_property
    def columns(self) -> np.ndarray:
        return np.ascontiguousarray(super().columns * self.ramps[:, None], np.complex64)
