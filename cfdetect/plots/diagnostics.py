"""The one-page diagnostic figure of a detection run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cfdetect.plots.style import COLOURS

if TYPE_CHECKING:
    from cfdetect.detection.offset_estimation import RangeEstimate

_MAX_COLUMN_COUNT = 400
_HISTOGRAM_BIN_COUNT = 80


def plot_diagnostics(
    timing_metrics: Sequence[np.ndarray | None],
    period_samples: float,
    offset_estimate: RangeEstimate,
    scores: np.ndarray,
    threshold: float,
    detections: np.ndarray,
    slot_count: int,
    first_index: int = 0,
) -> Figure:
    """Plots the timing metrics, the offset profile, the scores and the activity over time.

    Args:
        timing_metrics: `Radio.timing_metric` of each AP.
        period_samples: The slot period that they span.
        offset_estimate: The result of `estimate_offset_range`.
        scores: `[slot, user]`, for all slots or a sample of them.
        threshold: The detection threshold.
        detections: The (slot, user) of each detection, `[detection, 2]`.
        slot_count: The number of slots.
        first_index: The number of the first AP, slot and user.

    Returns:
        The figure.
    """
    figure = Figure(figsize=(11, 8), layout="constrained")
    (timing_axes, offset_axes), (score_axes, activity_axes) = figure.subplots(2, 2)
    _plot_timing(timing_axes, timing_metrics, period_samples, first_index)
    _plot_offsets(offset_axes, offset_estimate)
    _plot_scores(score_axes, scores, threshold)
    _plot_activity(activity_axes, detections, slot_count, scores.shape[1], first_index)
    return figure


def _plot_timing(
    axes: Axes, metrics: Sequence[np.ndarray | None], period_samples: float, first_index: int
) -> None:
    for ap, metric in enumerate(metrics, first_index):
        if metric is None:
            continue
        times = np.fft.fftshift(np.fft.fftfreq(len(metric))) * period_samples
        heights = 0.9 * np.fft.fftshift(metric) / max(metric.max(), 1)
        axes.plot(times, ap + heights, color=COLOURS[ap % len(COLOURS)], linewidth=0.8)
        axes.text(period_samples / 2, ap, f" {metric.max():.0f}", fontsize=7, va="center")
    axes.set(
        title="Timing metric (right: peak, in standard deviations)",
        xlabel="Time from the peak (samples)",
        ylabel="AP",
        xlim=(-0.5 * period_samples, 0.58 * period_samples),
        ylim=(first_index - 0.5, first_index + len(metrics)),
    )
    axes.locator_params("y", integer=True, min_n_ticks=1)


def _plot_offsets(axes: Axes, estimate: RangeEstimate) -> None:
    profiles = {
        "Time shift (symbols)": estimate.shift_profile,
        "Phase ramp (cycles)": estimate.ramp_profile,
    }
    for (label, profile), colour in zip(profiles.items(), COLOURS, strict=False):
        if profile.any():
            axes.plot(estimate.trial_offsets, profile, color=colour, label=label)
    if axes.lines:
        axes.legend(frameon=False)
    else:
        axes.text(0.5, 0.5, "Too little signal", ha="center", transform=axes.transAxes)
    axes.set(title="Offset profile after synchronization", xlabel="Offset", ylabel="Pilot fit")


def _plot_scores(axes: Axes, scores: np.ndarray, threshold: float) -> None:
    if np.isfinite(scores).any():
        axes.hist(scores[np.isfinite(scores)], _HISTOGRAM_BIN_COUNT, log=True, color=COLOURS[0])
    axes.axvline(threshold, color=COLOURS[1], label=f"Threshold {threshold:.4g}")
    axes.legend(frameon=False)
    axes.set(title="Scores", xlabel="Score", ylabel="Count")


def _plot_activity(
    axes: Axes, detections: np.ndarray, slot_count: int, user_count: int, first_index: int
) -> None:
    slot_edges = np.linspace(0, slot_count, min(slot_count, _MAX_COLUMN_COUNT) + 1).round()
    edges = (slot_edges, np.arange(user_count + 1))
    counts = np.histogram2d(detections[:, 0], detections[:, 1], edges)[0]
    low = first_index - 0.5
    image = axes.imshow(
        counts.T / np.diff(slot_edges),
        cmap="Greys",
        vmin=0,
        vmax=1,
        aspect="auto",
        origin="lower",
        extent=(low, low + slot_count, low, low + user_count),
    )
    axes.figure.colorbar(image, ax=axes, label="Fraction of slots declared active")
    axes.set(title="Activity", xlabel="Slot", ylabel="User")
