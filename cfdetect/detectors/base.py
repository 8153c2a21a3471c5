"""The interface that every detector shares."""

import abc
import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.detectors.offset_modes import (
    OFFSET_MODES,
    apply_true_offsets,
    list_varying_offsets,
    truncate_window,
)
from cfdetect.detectors.output import DetectorOutput
from cfdetect.detectors.search import ScoreKind, search_dictionary
from cfdetect.detectors.user_code import ImportContext
from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.offsets import OffsetRange, PilotDictionary, build_dictionary
from cfdetect.slots import SIDE_ARRAYS, Slots

# The side information that a detector may need, and its labels in the order that tables use.
SIDE_INFORMATION_LABELS = {
    each.name: each.label
    for each in sorted(SIDE_ARRAYS.values(), key=lambda each: each.label_order)
    if each.label
}

MAX_ITERATIONS = 1000


class Detector(abc.ABC):
    """Maps received symbols to a score for each user. Higher means more likely active.

    A subclass sets `name` and `needs`, and implements `_score`.

    Attributes:
        name: Its label in tables and plots.
        needs: The side information that `score` requires. It is empty for a blind detector.
        offset_range: The offsets that it searches unless a call states others. None means
            synchronous users. `with_offset_range` sets it.
        can_search_offsets: False for a detector that is tied to one pilot matrix. It rejects any
            range but the synchronous one.
        score_kind: What `_score` returns, which tells a search how to fuse a user's columns.
        offset_mode: `search`, `ignore` or `true`. `with_offset_mode` sets it.
    """

    name: str
    needs: tuple[str, ...] = ()
    offset_range: OffsetRange | None = None
    can_search_offsets: bool = True
    score_kind: ScoreKind = ScoreKind.UNKNOWN
    offset_mode: str = "search"
    # Set by `load_detector` for a detector from a user's module or file.
    _import_context: ImportContext | None = None

    @property
    def knows(self) -> str:
        """The labels of `needs`, separated by commas, or `"nothing"` for a blind detector."""
        labels = [label for key, label in SIDE_INFORMATION_LABELS.items() if key in self.needs]
        if self.offset_mode == "true":
            labels.append("true offsets")
        return ", ".join(labels) or "nothing"

    def compute_output(
        self,
        y: ArrayLike,
        pilots: ArrayLike,
        *,
        offset_range: OffsetRange | None = None,
        **side_information: ArrayLike | None,
    ) -> DetectorOutput:
        """Runs the detector.

        Args:
            y: Received symbols `[slot, ap, symbol, antenna]`.
            pilots: The pilot matrix `[symbol, user]`, at any scale.
            offset_range: The delays and frequency offsets to search. By default, those of the
                attribute `offset_range`.
            **side_information: `gain`, `noise_power` and `activity_prob`, as `Slots` takes them.
                Those not in `needs` are ignored, so that one call suits every detector.

        Returns:
            The validated output, with finite scores `[slot, user]`.

        Raises:
            InputError: The input is invalid, or `_score` returned a NaN or another shape or type.
        """
        for key in side_information:
            if key not in SIDE_INFORMATION_LABELS:
                raise build_unknown_name_error("argument", key, SIDE_INFORMATION_LABELS)
        slots = self._select_side_information(y, pilots, side_information)
        offset_range = offset_range or self.offset_range
        if self.offset_mode == "ignore":
            slots, offset_range = truncate_window(slots), None
        dictionary = select_dictionary(slots, offset_range)
        if self.offset_mode == "true" and len(slots) and list_varying_offsets(offset_range):
            raise InputError(f"detector {self.name!r} takes the true offsets through `score_slots`")
        return self._run(slots, dictionary)

    def score(
        self,
        y: ArrayLike,
        pilots: ArrayLike,
        *,
        offset_range: OffsetRange | None = None,
        **side_information: ArrayLike | None,
    ) -> np.ndarray:
        """Returns the scores `[slot, user]` of `compute_output`, which has the same arguments."""
        return self.compute_output(y, pilots, offset_range=offset_range, **side_information).scores

    def score_slots(self, slots: Slots, offset_range: OffsetRange | None = None) -> np.ndarray:
        """Returns scores `[slot, user]`, using only the side information that `needs` declares."""
        searched_range = offset_range or self.offset_range
        if self.offset_mode == "true" and len(slots) and list_varying_offsets(searched_range):
            assert searched_range is not None
            outputs = [
                self._run(self._select_side_information(slot.y, slot.pilots, vars(slot)), spread)
                for slot, spread in apply_true_offsets(slots, searched_range)
            ]
            return np.concatenate([output.scores for output in outputs])
        return self.score(
            slots.y,
            slots.pilots,
            offset_range=offset_range,
            **{key: getattr(slots, key) for key in self.needs},
        )

    def with_offset_range(self, offset_range: OffsetRange | None) -> Self:
        """Returns a shallow copy that searches `offset_range`, or this detector if it does."""
        if offset_range == self.offset_range:
            return self
        return self._replace_attributes(offset_range=offset_range)

    def with_offset_mode(self, offset_mode: str) -> Self:
        """Returns a shallow copy that treats offsets differently, as a reference for the search.

        Args:
            offset_mode: `search`, the default. `ignore` assumes synchronous users whatever the
                range, and cuts a longer window to the pilot length. With `true`, `score_slots`
                applies each user's true delay and frequency offset, and searches only the spread.

        Raises:
            InputError: The mode is unknown, or is `true` for a detector tied to one pilot matrix.
        """
        if offset_mode not in OFFSET_MODES:
            raise build_unknown_name_error("offsets option", offset_mode, OFFSET_MODES)
        if offset_mode == "true" and (not self.can_search_offsets or hasattr(self, "adapt")):
            raise InputError(
                f"detector {self.name!r} is tied to one pilot matrix, so it cannot use offsets=true"
            )
        if offset_mode == "ignore":
            return self._replace_attributes(
                offset_mode=offset_mode, offset_range=None, can_search_offsets=False
            )
        return self._replace_attributes(offset_mode=offset_mode)

    def get_weights(self) -> list[np.ndarray]:
        """Returns the trained weights that identify a neural detector. Others have none."""
        return []

    @abc.abstractmethod
    def _score(self, slots: Slots) -> np.ndarray | DetectorOutput:
        """Scores one or more validated slots, whose only side information is that in `needs`."""

    def _score_with_offsets(
        self, slots: Slots, dictionary: PilotDictionary
    ) -> np.ndarray | DetectorOutput:
        """Scores one or more slots over `dictionary`. By default, each column acts as a user."""
        return search_dictionary(
            lambda column_slots: self._run(column_slots, None).scores,
            self.score_kind,
            slots,
            dictionary,
        )

    def _select_side_information(
        self, y: ArrayLike, pilots: ArrayLike, side_information: Mapping[str, ArrayLike | None]
    ) -> Slots:
        """Returns validated slots with just the side information in `needs`."""
        missing_names = [key for key in self.needs if side_information.get(key) is None]
        if missing_names:
            raise InputError(
                f"detector {self.name!r} needs {' and '.join(missing_names)}",
                remedy="pass that side information, or choose a blind detector such as 'unfolded'",
            )
        return Slots(y, pilots, **{key: side_information[key] for key in self.needs})

    def _run(self, slots: Slots, dictionary: PilotDictionary | None) -> DetectorOutput:
        """Calls `_score`, or `_score_with_offsets` given a dictionary, and validates the output."""
        if dictionary is not None and not self.can_search_offsets:
            raise InputError(
                f"detector {self.name!r} is built for fixed pilots, so it cannot search for "
                f"offsets ({dictionary.offset_range.describe()})",
                remedy="turn the search off, or use 'unfolded'",
            )
        if len(slots) == 0:
            return DetectorOutput(np.zeros((0, slots.num_users), np.float32))
        context = self._import_context
        with context.extend_sys_path() if context else contextlib.nullcontext():
            output = (
                self._score(slots)
                if dictionary is None
                else self._score_with_offsets(slots, dictionary)
            )
        if not isinstance(output, DetectorOutput):
            output = DetectorOutput(output)
        return output.validate(self.name, (len(slots), slots.num_users))

    def _replace_attributes(self, **attributes: object) -> Self:
        detector = copy.copy(self)
        vars(detector).update(attributes)  # A subclass may be a frozen dataclass.
        return detector

    def __repr__(self) -> str:
        description = f"with side information: {self.knows}" if self.knows != "nothing" else "blind"
        return f"<detector {self.name!r}, {description}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        reduced = super().__reduce_ex__(protocol)
        if self._import_context is None or isinstance(reduced, str):
            return reduced
        # The context is unpickled first, and imports the module that the rest refers to.
        return _construct_after_import, (self._import_context, *reduced[:2]), *reduced[2:]


def select_dictionary(slots: Slots, offset_range: OffsetRange | None) -> PilotDictionary | None:
    """Returns the dictionary to search, or None for synchronous users."""
    if not isinstance(offset_range, OffsetRange | None):
        raise InputError(f"offset_range must be an OffsetRange or None, not {offset_range!r:.60}")
    has_longer_window = slots.window_length > slots.pilot_length
    if offset_range is None and has_longer_window:
        raise InputError(
            f"y has {slots.window_length} symbols, but pilots has {slots.pilot_length}, so the "
            "users may be delayed",
            remedy="pass an offset range to search",
        )
    if offset_range is None or (offset_range.is_synchronous and not has_longer_window):
        return None
    return build_dictionary(slots.pilots, offset_range, slots.window_length)


def _construct_after_import(
    _context: ImportContext, constructor: Callable[..., Detector], arguments: tuple[object, ...]
) -> Detector:
    return constructor(*arguments)
