"""The figure of a sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from cfdetect.errors import InputError
from cfdetect.plots.style import (
    add_title_and_legend,
    build_legend_prefixes,
    create_figure,
    get_line_style,
)
from cfdetect.result.formatting import Row, format_side_information
from cfdetect.result.sweep_result import SweepResult, format_field_value

_AXIS_NAMES = {
    "num_aps": "Number of APs",
    "num_antennas": "Antennas per AP",
    "num_users": "Number of users",
    "pilot_length": "Pilot length",
    "activity_prob": "Activity probability",
    "gain_error_db": "Large-scale fading error (dB)",
    "delay_symbols": "Delay (symbols)",
    "delay_spread_symbols": "Delay spread (symbols)",
    "frequency_offset_cycles": "Frequency offset (cycles)",
}
_UPPER_BOUND_STYLE: dict[str, Any] = {
    "marker": "v",
    "markerfacecolor": "white",
    "linestyle": "none",
}
_MAX_TICKS = 8


def plot_sweep(
    *sweeps: SweepResult, linear: bool = False, labels: Sequence[str] | None = None
) -> Figure:
    """Plots miss rate against the first swept field, with one panel per false-alarm rate.

    Each detector has a curve for each value of the second field. Bars are 95% intervals, and a
    hollow triangle is the upper bound at a point with no misses.

    Args:
        *sweeps: One or more results of `sweep`.
        linear: Plots the probability of detection on a linear axis instead.
        labels: A name for each sweep. By default, its scenario.

    Returns:
        The figure.

    Raises:
        InputError: If the sweeps have no metrics, or differ in their first field.
    """
    title, prefixes = build_legend_prefixes([sweep.source for sweep in sweeps], labels)
    field = sweeps[0].fields[0]
    if any(sweep.fields[0] != field for sweep in sweeps):
        raise InputError("sweeps in one plot must have the same first field")
    # For each (detector, variant): its `needs`, and its rows with the first field's value.
    curves: dict[tuple[str, str], tuple[list[str], list[tuple[Any, Row]]]] = {}
    for prefix, sweep in zip(prefixes, sweeps, strict=True):
        for (first, *second), rows, *_ in sweep.points:
            variant = prefix + "".join(
                f"{sweep.fields[1]}={format_field_value(value)}: " for value in second
            )
            for row in rows:
                curve = curves.setdefault((row.detector, variant), (sweep.needs[row.detector], []))
                curve[1].append((first, row))
    all_pairs = [pair for _, pairs in curves.values() for pair in pairs]
    if not all_pairs:
        raise InputError("the sweep has no metrics to plot")
    rates = sorted({row.false_alarm for _, row in all_pairs}, reverse=True)
    x_positions = _compute_x_positions([value for value, _ in all_pairs])
    names, variants = (list(dict.fromkeys(keys)) for keys in zip(*curves, strict=True))

    figure, panels = create_figure(len(rates), 3.9, len(curves) + 1)
    legend = []
    for curve_index, ((label, variant), (needs, pairs)) in enumerate(curves.items()):
        colour = names.index(label) if len(names) > 1 else variants.index(variant)
        style = get_line_style(
            needs, colour, variants.index(variant) if len(variants) > 1 else curve_index
        )
        points = sorted(
            ((x_positions[format_field_value(value)], row) for value, row in pairs),
            key=lambda point: point[0],
        )
        x_offset_points = min(3, 24 / len(curves)) * (curve_index - (len(curves) - 1) / 2)
        for axes, rate in zip(panels, rates, strict=True):
            draw_curve(
                axes,
                [point for point in points if point[1].false_alarm == rate],
                style,
                linear,
                x_offset_points,
            )
        side_information = format_side_information(
            pairs[0][1].knows, pairs[0][1].adapt_slots, "given "
        )
        legend.append((Line2D([], [], **style), f"{variant}{label} ({side_information})"))
    for axes, rate in zip(panels, rates, strict=True):
        axes.set_title(f"False-alarm rate {rate:g}", fontsize=10)
        _configure_x_axis(axes, field, x_positions)
    if linear:
        panels[0].set(ylabel="Probability of detection")
    else:
        panels[0].set(ylabel="Miss rate", yscale="log")
        min_rate = min(row.miss_rate or row.high for _, row in all_pairs)
        panels[0].set_ylim(min_rate / 3, min(3 * max(row.high for _, row in all_pairs), 1.3))
        if any(row.misses == 0 for _, row in all_pairs):
            legend.append(build_upper_bound_legend())
    return add_title_and_legend(figure, title, legend)


def build_upper_bound_legend() -> tuple[Line2D, str]:
    """Returns the legend entry for the zero-miss markers of `draw_curve`."""
    return Line2D([], [], color="0.3", **_UPPER_BOUND_STYLE), "no misses: upper bound"


def draw_curve(
    axes: Axes,
    points: list[tuple[float, Row]],
    style: dict[str, Any],
    linear: bool,
    x_offset_points: float,
) -> None:
    """Draws one curve. Zero-miss markers are shifted by `x_offset_points` to avoid overlap."""
    table = [(x, row.miss_rate, row.low, row.high) for x, row in points]
    x, miss, low, high = np.reshape(table, (-1, 4)).T
    has_misses = miss > 0
    if linear:
        y_values, low, high = 1 - miss, 1 - low, 1 - high
    else:
        y_values = np.where(has_misses, miss, high)
    axes.plot(x, y_values, markevery=np.flatnonzero(has_misses).tolist(), **style)
    axes.vlines(
        x[has_misses], low[has_misses], high[has_misses], color=style["color"], linewidth=0.8
    )
    shifted_transform = axes.transData + ScaledTranslation(
        x_offset_points / 72, 0, axes.figure.dpi_scale_trans
    )
    marker_style = style | ({"linestyle": "none"} if linear else _UPPER_BOUND_STYLE)
    axes.plot(
        x[~has_misses], y_values[~has_misses], transform=shifted_transform, zorder=3, **marker_style
    )


def _compute_x_positions(values: list[Any]) -> dict[str, float]:
    """Returns the x position of each value: the value if all are numeric, or else its index."""
    distinct = {format_field_value(value): value for value in values}
    if all(type(value) in (int, float) for value in values):
        return distinct
    return {text: position for position, text in enumerate(distinct)}


def _configure_x_axis(axes: Axes, field: str, x_positions: dict[str, float]) -> None:
    axes.set_xlabel(_AXIS_NAMES.get(field, field), parse_math=False, usetex=False)
    axes.margins(x=0.09)
    ticks = np.array(list(x_positions.values()), float)
    if any(text != format_field_value(position) for text, position in x_positions.items()):
        axes.set_xticks(ticks, x_positions, rotation=30, ha="right", parse_math=False, usetex=False)
    elif np.all(np.diff(np.sort(ticks)) * _MAX_TICKS >= np.ptp(ticks)):
        axes.set_xticks(ticks)
