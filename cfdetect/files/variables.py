"""Selecting the variable for a role, such as `y` or `pilots`, from one file or several."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike, expand_path
from cfdetect.errors import Arguments, InputError, join_alternatives
from cfdetect.files.formats import Variable, open_variables
from cfdetect.files.formats.base import Index
from cfdetect.files.formats.matlab import stack_elements
from cfdetect.slots import SIDE_ARRAYS

# The lower-case names that are recognised in addition to the name of the role.
ALIASES = {"pilots": ("s", "phi")} | {name: each.file_aliases for name, each in SIDE_ARRAYS.items()}

_REQUIRED_ROLES = ("y", "pilots")
_PER_USER_ROLES = {
    name for name, each in SIDE_ARRAYS.items() if each.is_per_slot and "user" in each.axes
}
_MAX_LISTED_VARIABLES = 20
# Larger arrays are not compared by value, since that would load them.
_MAX_COMPARED_VALUES = 2**22
# Axes this short (antennas, real and imaginary parts) match unrelated small matrices by chance.
_MAX_INCIDENTAL_LENGTH = 4
_SUBSCRIPT = re.compile(r"\([\d,]+\)|\{[\d,]+\}")

type Variables = dict[str, Variable]
type Source = PathLike | ArrayLike


def read_table(source: PathLike, role: str = "table") -> np.ndarray:
    """Reads a real or complex table from CSV, `.npy`, `.npz`, `.mat` or HDF5.

    Args:
        source: `FILE`, or `FILE:VARIABLE`.
        role: The name to search for if `source` is a file with several variables.

    Returns:
        An array with two axes.

    Raises:
        InputError: The file is unreadable, the variable is ambiguous, or it is not a table.
    """
    with ExitStack() as stack:
        variable = find_in_file(source, role, stack)
        if len(variable.shape) > 2:
            raise InputError(f"{variable} in {variable.path} must be a table with two axes")
        return np.array(variable.read(), ndmin=2)


def read_decoys(source: PathLike, pilot_length: int) -> np.ndarray:
    """Reads unassigned pilots with `read_table`, in either orientation, as `[symbol, sequence]`."""
    table = read_table(source, "decoys")
    return table.T if len(table) != pilot_length == table.shape[1] else table


def find_in_file(source: PathLike, role: str, stack: ExitStack) -> Variable:
    """Returns the variable at `FILE:VARIABLE`, or the variable for `role` in `FILE`."""
    path, name = split_source(source)
    variables = open_variables(path, stack)
    if name:
        return _adapt_to_role(get_variable(variables, name, path), role)
    if candidates := _list_candidates(variables, role):
        return _select_candidate(candidates, variables, role, f"{path}:")
    if variable := get_single_variable(variables):
        return _adapt_to_role(variable, role)
    raise InputError(
        f"{path} holds {format_variables(variables)}: name the {role} as {path}:VARIABLE"
    )


def resolve_source(
    source: Source, role: str, main_path: Path, variables: Variables, stack: ExitStack
) -> Variable:
    """Resolves an option's value: one of the `variables` of `main_path`, a file, or an array."""
    if isinstance(source, str) and (
        source in variables or source.isidentifier() or _SUBSCRIPT.sub("", source) in variables
    ):
        return _adapt_to_role(get_variable(variables, source, main_path), role)
    if isinstance(source, str | Path):
        return find_in_file(source, role, stack)
    return _validate_numeric(Variable.from_array(main_path, role, np.asarray(source)))


def split_source(source: PathLike) -> tuple[Path, str]:
    """Splits `FILE:VARIABLE`, and expands `~`. The variable name is empty for a plain path."""
    file_name, _, name = str(source).rpartition(":")
    if expand_path(source).exists() or not expand_path(file_name).is_file():
        return expand_path(source), ""
    return expand_path(file_name), name


def get_variable(variables: Variables, name: str, path: Path) -> Variable:
    """Returns the numeric variable `name`, which may be an element such as `ap(2).rx` or `Y{2}`."""
    if name in variables:
        return _validate_numeric(variables[name])
    stacked = variables.get(_SUBSCRIPT.sub("", name))
    if stacked is not None and stacked.list_elements is not None:
        for element in stacked.list_elements():
            if element.name == name and 0 not in element.shape:
                return _validate_numeric(element)
    raise InputError(f"{path} has no variable {name!r}: it holds {format_variables(variables)}")


def find_by_alias(variables: Variables, role: str) -> Variable | None:
    """Finds the variable whose name, at any depth of groups or structs, is an alias of `role`.

    A workspace often reuses these names, so variables whose class or size rules them out are
    skipped.

    Returns:
        The variable, or None if there is none.

    Raises:
        InputError: Several different variables fit, or the best match is not a numeric array.
    """
    candidates = _list_candidates(variables, role)
    if role not in _REQUIRED_ROLES:
        candidates = [candidate for candidate in candidates if candidate.is_numeric]
    if role in _PER_USER_ROLES:
        candidates = [each for each in candidates if _may_have_user_axis(each, variables)]
    return _select_candidate(candidates, variables, role) if candidates else None


def get_single_variable(variables: Variables) -> Variable | None:
    """Returns the only variable other than text, or None if there is not exactly one."""
    arrays = {each.storage_id: each for each in variables.values() if each.dtype.kind not in "SU"}
    return _validate_numeric(*arrays.values()) if len(arrays) == 1 else None


def format_variables(variables: Variables) -> str:
    """Lists names and shapes for a message. If there are too many, it lists the largest arrays."""
    listed = list(variables.values())
    suffix = ""
    if len(listed) > _MAX_LISTED_VARIABLES:
        listed.sort(key=lambda each: each.is_numeric * math.prod(each.shape), reverse=True)
        listed, suffix = listed[:_MAX_LISTED_VARIABLES], ", ..."
    return ", ".join(" ".join(str(variable).split()) for variable in listed) + suffix or "no arrays"


def _list_candidates(variables: Variables, role: str) -> list[Variable]:
    names = (role, *ALIASES.get(role, ()))
    return [each for name, each in variables.items() if _get_base_name(name).lower() in names]


def _select_candidate(
    candidates: list[Variable], variables: Variables, role: str, option_prefix: str = ""
) -> Variable:
    """Returns the one candidate that fits `role`, or raises an error that lists the options."""
    candidates = _filter_candidates(candidates, variables, role)
    # A ragged complex cell array is probably the capture, so it must not be skipped silently.
    candidates = _prefer(candidates, lambda each: each.is_complex or _is_stackable(each))
    first, *others = sorted(candidates, key=lambda each: len(each.name))
    if not first.is_numeric or all(_are_duplicates(first, other, role) for other in others):
        return _adapt_to_role(_validate_numeric(first), role)
    options = [Arguments(**{role: option_prefix + each.name}) for each in candidates]
    raise InputError(
        f"{first.path} holds {format_variables(variables)}",
        remedy=t"add {join_alternatives(options)}",
    )


def _filter_candidates(
    candidates: list[Variable], variables: Variables, role: str
) -> list[Variable]:
    """Keeps the best candidates, given that the signal and the pilots share the symbol axis."""
    candidates = _filter_by_class_and_rank(candidates, role)
    if role not in _REQUIRED_ROLES:
        return candidates
    other_role = "pilots" if role == "y" else "y"
    others = _filter_by_class_and_rank(_list_candidates(variables, other_role), other_role)
    lengths = _collect_axis_lengths(others)
    candidates = _prefer(candidates, lambda each: not lengths.isdisjoint(each.shape))
    long_lengths = _collect_axis_lengths(others, _MAX_INCIDENTAL_LENGTH + 1)
    return _prefer(candidates, lambda each: not long_lengths.isdisjoint(each.shape))


def _filter_by_class_and_rank(candidates: list[Variable], role: str) -> list[Variable]:
    """Keeps the candidates that are most similar to a valid array for `role`."""
    candidates = _prefer(candidates, lambda each: each.is_numeric)
    candidates = _prefer(candidates, lambda each: math.prod(each.shape) > 1)
    if role in _REQUIRED_ROLES:
        candidates = _prefer(candidates, lambda each: _count_nonsingleton_axes(each.shape) > 1)
    if role == "y":
        candidates = _prefer(candidates, _may_be_complex_signal)
    return candidates


def _prefer(candidates: list[Variable], predicate: Callable[[Variable], bool]) -> list[Variable]:
    """Filters by `predicate`, unless that would leave no candidate."""
    return list(filter(predicate, candidates)) or candidates


def _may_be_complex_signal(variable: Variable) -> bool:
    # The dtype of a stacked variable is that of its first element, until it is validated.
    with suppress(InputError):
        variable = stack_elements(variable)
    has_parts_axis = len(variable.shape) > 2 and variable.shape[-1] == 2
    return variable.is_complex or (has_parts_axis and variable.dtype.kind in "if")


def _may_have_user_axis(variable: Variable, variables: Variables) -> bool:
    """Tests whether the size of `variable` is related to those of the signal and the pilots.

    A matrix with a single matching axis is accepted, so that a wrong size is reported as an error.
    """
    signals, pilot_matrices = (
        _filter_candidates(_list_candidates(variables, role), variables, role)
        for role in _REQUIRED_ROLES
    )
    signal_lengths = _collect_axis_lengths(signals)
    pilot_matrices = [
        each for each in pilot_matrices if signal_lengths & _collect_axis_lengths([each])
    ]
    axis_count = _count_nonsingleton_axes(variable.shape)
    if not pilot_matrices:
        return axis_count > 0
    if any(1 in pilots.shape[:2] for pilots in pilot_matrices):  # There is a single user.
        return True
    lengths = _collect_axis_lengths(pilot_matrices)
    if axis_count > 1:
        lengths |= _collect_axis_lengths(signals, _MAX_INCIDENTAL_LENGTH + 1)
    return not lengths.isdisjoint(variable.shape)


def _collect_axis_lengths(variables: Iterable[Variable], minimum: int = 2) -> set[int]:
    shapes = [variable.shape for variable in variables if variable.is_numeric]
    return {length for shape in shapes for length in shape if length >= minimum}


def _count_nonsingleton_axes(shape: tuple[int, ...]) -> int:
    return sum(length > 1 for length in shape)


def _is_stackable(variable: Variable) -> bool:
    try:
        stack_elements(variable)
    except InputError:
        return False
    return True


def _are_duplicates(first: Variable, second: Variable, role: str) -> bool:
    """Tests for links to one array, or for equal copies such as `S` and `config.S`."""
    if first.storage_id == second.storage_id:
        return True
    if _get_base_name(first.name) != _get_base_name(second.name):
        return False
    try:
        first, second = (_adapt_to_role(_validate_numeric(each), role) for each in (first, second))
    except InputError:
        return False
    is_comparable = first.shape == second.shape and math.prod(first.shape) <= _MAX_COMPARED_VALUES
    return is_comparable and np.array_equal(first.read(), second.read(), equal_nan=True)


def _get_base_name(name: str) -> str:
    return re.split("[./]", name)[-1]


def _validate_numeric(variable: Variable) -> Variable:
    variable = stack_elements(variable)
    if not variable.is_numeric:
        raise InputError(
            f"{variable.name} in {variable.path} is not a numeric array: it holds "
            f"{variable.content}. Save it as a numeric array, or select another variable"
        )
    return variable


def _adapt_to_role(variable: Variable, role: str) -> Variable:
    """Removes the axes of a stacked variable that carry no information for `role`."""
    if variable.list_elements is None or role == "y":
        return variable
    first, *others = variable.list_elements()
    if role == "pilots" and _count_nonsingleton_axes(first.shape) > 1:
        # Each AP or slot has its own copy of the pilot matrix.
        for other in others:
            if not np.array_equal(first.read(), other.read()):
                raise InputError(
                    f"{other.name} in {variable.path} differs from {first.name}, but all slots and "
                    "APs must share one pilot matrix"
                )
        return first
    return _remove_singleton_axes(variable)


def _remove_singleton_axes(variable: Variable) -> Variable:
    singleton_axes = tuple(axis for axis, length in enumerate(variable.shape) if length == 1)

    def fetch(index: Index) -> np.ndarray:
        parts = iter(index)
        full_index = tuple(next(parts) if length > 1 else slice(None) for length in variable.shape)
        return variable.fetch(full_index).squeeze(singleton_axes)

    shape = tuple(length for length in variable.shape if length > 1)
    return dataclasses.replace(variable, shape=shape, fetch=fetch, list_elements=None)
