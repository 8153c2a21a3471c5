"""The paper's Fig. 3 and Fig. 4."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from cfdetect.result.formatting import format_side_information
from paper_reproduction.curves import extract_columns, interpolate_detection
from paper_reproduction.settings import (
    ANTENNAS,
    APS,
    BASE_APS,
    FALSE_ALARMS,
    PUBLISHED_DETECTION,
    PUBLISHED_FALSE_ALARM,
)

LINE_STYLES = {"cnn": "-", "widened": ":", "covariance": "--"}


def plot_figure_3(curves):
    """Plots detection against false-alarm rate at 20 APs."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for (detector, style), antennas in itertools.product(LINE_STYLES.items(), ANTENNAS):
        if curve := curves.get((detector, antennas, BASE_APS)):
            side_information = format_side_information(curve[0]["knows"], 0, "given ")
            label = f"{detector}, N = {antennas} ({side_information})"
            axes.plot(*extract_columns(curve)[:2], style, color=f"C{antennas - 1}", label=label)
    for antennas, rate in PUBLISHED_FALSE_ALARM.items():
        mark_published(axes, rate, 0.9, "cnn", antennas)
    for (detector, antennas, aps, rate), value in PUBLISHED_DETECTION.items():
        if aps == BASE_APS:
            mark_published(axes, rate, value, detector, antennas)
    axes.set(xscale="log", xlim=(1e-4, 1), xlabel="Probability of false alarm")
    return add_legend_and_grid(figure)


def plot_figure_4(curves):
    """Plots detection against the number of APs, with one panel per false-alarm rate."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, rate in zip(panels, FALSE_ALARMS, strict=True):
        for name, antennas in itertools.product(("cnn", "widened"), ANTENNAS):
            if measured_aps := [aps for aps in APS if (name, antennas, aps) in curves]:
                values = [
                    interpolate_detection(curves[name, antennas, aps], rate) for aps in measured_aps
                ]
                value, low, high = np.transpose(values)
                style = {"color": f"C{antennas - 1}", "label": f"{name}, N = {antennas}"}
                errors = [value - low, high - value]
                axes.errorbar(measured_aps, value, errors, fmt=f".{LINE_STYLES[name]}", **style)
        for (detector, antennas, aps, operating_point), value in PUBLISHED_DETECTION.items():
            if operating_point == rate:
                mark_published(axes, aps, value, detector, antennas)
        axes.set(xticks=APS, xlim=(8, 42), xlabel="Number of APs, M", title=f"False alarm {rate:g}")
    return add_legend_and_grid(figure)


def mark_published(axes, x, y, detector, antennas):
    marker = "*" if detector == "cnn" else "x"
    axes.plot(x, y, marker, markersize=9, color=f"C{antennas - 1}")


def add_legend_and_grid(figure):
    first_axes = figure.axes[0]
    first_axes.set(ylim=(0, 1.02), ylabel="Probability of detection")
    first_axes.plot([], [], "k*", label="cnn, as published")
    if len(figure.axes) == 1:
        first_axes.plot([], [], "kx", label="covariance, as published")
    figure.legend(
        *first_axes.get_legend_handles_labels(), loc="outside right upper", fontsize="small"
    )
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure
