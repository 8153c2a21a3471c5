"""Inference of the layouts of labels, gains and other side information."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from cfdetect.errors import Arguments
from cfdetect.files.axis_evidence import Evidence, weigh_against_best
from cfdetect.files.axis_statistics import Estimate, UserEnergy, estimate_rank_correlation
from cfdetect.files.formats import Variable
from cfdetect.files.layout import (
    AXES,
    AXES_ARGUMENT,
    Layout,
    LayoutError,
    LayoutOption,
    build_ambiguity_error,
    has_native_name,
    read_arranged,
)

# The number of trailing axes that an array cannot omit.
_MIN_RANK = {"active": 2, "gain": 2, "true_gain": 2}
# Testing a layout reads the array across its stored order, so larger arrays are not tested.
_MAX_TESTED_ELEMENTS = 2**24


def list_side_layouts(
    variable: Variable, role: str, explicit_axes: str | None, signal: Layout, pilots: Layout
) -> list[Layout]:
    """Lists the layouts that the sizes allow. An array may omit its leading axes."""
    sizes = dict(signal.sizes + pilots.sizes)
    axes = AXES[role]
    subsets = [axes[n:] for n in range(len(axes) - _MIN_RANK.get(role, 0) + 1)]
    orders = [order for subset in subsets for order in itertools.permutations(subset)]
    stored_sizes = [size for size in variable.shape if size > 1]
    layouts = []
    for order in [tuple(explicit_axes.split(","))] if explicit_axes else orders:
        long_axes = [(axis, sizes[axis]) for axis in order if axis in sizes]
        if [size for _, size in long_axes] == stored_sizes:
            layouts.append(Layout(tuple(long_axes), ",".join(dict(long_axes))))
    return list(dict.fromkeys(layouts))


def infer_side_layout(
    variable: Variable,
    role: str,
    explicit_axes: str | None,
    signal: Layout,
    pilots: Layout,
    measure_energy: Callable[[], UserEnergy],
) -> Layout:
    """Infers the layout of side information.

    Where sizes coincide, the layout is the one whose values correlate with the received energies.

    Args:
        variable: The stored array.
        role: A key of `SIDE_AXES`.
        explicit_axes: The axes that the user or the file states, if any.
        signal: The layout of y.
        pilots: The layout of the pilots.
        measure_energy: Returns the energies `[slot, ap, user]` in the first slots.

    Returns:
        The layout.

    Raises:
        LayoutError: If no layout fits, or the data does not decide between several.
    """
    layouts = list_side_layouts(variable, role, explicit_axes, signal, pilots)
    if not layouts:
        sizes = dict(signal.sizes + pilots.sizes)
        expected = ", ".join(f"{sizes.get(axis, 1)} {axis}s" for axis in AXES[role])
        axes = f" [{explicit_axes}]" if explicit_axes else ""
        raise LayoutError(
            t"{variable} does not fit as the {role}{axes} of {expected}: check {AXES_ARGUMENT}, or "
            t"name another array or none with {Arguments(**{role: None})}"
        )
    evidence = dict.fromkeys(layouts, Evidence.NONE)
    if len(layouts) > 1 and math.prod(variable.shape) <= _MAX_TESTED_ELEMENTS:
        evidence = _weigh_layouts(variable, role, layouts, measure_energy())
    layouts = [layout for layout, grade in evidence.items() if grade < Evidence.STRONG]
    if len(layouts) == 1:
        return layouts[0]
    for layout in layouts:
        is_native = list(dict(layout.sizes)) == [axis for axis in AXES[role] if layout[axis] > 1]
        if is_native and has_native_name(variable, role) and evidence[layout] == Evidence.NONE:
            return layout
    options = [LayoutOption((f"{role}={layout.text}",)) for layout in layouts]
    raise build_ambiguity_error(variable, options)


def _weigh_layouts(
    variable: Variable, role: str, layouts: list[Layout], users: UserEnergy
) -> dict[Layout, Evidence]:
    """Returns the evidence against each layout, with one entry for those of equal values."""
    arrays: dict[Layout, np.ndarray] = {}
    for layout in layouts:
        values = read_arranged(variable, role, layout).real
        if not any(np.array_equal(values, other) for other in arrays.values()):
            arrays[layout] = values
    estimates = {layout: _correlate(values, role, users) for layout, values in arrays.items()}
    best = max(estimates.values(), key=lambda estimate: estimate.value)
    return {layout: weigh_against_best(estimate, best) for layout, estimate in estimates.items()}


def _correlate(values: np.ndarray, role: str, users: UserEnergy) -> Estimate:
    if "user" not in AXES[role]:
        # The weakest matched-filter outputs measure the noise.
        measured = np.quantile(users.energy, 0.25, axis=-1)
    elif "ap" not in AXES[role]:
        measured = users.fraction.sum(axis=1)
    else:
        measured = users.fraction
    if len(values) == 1:
        measured = measured.mean(axis=0, keepdims=True)
    return estimate_rank_correlation(values[: len(measured)], measured)
