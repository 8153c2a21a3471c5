"""Colours, line styles, legends and file output for all figures."""

import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cfdetect.atomic import PathLike, atomic_path
from cfdetect.errors import InputError

FORMATS = (".png", ".pdf", ".svg")

# Okabe and Ito's palette for colour-blind readers, without yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# The downward triangle is reserved for upper bounds.
MARKERS = ("o", "s", "^", "D", "P", "X", "*", "<", ">", "p", "h", "d")
# The first key in a detector's `needs` selects its line style. Blind detectors are solid.
_LINE_STYLES = {"active": ":", "gain": "--", "noise_power": "-.", "activity_prob": "-."}


def get_line_style(needs: Collection[str], colour_index: int, marker_index: int) -> dict[str, Any]:
    """Returns keyword arguments for `Axes.plot`."""
    return {
        "linestyle": next(
            (line_style for key, line_style in _LINE_STYLES.items() if key in needs), "-"
        ),
        "color": COLOURS[colour_index % len(COLOURS)],
        "marker": MARKERS[marker_index % len(MARKERS)],
        "linewidth": 1.3,
        "markersize": 5,
    }


def create_figure(
    panel_count: int, height: float, legend_entry_count: int
) -> tuple[Figure, list[Axes]]:
    """Creates a row of panels, `height` inches tall, with space below for the legend."""
    size = (max(7, 2.9 * panel_count), height + 0.2 * legend_entry_count / 2)
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(1, panel_count, sharey=True, squeeze=False)[0])
    for panel in axes:
        panel.grid(color="0.88", linewidth=0.6)
    return figure, axes


def add_title_and_legend(
    figure: Figure, title: str, legend: Sequence[tuple[Artist, str]]
) -> Figure:
    """Adds the title and the legend as plain text, with mathtext and TeX disabled."""
    width, column_count = int(15 * figure.get_figwidth()), min(len(legend), 2)
    legend_box = figure.legend(
        [handle for handle, _ in legend],
        [textwrap.fill(label, width // column_count) for _, label in legend],
        loc="outside lower center",
        ncols=column_count,
        fontsize=8,
        frameon=False,
        handlelength=3.5,
    )
    heading = figure.suptitle(textwrap.fill(title, int(0.8 * width), max_lines=3), fontsize=10)
    for text in (heading, *legend_box.get_texts()):
        text.set(parse_math=False, usetex=False)
    return figure


def build_legend_prefixes(
    sources: Sequence[str], labels: Sequence[str] | None
) -> tuple[str, list[str]]:
    """Returns the title, and the legend prefix of each result."""
    if not sources:
        raise InputError("there is no result to plot")
    if labels is not None and len(labels) != len(sources):
        raise InputError(f"give one label for each result: {len(sources)}, not {len(labels)}")
    title = sources[0] if len(set(sources)) == 1 else ""
    if labels is None and len(sources) == 1:
        return title, [""]
    if labels is None and len(set(sources)) < len(sources):
        labels = [f"{'run' if title else source} {n}" for n, source in enumerate(sources, 1)]
    return title, [f"{label}: " for label in labels or sources]


def save_figure(figure: Figure, path: PathLike) -> None:
    """Writes a figure atomically.

    Args:
        figure: The figure.
        path: A `.png`, `.pdf` or `.svg` file. A PDF embeds TrueType fonts, as publishers require.

    Raises:
        InputError: If the file extension is not supported.
    """
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"a figure's file name must end in {' or '.join(FORMATS)}, unlike {path}")
    with atomic_path(path) as temporary_path, mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary_path, dpi=200)
