"""Draw the charts of the reports. Each chart is a `Picture` with a title and a caption."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ..support.arrays import Floats
from .page import Picture

TEAL, GREY = "#2a788e", "#9aa5b1"
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[TEAL, "#de7a22", "#440154", "#7ad151", "#b2182b"]),
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a layer's name does not begin a formula.
    "axes.formatter.useoffset": False,
}

_MOST_MARKERS = 20
"""The points of a curve are marked only if there are no more than this."""

_MOST_BARS = 20

_DENSITY_FROM = 1500
"""With this many points or more, a scatter plot shows their density instead of single dots."""

MOST_MAP_DOTS = 4999
"""A map with more samples than this shows their averages on a grid instead of single dots."""

_SAMPLES_PER_SQUARE = 6
"""A square of a map's grid is large enough for about this many evenly spread samples."""

_MOST_SQUARES = 500
"""A map's grid has at most about this many squares along each side."""

Curves = Mapping[str, tuple[Any, Any]]
"""The x values and the y values of each curve, by its name in the legend."""


def chart(
    title: str, caption: str, draw: Callable[[Any], object], x: str = "", y: str = ""
) -> Picture:
    """Return the chart that `draw` draws on matplotlib axes. `x` and `y` label the axes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The chart's font lacks the letters of some languages, but the page's own text has them.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((3.65, 3.1), layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        draw(axes)
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=170, metadata={"Software": None})
    return Picture(title, caption, base64.b64encode(file.getvalue()).decode())


def curves(
    title: str,
    caption: str,
    lines: Curves,
    x: str,
    y: str,
    diagonal: bool = False,
    level: float | None = None,
) -> Picture:
    """Return a line chart. `x` and `y` label the axes.

    A dashed line can show what to compare the curves with: `diagonal` draws one from (0, 0) to
    (1, 1), and `level` draws a horizontal one at that height.
    """

    def draw(axes: Any) -> None:
        if diagonal:
            axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        if level is not None:
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
        drawn = [
            axes.plot(*line, marker="." if len(line[0]) <= _MOST_MARKERS else "")[0]
            for line in lines.values()
        ]
        if any(name for name in lines):
            axes.legend(drawn, [name[:32] for name in lines])

    return chart(title, caption, draw, x, y)


def labelled(text: str, units: str | None) -> str:
    """Return the label of an axis, with the units in brackets if there are any."""
    return f"{text} ({units})" if units else text


def scatter(observed: Floats, predicted: Floats, units: str | None) -> Picture:
    """Return a scatter plot of the predicted values against the observed ones."""
    shows_dots = len(observed) < _DENSITY_FROM

    def draw(axes: Any) -> None:
        low, high = np.percentile([observed, predicted], (0.05, 99.95)).tolist()
        ends = (low, high) if high > low else (low, low + 1)
        if shows_dots:
            axes.scatter(observed, predicted, s=7, alpha=0.6, linewidths=0)
        else:
            axes.hist2d(
                observed, predicted, bins=60, range=[ends, ends], norm=LogNorm(), cmap="viridis"
            )
        axes.plot(ends, ends, color="#de4968", linewidth=1)
        axes.set_box_aspect(1)

    caption = "Perfect predictions would all lie on the line."
    if not shows_dots:
        caption += " Yellow areas hold many labels, and violet areas hold few."
    axis_labels = labelled("Observed", units), labelled("Predicted", units)
    return chart("Predicted against observed", caption, draw, *axis_labels)


def histogram(title: str, caption: str, values: Floats, bins: int, x: str) -> Picture:
    """Return a histogram of values from 0 to 1, with a dashed line where uniform values lie."""

    def draw(axes: Any) -> None:
        axes.hist(values, bins=bins, range=(0, 1), density=True, rwidth=0.92)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1)

    return chart(title, caption, draw, x, "Relative frequency")


def pit_histogram(pit: Floats, note: str = "") -> Picture:
    """Return a histogram of the probability integral transform (PIT). `note` ends its caption."""
    caption = (
        "This shows where each observation falls in its predicted distribution. If the error bars "
        "are right, all columns end near the dashed line. A U shape means that the error bars are "
        "too narrow, a hump means that they are too wide, and a slope means a bias."
    )
    if note:
        caption += f" {note}"
    return histogram("PIT histogram", caption, pit, 10, "Predicted probability of a lower value")


def bars(title: str, caption: str, values: Mapping[str, float], x: str) -> Picture:
    """Return a chart with a horizontal bar for each of the twenty largest values."""
    largest = sorted(values.items(), key=lambda entry: entry[1])[-_MOST_BARS:]

    def draw(axes: Any) -> None:
        lengths = [value for _, value in largest]
        names = [name[:24] for name, _ in largest]
        axes.barh(range(len(largest)), lengths, tick_label=names)

    return chart(title, caption, draw, x)


def _grid_averages(x: Floats, y: Floats, values: Floats) -> Floats:
    """Return the average of the values in each square of a grid. An empty square is NaN."""
    # The side of a square is a multiple of the samples' spacing, unless that gives too many.
    spacing = min(np.diff(np.unique(axis)).min(initial=np.inf) for axis in (x, y))
    wanted_side = np.sqrt(_SAMPLES_PER_SQUARE * np.ptp(x) * np.ptp(y) / len(x))
    side = spacing * max(1, np.ceil(wanted_side / spacing))
    side = max(side, np.ptp(x) / _MOST_SQUARES, np.ptp(y) / _MOST_SQUARES)
    edges = [np.arange(axis.min() - spacing / 2, axis.max() + side, side) for axis in (y, x)]
    sums = np.histogram2d(y, x, edges, weights=values)[0]
    counts = np.histogram2d(y, x, edges)[0]
    averages: Floats = sums / np.where(counts > 0, counts, np.nan)
    return averages


def sample_map(
    title: str,
    caption: str,
    places: Sequence[Floats],
    values: Floats,
    colours: str,
    limits: tuple[float, float],
    key: str | None,
) -> Picture:
    """Return a map of values. A few are drawn as dots, and many are averaged on a grid.

    `places` holds their x and their y, and y points up. `colours` names a matplotlib colour map,
    whose ends stand for the `limits`. `key` labels the colour bar; with None, there is no bar.
    """
    x, y = places
    style = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}

    def draw(axes: Any) -> None:
        if len(x) <= MOST_MAP_DOTS:
            shown = axes.scatter(
                x, y, c=values, s=14, edgecolors="#52606d", linewidths=0.2, **style
            )
        else:
            averages = _grid_averages(x, y, values)
            shown = axes.imshow(averages, origin="lower", interpolation="nearest", **style)
        axes.set_aspect("equal")
        axes.set_axis_off()
        if key is not None:
            axes.figure.colorbar(shown, ax=axes, shrink=0.8, label=key)

    return chart(title, caption, draw)
