"""The ROC figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from cfdetect.plots.style import (
    add_title_and_legend,
    build_legend_prefixes,
    create_figure,
    get_line_style,
)
from cfdetect.result import Result
from cfdetect.result.formatting import format_side_information
from cfdetect.result.roc import MIN_FALSE_ALARMS, Scores

# ROC vertices that are closer than this on both axes are merged.
_MIN_VERTEX_SPACING_DECADES = 1e-3
_MARKER_SPACING = 0.18


def plot_roc(*results: Result, linear: bool = False, labels: Sequence[str] | None = None) -> Figure:
    """Plots miss rate against false-alarm rate on log axes, over the resolved rates.

    A curve with no misses is drawn at its own offset in a shaded band below the axis.

    Args:
        *results: One or more results of `evaluate`.
        linear: Plots the probability of detection on a linear axis instead.
        labels: A name for each result. By default, its scenario.

    Returns:
        The figure.

    Raises:
        InputError: If there is no result, or the number of labels differs.
    """
    title, prefixes = build_legend_prefixes([result.source for result in results], labels)
    curves = [
        (result_index, label, measurement)
        for result_index, result in enumerate(results)
        for label, measurement in result.detectors.items()
    ]
    names = list(dict.fromkeys(label for _, label, _ in curves))
    figure, (axes,) = create_figure(1, 4.6, len(curves))
    staircases = [_compute_staircase(measurement.scores) for _, _, measurement in curves]
    zero_miss_indices = [
        curve_index for curve_index, (_, miss) in enumerate(staircases) if miss[-2] == 0
    ]
    max_active_count = max(measurement.scores.active.total for _, _, measurement in curves)
    floor = 0.7 / max_active_count
    log_offset = np.log10(1 / floor) / max(24, 3 * len(zero_miss_indices))
    legend = []
    for curve_index, (result_index, label, measurement) in enumerate(curves):
        false_alarm, miss = staircases[curve_index]
        colour = names.index(label) if len(names) > 1 else result_index
        style = get_line_style(
            measurement.needs, colour, colour if len(results) == 1 else curve_index
        )
        style["markevery"] = (_MARKER_SPACING * (curve_index + 0.5) / len(curves), _MARKER_SPACING)
        y_position = (
            floor * 10 ** (-log_offset * (zero_miss_indices.index(curve_index) + 1))
            if curve_index in zero_miss_indices
            else floor
        )
        y_values = 1 - miss if linear else np.where(miss > 0, miss, y_position)
        (line,) = axes.plot(false_alarm, y_values, **style)
        note = "" if miss[0] else "; no misses"
        side_information = format_side_information(
            measurement.knows, measurement.adapt_slots, "given "
        )
        legend.append((line, f"{prefixes[result_index]}{label} ({side_information}{note})"))
    axes.set(xscale="log", xlabel="False-alarm rate", xlim=(min(x[0] for x, _ in staircases), 1))
    if linear:
        axes.set(ylabel="Probability of detection", ylim=(0, 1.03))
    else:
        _configure_log_axis(axes, floor, floor * 10 ** (-log_offset * (len(zero_miss_indices) + 1)))
    return add_title_and_legend(figure, title, legend)


def _compute_staircase(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Returns the step function of `miss_rate`, with intermediate points for markers."""
    false_alarm, miss = scores.roc()
    cells = np.round(
        np.log10(np.stack([false_alarm, miss]).clip(min=1e-12)) / _MIN_VERTEX_SPACING_DECADES
    )
    vertices = false_alarm[1:][np.diff(cells).any(axis=0)]
    min_rate = min(MIN_FALSE_ALARMS / scores.inactive.total, 0.5)
    rates = np.union1d(vertices[vertices > min_rate], np.geomspace(min_rate, 1, 400))
    y_values = miss[false_alarm.searchsorted(rates, "right") - 1]
    return rates.repeat(2)[1:-1], y_values.repeat(2)[:-2]


def _configure_log_axis(axes: Axes, floor: float, bottom: float) -> None:
    """Labels the rates above `floor`, and shades the zero-miss band below it."""
    axes.set(yscale="log", ylabel="Miss rate", ylim=(bottom, 1.2))
    axes.axhspan(bottom, floor, color="0.92", linewidth=0, zorder=1.6)
    exponents = [exponent for exponent in range(0, -13, -1) if 10.0**exponent > floor]
    ticks = {10.0**exponent: rf"$\mathdefault{{10^{{{exponent}}}}}$" for exponent in exponents}
    ticks[np.sqrt(floor * bottom)] = "no\nmisses"
    axes.set_yticks(list(ticks), list(ticks.values()))
    minor = np.outer(np.arange(2, 10), 0.1 ** np.arange(1, 14)).ravel()
    axes.yaxis.set_minor_locator(FixedLocator(minor[minor > floor].tolist()))
    axes.tick_params(axis="y", which="minor", labelleft=False)
