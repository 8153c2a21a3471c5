"""The figure of the `adaptive` detector's site estimates."""

from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cfdetect.plots.style import COLOURS

if TYPE_CHECKING:
    from cfdetect.detectors.adaptive import AdaptiveDetector


def plot_site(site: AdaptiveDetector) -> Figure:
    """Plots the estimated gains `[ap, user]` in dB, noise powers and activity probabilities.

    Args:
        site: An `adaptive` detector after adaptation.

    Returns:
        The figure.
    """
    gain_db, noise_db = 10 * np.log10(site.gain), 10 * np.log10(site.noise_power)
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    (activity_axes, unused_axes), (gain_axes, noise_axes) = figure.subplots(
        2, 2, sharex="col", sharey="row", width_ratios=(6, 1), height_ratios=(1, 3)
    )
    unused_axes.remove()
    colour_map = mpl.colormaps["viridis"].with_extremes(bad="0.85")
    image = gain_axes.imshow(gain_db, cmap=colour_map, aspect="auto", interpolation="nearest")
    figure.colorbar(image, ax=noise_axes, label="Gain (dB); grey if never observed")
    gain_axes.set(xlabel="User", ylabel="AP")
    for axis in (gain_axes.xaxis, gain_axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    activity_axes.plot(site.activity_prob, ".", color=COLOURS[0], markersize=3)
    activity_axes.set(ylabel="Activity rate", ylim=(0, None))
    noise_axes.plot(noise_db, range(len(noise_db)), ".", color=COLOURS[0])
    noise_axes.set(xlabel="Noise power (dB)")
    state = "fixed" if site.site_is_fixed else "not found to be fixed, so the gains are not used"
    figure.suptitle(f"The site after {site.slots_seen:,} slots: {state}", fontsize=10)
    return figure
