"""Figures of results, sweeps and sites. Each is a matplotlib `Figure`, made without pyplot."""

from cfdetect.plots.roc import plot_roc
from cfdetect.plots.site import plot_site
from cfdetect.plots.style import save_figure
from cfdetect.plots.sweep import plot_sweep

__all__ = ["plot_roc", "plot_site", "plot_sweep", "save_figure"]
