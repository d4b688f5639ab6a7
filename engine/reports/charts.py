"""The charts that reports are made of."""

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
    "text.parse_math": False,  # a dollar sign in a layer's name is no formula
    "axes.formatter.useoffset": False,
}
Curves = Mapping[str, tuple[Any, Any]]


def chart(
    title: str, caption: str, draw: Callable[[Any], object], x: str = "", y: str = ""
) -> Picture:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's own text has every script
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
    """`diagonal` and `level` draw what the curves should be compared with."""

    def draw(axes: Any) -> None:
        if diagonal:
            axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        if level is not None:
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
        drawn = [
            axes.plot(*line, marker="." if len(line[0]) <= 20 else "")[0] for line in lines.values()
        ]
        if any(lines):
            axes.legend(drawn, [name[:32] for name in lines])

    return chart(title, caption, draw, x, y)


def labelled(text: str, units: str | None) -> str:
    return f"{text} ({units})" if units else text


def scatter(observed: Floats, predicted: Floats, units: str | None) -> Picture:
    def draw(axes: Any) -> None:
        low, high = np.percentile([observed, predicted], (0.05, 99.95)).tolist()
        ends = low, high if high > low else low + 1
        if len(observed) < 1500:
            axes.scatter(observed, predicted, s=7, alpha=0.6, linewidths=0)
        else:
            axes.hist2d(
                observed, predicted, bins=60, range=[ends, ends], norm=LogNorm(), cmap="viridis"
            )
        axes.plot(ends, ends, color="#de4968", linewidth=1)
        axes.set_box_aspect(1)

    caption = "A perfect map lies on the line." + " Yellow is many labels, violet few." * (
        len(observed) >= 1500
    )
    names = labelled("Observed", units), labelled("Predicted", units)
    return chart("Predicted against observed", caption, draw, *names)


def histogram(title: str, caption: str, values: Floats, bins: int, x: str) -> Picture:
    """Of values from 0 to 1 that should be uniform."""

    def draw(axes: Any) -> None:
        axes.hist(values, bins=bins, range=(0, 1), density=True, rwidth=0.92)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1)

    return chart(title, caption, draw, x, "Relative frequency")


def pit_histogram(pit: Floats, note: str = "") -> Picture:
    caption = "Flat is right. A U means error bars too narrow, a hump too wide, and a slope a bias."
    return histogram(
        "PIT histogram", caption + note, pit, 10, "Forecast probability of less than observed"
    )


def bars(title: str, caption: str, values: Mapping[str, float], x: str) -> Picture:
    """The twenty largest."""
    largest = sorted(values.items(), key=lambda entry: entry[1])[-20:]

    def draw(axes: Any) -> None:
        axes.barh(
            range(len(largest)), [v for _, v in largest], tick_label=[n[:24] for n, _ in largest]
        )

    return chart(title, caption, draw, x)


def sample_map(
    title: str,
    caption: str,
    places: Sequence[Floats],
    values: Floats,
    colours: str,
    limits: tuple[float, float],
    key: str | None,
) -> Picture:
    """Values at (x, y), with y upwards: as dots where they are few, else averaged in cells."""
    x, y = places
    style = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}

    def draw(axes: Any) -> None:
        if len(x) < 5000:
            shown = axes.scatter(
                x, y, c=values, s=14, edgecolors="#52606d", linewidths=0.2, **style
            )
        else:
            spacing = min(np.diff(np.unique(a)).min(initial=np.inf) for a in (x, y))
            side = spacing * max(1, np.ceil(np.sqrt(6 * np.ptp(x) * np.ptp(y) / len(x)) / spacing))
            side = max(side, np.ptp(x) / 500, np.ptp(y) / 500)
            edges = [np.arange(a.min() - spacing / 2, a.max() + side, side) for a in (y, x)]
            sums, counts = (np.histogram2d(y, x, edges, weights=w)[0] for w in (values, None))
            cells = sums / np.where(counts > 0, counts, np.nan)
            shown = axes.imshow(cells, origin="lower", interpolation="nearest", **style)
        axes.set_aspect("equal")
        axes.set_axis_off()
        if key is not None:
            axes.figure.colorbar(shown, ax=axes, shrink=0.8, label=key)

    return chart(title, caption, draw)
