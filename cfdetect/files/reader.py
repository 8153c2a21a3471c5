"""Slots from a user's file, read in contiguous ranges."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cfdetect.atomic import PathLike
from cfdetect.errors import Arguments, InputError, build_unknown_name_error
from cfdetect.files.axis_sample import build_delayed_pilots
from cfdetect.files.axis_statistics import UserEnergy
from cfdetect.files.formats import Variable, open_variables
from cfdetect.files.gain_unit import GAIN_UNITS, clip_negative_estimates, infer_gain_unit
from cfdetect.files.layout import AXES, LayoutError, has_trailing_parts, parse_axes, read_arranged
from cfdetect.files.side_layout import infer_side_layout
from cfdetect.files.signal_layout import infer_signal_layout
from cfdetect.files.variables import (
    Source,
    Variables,
    find_by_alias,
    format_variables,
    get_single_variable,
    get_variable,
    resolve_source,
)
from cfdetect.files.writer import AXES_KEY, FORMAT_KEY, FORMAT_VERSION, get_sidecar_path
from cfdetect.scenario import Scenario
from cfdetect.slots import SIDE_AXES, Slots
from cfdetect.validation import validate_format_version, validate_integer

# Reading this many values at once compensates for slots that are not contiguous on disk.
_BLOCK_VALUES = 2**22
# The number of matched-filter outputs that the layouts of side information are tested against.
_SIDE_TEST_VALUES = 2**19


class SlotFile:
    """Slots in an open file. Like `Slots` it has a length, slices and `batches`.

    Attributes:
        pilots: `[symbol, user]`.
        paths: Every file that it reads.
    """

    def __init__(
        self,
        arrays: Mapping[str, Variable],
        explicit_axes: Mapping[str, str],
        antennas: int | None,
        gain_unit: str | None,
        side: Collection[str],
    ) -> None:
        signal, pilots = infer_signal_layout(arrays, explicit_axes, antennas)
        # A file's network has the same limits as a simulated one.
        self._network = Scenario(
            num_aps=signal["ap"],
            num_antennas=signal["antenna"],
            num_users=pilots["user"],
            pilot_length=pilots["symbol"],
        )
        self._arrays = arrays
        self._layouts = {"y": signal, "pilots": pilots}
        for role in filter(arrays.__contains__, side):
            self._layouts[role] = infer_side_layout(
                arrays[role], role, explicit_axes.get(role), signal, pilots, self._measure_energy
            )
        self._constant_arrays = {
            role: self._read_array(role)
            for role, layout in self._layouts.items()
            if layout["slot"] == 1
        }
        self._clips_gain = "gain" in self._layouts and gain_unit == "linear"
        if "gain" in self._layouts and gain_unit is None:
            gain_unit = infer_gain_unit(arrays["gain"], self._read_array("gain", slice(1)).real)
        self._is_gain_in_db = "gain" in self._layouts and gain_unit == "db"
        self.pilots = self[:1].pilots
        self.paths = {variable.path for variable in arrays.values()}

    def __len__(self) -> int:
        return self._layouts["y"]["slot"]

    def __getitem__(self, index: slice) -> Slots:
        indices = range(len(self))[index]
        if not isinstance(indices, range) or indices.step != 1:
            raise InputError("a file is read in contiguous ranges of slots, such as [10:20]")
        slot_range = slice(indices.start, indices.start + len(indices))
        arrays = self._constant_arrays | {
            role: self._read_array(role, slot_range)
            for role in self._layouts
            if role not in self._constant_arrays
        }
        if self._is_gain_in_db:
            with np.errstate(over="ignore"):
                arrays["gain"] = 10 ** (arrays["gain"] / 10)
        elif self._clips_gain:
            arrays["gain"] = clip_negative_estimates(arrays["gain"])
        try:
            slots = Slots(**arrays)
        except InputError as error:
            offset = f", counting from slot {slot_range.start}" if slot_range.start else ""
            raise InputError(f"{self._arrays['y'].path}{offset}: {error}") from None
        return slots[slot_range] if len(self) == 1 else slots

    def batches(self, size: int) -> Iterator[Slots]:
        """Yields consecutive ranges of at most `size` slots."""
        value_count = sum(math.prod(self._arrays[role].shape) for role in self._layouts)
        block_size = size * max(1, _BLOCK_VALUES * len(self) // (value_count * size))
        for start in range(0, len(self), block_size):
            yield from self[start : start + block_size].batches(size)

    def describe(self) -> str:
        """Returns how each array was read, and the sizes of the network."""
        descriptions = []
        for role, layout in self._layouts.items():
            variable = self._arrays[role]
            unit = " in dB" if role == "gain" and self._is_gain_in_db else ""
            if layout.sizes and (role not in SIDE_AXES or variable.name != role or unit):
                descriptions.append(f"{variable} as {role} [{layout.text}]{unit}")
        network, window_length = self._network, self._layouts["y"]["symbol"]
        window = f" in a window of {window_length}" * (window_length > network.pilot_length)
        return (
            f"Read {', '.join(descriptions)}: slots {len(self):,}, APs {network.num_aps}, antennas "
            f"{network.num_antennas}, symbols {network.pilot_length}{window}, "
            f"users {network.num_users}"
        )

    def _read_array(self, role: str, slot_range: slice = slice(None)) -> np.ndarray:
        return read_arranged(self._arrays[role], role, self._layouts[role], slot_range)

    def _measure_energy(self) -> UserEnergy:
        """Returns the energies `[slot, ap, user]` in the first slots, summed over antennas."""
        network = self._network
        window_length = self._layouts["y"]["symbol"]
        pilots = build_delayed_pilots(self._read_array("pilots"), window_length)
        values_per_slot = network.num_aps * network.num_antennas * pilots.shape[1]
        y = self._read_array("y", slice(max(1, _SIDE_TEST_VALUES // values_per_slot)))
        slots = Slots(y, pilots)
        vectors = slots.y.swapaxes(2, 3).astype(np.complex128)
        users = UserEnergy.from_signal(vectors, slots.pilots)
        by_delay = users.energy.sum(2).reshape(len(y), network.num_aps, -1, network.num_users)
        return UserEnergy(by_delay.max(2), users.power.sum(2), users.pilot_length)


@contextmanager
def open_slots(
    path: PathLike,
    *,
    axes: str | Sequence[str] = (),
    antennas: int | None = None,
    gain_unit: str | None = None,
    side: Collection[str] = tuple(SIDE_AXES),
    **sources: Source | None,
) -> Iterator[SlotFile]:
    """Opens a .npz, .npy, .mat or HDF5 file of slots without loading it.

    Args:
        path: The file.
        axes: The stored order of y's axes, such as `"symbol,antenna,ap,slot"`, or a list that also
            gives other arrays', such as `["symbol,ap*antenna", "gain=user,ap"]`. By default the
            axes are inferred from the sizes and the signal.
        antennas: The number of antennas per AP.
        gain_unit: `"linear"` or `"db"`. By default it is inferred from the name and the values.
        side: The arrays besides y and the pilots to read, if the file has them.
        **sources: The source of `y`, `pilots`, `active`, `gain`, `noise_power` or `activity_prob`:
            a variable's name, a file, `FILE:VARIABLE`, the values themselves, or `"none"`.

    Yields:
        The open file.

    Raises:
        InputError: If an array is missing or invalid, or its axes or unit are ambiguous.
    """
    for role in sources:
        if role not in AXES:
            raise build_unknown_name_error("array", role, AXES)
    if gain_unit is not None and gain_unit not in GAIN_UNITS:
        raise build_unknown_name_error("gain unit", gain_unit, GAIN_UNITS)
    explicit_axes = parse_axes([axes] if isinstance(axes, str) else axes)
    if antennas is not None:
        antennas = validate_integer("antennas", antennas)
    with ExitStack() as stack:
        path = Path(path).expanduser()
        variables = _open_with_sidecar(path, stack)
        arrays = _find_arrays(path, variables, sources, side, stack)
        stored_axes = {
            role: text
            for role, text in _read_stored_axes(path, variables).items()
            if arrays.get(role) is variables.get(role)
        }
        try:
            file = SlotFile(arrays, stored_axes | explicit_axes, antennas, gain_unit, side)
        except LayoutError as error:
            message = t"{error} ({path} holds {format_variables(variables)})"
            raise LayoutError(message, error.options) from None
        yield file


def load_slots(path: PathLike, **options: Any) -> Slots:
    """Reads all the slots in a file.

    Args:
        path: The file.
        **options: The keyword arguments of `open_slots`.

    Returns:
        The slots, with y as `[slot, ap, symbol, antenna]`.

    Raises:
        InputError: As `open_slots` does, or if the file is too large to read at once.
    """
    with open_slots(path, **options) as file:
        return file[:]


def _open_with_sidecar(path: Path, stack: ExitStack) -> Variables:
    variables = open_variables(path, stack)
    if path.suffix.lower() == ".npy" and len(variables) == 1 and get_sidecar_path(path).is_file():
        return open_variables(get_sidecar_path(path), stack) | {"y": variables[path.stem]}
    return variables


def _read_stored_axes(path: Path, variables: Variables) -> dict[str, str]:
    """Returns the axes that a file written by this package states."""
    if not {FORMAT_KEY, AXES_KEY, "y"} <= variables.keys():
        return {}
    version = get_variable(variables, FORMAT_KEY, path).read().flat[0]
    validate_format_version(str(path), version, FORMAT_VERSION)
    return parse_axes(variables[AXES_KEY].text().strip("\0").split())


def _find_arrays(
    path: Path,
    variables: Variables,
    sources: Mapping[str, Source | None],
    side: Collection[str],
    stack: ExitStack,
) -> dict[str, Variable]:
    """Returns the variable for each role. Roles outside `side` still constrain the layout."""
    arrays = {}
    for role in AXES:
        source = sources.get(role)
        if source is None:
            variable = _find_default_variable(
                variables, role, role not in SIDE_AXES or role in side
            )
            if variable is not None:
                arrays[role] = variable
        elif not (isinstance(source, str) and source == "none"):
            arrays[role] = resolve_source(source, role, path, variables, stack)
    for role, description in (("y", "received symbols"), ("pilots", "pilots")):
        if role not in arrays:
            raise InputError(
                f"{path} holds {format_variables(variables)}",
                remedy=t"name the {description} with {Arguments(**{role: 'VARIABLE'})}"
                t"{' or FILE' * (role == 'pilots')}",
            )
    y = arrays["y"]
    if not y.is_complex and not (has_trailing_parts(y, "y") and y.dtype.kind in "if"):
        raise InputError(
            f"{y} in {y.path} is real ({y.dtype}): received symbols must be complex, or signed "
            "with a last axis of (real, imaginary)"
        )
    return arrays


def _find_default_variable(variables: Variables, role: str, is_used: bool) -> Variable | None:
    try:
        variable = find_by_alias(variables, role)
    except InputError:
        if is_used:
            raise
        return None
    return variable or (get_single_variable(variables) if role == "y" else None)
