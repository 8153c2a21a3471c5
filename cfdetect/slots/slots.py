"""Received symbols with their pilot matrix and side information."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.slots.arrays import validate_pilots, validate_received_signal
from cfdetect.slots.side_information import SIDE_ARRAYS

_SIGNAL_AXES = ("slot", "ap", "symbol", "antenna")


@dataclasses.dataclass(frozen=True, eq=False, init=False, repr=False)
class Slots:
    """Slots that share one pilot matrix, whether simulated, loaded from TFDS or read from a file.

    Every array but `y` and `pilots` may be None, and is defined in `SIDE_ARRAYS`. All but `active`
    are broadcast over missing leading axes: one noise power for all APs, or gains `[ap, user]` for
    every slot.

    Attributes:
        y: `[slot, ap, symbol, antenna]`, complex64. Also accepted as real, with a last axis of
            (real, imaginary). An AP that is all NaN in a slot becomes zeros, which marks an outage.
        pilots: `[symbol, user]`, complex64, at any scale. `y` may have more symbols, not fewer.
        active: The labels `[slot, user]`, bool.
        gain: The large-scale fading coefficients `[slot, ap, user]` that informed detectors get:
            received power per symbol for a pilot of unit symbol power, in the units of `y` squared.
        noise_power: `[slot, ap]`, in the units of `y` squared, as informed detectors get it.
        activity_prob: The probability that each user is active in a slot, `[user]`.
        true_gain, true_noise_power: The ground truth, if `gain` or `noise_power` has errors.
        delay_symbols: The true delay of each user's earliest path, `[slot, user]`.
        frequency_offset_cycles: The true frequency offset in cycles over the pilot, `[slot, user]`.

    Raises:
        InputError: An array has an invalid shape, dtype or value.
    """

    y: np.ndarray
    pilots: np.ndarray
    active: np.ndarray | None
    gain: np.ndarray | None
    noise_power: np.ndarray | None
    activity_prob: np.ndarray | None
    true_gain: np.ndarray | None
    true_noise_power: np.ndarray | None
    delay_symbols: np.ndarray | None
    frequency_offset_cycles: np.ndarray | None

    def __init__(
        self,
        y: ArrayLike,
        pilots: ArrayLike,
        active: ArrayLike | None = None,
        gain: ArrayLike | None = None,
        noise_power: ArrayLike | None = None,
        activity_prob: ArrayLike | None = None,
        true_gain: ArrayLike | None = None,
        true_noise_power: ArrayLike | None = None,
        **side_arrays: ArrayLike | None,
    ) -> None:
        y, pilots = validate_received_signal(y), validate_pilots(pilots)
        if y.shape[2] < len(pilots):
            raise InputError(
                f"y [slot, ap, symbol, antenna] of shape {y.shape} has {y.shape[2]} symbols, but "
                f"pilots [symbol, user] of shape {pilots.shape} has {len(pilots)}"
            )
        if unknown_names := side_arrays.keys() - SIDE_ARRAYS.keys():
            raise build_unknown_name_error("array", min(unknown_names), SIDE_ARRAYS)
        side_arrays.update(
            active=active,
            gain=gain,
            noise_power=noise_power,
            activity_prob=activity_prob,
            true_gain=true_gain,
            true_noise_power=true_noise_power,
        )
        axis_lengths = dict(zip(_SIGNAL_AXES, y.shape, strict=True), user=pilots.shape[1])
        vars(self).update(y=y, pilots=pilots)
        for name, definition in SIDE_ARRAYS.items():
            value = side_arrays.get(name)
            vars(self)[name] = None if value is None else definition.validate(value, axis_lengths)

    @property
    def num_aps(self) -> int:
        return self.y.shape[1]

    @property
    def pilot_length(self) -> int:
        return len(self.pilots)

    @property
    def window_length(self) -> int:
        """The received samples per slot. Delays in the time domain add to `pilot_length`."""
        return self.y.shape[2]

    @property
    def num_antennas(self) -> int:
        return self.y.shape[3]

    @property
    def num_users(self) -> int:
        return self.pilots.shape[1]

    @property
    def ap_outage_mask(self) -> np.ndarray:
        """`[slot, ap]`: whether the AP's signal is all zero in the slot."""
        return np.asarray(~self.y.any(axis=(2, 3)))

    @property
    def in_service_mask(self) -> np.ndarray:
        """`[slot]`: whether at least one AP is in service, so that the slot is not all zero."""
        return np.asarray(self.y.any(axis=(1, 2, 3)))

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        names = [name for name in SIDE_ARRAYS if getattr(self, name) is not None]
        return f"Slots(y={self.y.shape}, pilots={self.pilots.shape}, side_information={names})"

    def __getitem__(self, index: int | slice | np.ndarray) -> Self:
        """Returns the selected slots. An integer index keeps the slot axis."""
        indices = [index] if isinstance(index, int | np.integer) else index
        arrays = self._get_per_slot_arrays()
        return self._replace_unchecked({name: array[indices] for name, array in arrays.items()})

    def batches(self, size: int) -> Iterator[Self]:
        """Yields consecutive ranges of at most `size` slots."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def replace(self, **arrays: ArrayLike | None) -> Self:
        """Returns a validated copy with `arrays` added, changed or (if None) removed."""
        return type(self)(**{**vars(self), **arrays})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenates `parts` along the slot axis.

        Raises:
            InputError: Their pilot matrices differ.
        """
        first = parts[0]
        if not all(np.array_equal(part.pilots, first.pilots) for part in parts):
            raise InputError("slots with different pilots cannot be concatenated")
        return first._replace_unchecked(
            {
                name: np.concatenate([vars(part)[name] for part in parts])
                for name in first._get_per_slot_arrays()
            }
        )

    def _get_per_slot_arrays(self) -> dict[str, np.ndarray]:
        names = ("y", *(name for name, each in SIDE_ARRAYS.items() if each.is_per_slot))
        return {name: vars(self)[name] for name in names if vars(self)[name] is not None}

    def _replace_unchecked(self, validated_arrays: dict[str, np.ndarray]) -> Self:
        slots = copy.copy(self)
        vars(slots).update(validated_arrays)
        return slots
