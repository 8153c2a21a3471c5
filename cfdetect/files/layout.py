"""Layouts: assignments of axis names to the axes of a stored array."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from string.templatelib import Template

import numpy as np

from cfdetect.errors import Arguments, InputError, build_unknown_name_error, join_alternatives
from cfdetect.files.formats import Variable
from cfdetect.slots import SIDE_AXES, convert_to_complex

AXES = {"y": ("slot", "ap", "symbol", "antenna"), "pilots": ("symbol", "user"), **SIDE_AXES}

# The axis of (real, imaginary) in a real table of pilots, where it is merged with another axis.
PART_AXIS = "part"
_MERGEABLE_AXES = ({"ap", "antenna"}, {"user", PART_AXIS}, {"symbol", PART_AXIS})
_MAX_FACTOR = 1024
AXES_ARGUMENT = Arguments(axes=None)


@dataclasses.dataclass(frozen=True)
class LayoutOption:
    """Arguments of `open_slots` that select one layout."""

    axes: tuple[str, ...]
    antennas: int | None = None

    def to_arguments(self) -> Arguments:
        """Returns the option in the form that error messages take."""
        axes = self.axes[0] if len(self.axes) == 1 else self.axes
        if self.antennas is None:
            return Arguments(axes=axes)
        return Arguments(axes=axes, antennas=self.antennas)


class LayoutError(InputError):
    """No layout fits an array, or several do.

    Attributes:
        options: The layouts that fit, if any.
    """

    def __init__(self, message: str | Template, options: Sequence[LayoutOption] = ()) -> None:
        super().__init__(message)
        self.options = tuple(options)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The axes of a stored array. Layouts that differ only in axes of length 1 are equal.

    Attributes:
        sizes: The name and length of each axis longer than 1, in stored order.
        text: The layout in the syntax of `open_slots(axes=...)`.
    """

    sizes: tuple[tuple[str, int], ...]
    text: str = dataclasses.field(compare=False)

    def __getitem__(self, axis: str) -> int:
        return dict(self.sizes).get(axis, 1)

    @property
    def has_merged_axis(self) -> bool:
        return "*" in self.text

    def find_axis(self, name: str, shape: tuple[int, ...]) -> int | None:
        """Returns the index in the stored `shape` of axis `name`, or None if its length is 1."""
        if self[name] == 1:
            return None
        names, sizes = zip(*self.sizes, strict=True)
        outer_size = math.prod(sizes[: names.index(name)])
        return next(n for n in range(len(shape)) if math.prod(shape[: n + 1]) > outer_size)

    def arrange_axes(self, values: np.ndarray, target: Sequence[str]) -> np.ndarray:
        """Returns stored `values`, which may be a subset of the slots, with the axes `target`."""
        if self[PART_AXIS] > 1 and PART_AXIS not in target:
            return convert_to_complex(self.arrange_axes(values, (*target, PART_AXIS)))
        names = [name for name, _ in self.sizes]
        names += [name for name in target if name not in names]
        shape = [-1 if name == "slot" else self[name] for name in names]
        return values.reshape(shape).transpose([names.index(name) for name in target])


def build_ambiguity_error(variable: Variable, options: Sequence[LayoutOption]) -> LayoutError:
    """Builds the error for a `variable` that each of `options` reads differently."""
    alternatives = join_alternatives(option.to_arguments() for option in options)
    return LayoutError(
        t"{variable} can be read in more than one way, and the signal does not decide: "
        t"add {alternatives}",
        options,
    )


def parse_axes(statements: Sequence[str]) -> dict[str, str]:
    """Parses statements such as `symbol,antenna,ap` or `gain=user,ap` into axes per array.

    Raises:
        InputError: If an array or axis is unknown, or an axis is repeated or cannot be merged.
    """
    explicit_axes = {}
    for statement in statements:
        role, _, text = "".join(statement.lower().replace("·", "*").split()).rpartition("=")
        role = role or "y"
        if role not in AXES:
            raise build_unknown_name_error(t"array in {AXES_ARGUMENT}", role, AXES)
        valid_names = (*AXES[role], PART_AXIS) if role == "pilots" else AXES[role]
        names = re.split("[,*]", text)
        for name in names:
            if name not in valid_names:
                raise build_unknown_name_error(f"axis of {role}", name, valid_names)
            if names.count(name) > 1:
                raise InputError(t"{AXES_ARGUMENT} names the axis {name} of {role} twice")
        for axis in text.split(","):
            if ("*" in axis or axis == PART_AXIS) and set(axis.split("*")) not in _MERGEABLE_AXES:
                raise InputError(
                    t"{AXES_ARGUMENT} cannot use {axis}",
                    remedy="one stored axis can hold ap with antenna, or in real pilots part with "
                    "user or symbol, as in ap*antenna or user*part",
                )
        explicit_axes[role] = text
    return explicit_axes


def generate_layouts(shape: tuple[int, ...], text: str) -> Iterator[Layout]:
    """Yields the layouts of `shape` with the axes `text`, one per split of a merged axis."""
    axes = text.split(",")
    if any(size > 1 for size in shape[len(axes) :]):
        return
    splits = [
        list(_split_axis(axis, size))
        for axis, size in zip(axes, shape + (1,) * len(axes), strict=False)
    ]
    for parts in itertools.product(*splits):
        yield Layout(tuple(pair for part in parts for pair in part if pair[1] > 1), text)


def has_trailing_parts(variable: Variable, role: str) -> bool:
    """Tests whether the last axis of `variable` is (real, imaginary)."""
    is_possible = role == "y" or (role == "pilots" and len(variable.shape) == 3)
    return is_possible and not variable.is_complex and variable.shape[-1:] == (2,)


def get_shape(variable: Variable, role: str) -> tuple[int, ...]:
    """Returns the stored shape without a last axis of (real, imaginary)."""
    return variable.shape[:-1] if has_trailing_parts(variable, role) else variable.shape


def read_values(
    variable: Variable, role: str, axis: int | None = None, indices: slice = slice(None)
) -> np.ndarray:
    """Reads `indices` along the stored `axis`, and joins a last axis of (real, imaginary)."""
    values = variable.read(axis, indices)
    return convert_to_complex(values) if has_trailing_parts(variable, role) else values


def read_arranged(
    variable: Variable, role: str, layout: Layout, slots: slice = slice(None)
) -> np.ndarray:
    """Reads a range of `slots` of `variable`, with the axes `AXES[role]`."""
    values = read_values(variable, role, layout.find_axis("slot", variable.shape), slots)
    return np.ascontiguousarray(layout.arrange_axes(values, AXES[role]))


def has_native_name(variable: Variable, role: str) -> bool:
    """Tests for this package's name in a NumPy-ordered format, which suggests its axes too."""
    return variable.name == role and not variable.matlab


def _split_axis(axis: str, size: int) -> Iterator[list[tuple[str, int]]]:
    if "*" not in axis:
        yield [(axis, size)]
        return
    factors = [n for n in range(1, min(size, _MAX_FACTOR) + 1) if size % n == 0]
    for outer_size in sorted({*factors, *(size // n for n in factors)}):
        split = list(zip(axis.split("*"), (outer_size, size // outer_size), strict=True))
        if dict(split).get(PART_AXIS, 2) == 2:
            yield split
