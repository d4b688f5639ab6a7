"""The `uncertaintymap` job: classes of value and of uncertainty, with a palette that shows both.

Colours fade towards grey as the uncertainty grows, so that doubtful values draw the eye less and
are harder to tell apart (after Correll, Moritz and Heer 2018).
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from itertools import pairwise, product

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.roles import CLASSES
from ...jobs.uncertaintymap import UncertaintyMap
from ...models.format.card import MapClass
from ..io.outputs import Outputs
from ..io.rasters.chunks import CHUNK
from ..io.rasters.grid import split
from ..io.tags import Layer, Tags
from ..statistics.zones.summed_map import SummedMap
from ..support.arrays import Floats
from ..support.feedback import Feedback
from ..support.reservoir import Reservoir
from ..support.threads import Pipeline, cores

_VALUES = ("#440154", "#31688e", "#35b779", "#fde725")
_CHANGES = ("#8c2d04", "#ec9a3c", "#5ab4ac", "#01564e")
_GREY = "#d9d9d9"

_FADING = (0, 0.45, 0.78)
"""How far the colours have faded to grey, from the smallest error bars to the largest."""

_SAMPLED_PIXELS = 200_000


def _round_breaks(breaks: Floats, spread: float) -> Floats:
    """Return breaks with few digits, each once."""
    return np.unique(breaks.round(1 - math.floor(math.log10(spread or 1))))


def _spans(breaks: Floats) -> list[str]:
    """Return the words for the values below, between and above some breaks."""
    ends = [f"{own + 0:g}" for own in breaks]
    between = [f"{low} to {high}" for low, high in pairwise(ends)]
    return [f"under {ends[0]}", *between, f"{ends[-1]} or more"]


def _faded(colour: str, share: float) -> str:
    own, grey = (np.array(list(bytes.fromhex(text[1:])), float) for text in (colour, _GREY))
    return "#" + bytes((own + share * (grey - own)).round().astype(int).tolist()).hex()


def _breaks(means: Floats, sds: Floats, is_change: bool) -> tuple[Floats, Floats]:
    """Return the breaks of the values and of the standard deviations."""
    low, high = np.percentile(means, (2, 98))
    of_values = np.linspace(low, high, len(_VALUES) + 1)[1:-1]
    if is_change:
        of_values = np.array([-1, 0, 1]) * max(abs(low), abs(high)) / 2
    of_sds = np.quantile(sds, np.arange(1, len(_FADING)) / len(_FADING))
    return _round_breaks(of_values, high - low), _round_breaks(of_sds, float(of_sds[0]))


def run(job: UncertaintyMap, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        summed = SummedMap(job.mean, job.variance, None, job.band, None, stack)
        outputs = stack.enter_context(
            Outputs([file for own in summed.rasters for file in own.files], feedback)
        )
        path = outputs.stage(job.output)
        windows = list(split(summed.grid.window, 4 * CHUNK, CHUNK))
        pipeline = stack.enter_context(Pipeline())

        def read(window: Window) -> Floats:
            means, variances = summed.moments(window)
            return np.stack([means, np.sqrt(variances)], axis=-1)

        sample = Reservoir(_SAMPLED_PIXELS)
        for done, values in enumerate(pipeline.map(read, windows, cores())):
            sample.add(values[~np.isnan(values.sum(axis=-1))])
            feedback.progress(done / len(windows) / 2)
        if not sample.count:
            raise Refusal(f"{summed.mean.name} has no pixel with both a value and a variance.")
        is_change = bool(summed.tags.before)
        of_values, of_sds = _breaks(sample.rows()[:, 0], sample.rows()[:, 1], is_change)
        units = f" {summed.units}" if summed.units else ""
        by_value = zip(_spans(of_values), _CHANGES if is_change else _VALUES, strict=False)
        by_sd = zip(_spans(of_sds), _FADING, strict=False)
        classes = [
            MapClass(code, f"{values}{units}, standard deviation {sds}", _faded(colour, share))
            for code, ((values, colour), (sds, share)) in enumerate(product(by_value, by_sd), 1)
        ]
        name = f"{summed.targets[job.band - 1].name or 'value'} and its uncertainty"
        layer = Layer(CLASSES.name, [name], [None], classes=classes)
        writer = stack.enter_context(
            layer.open(path, summed.grid, Tags(scene=summed.tags.scene), job.cog)
        )

        def classify(window: Window) -> Floats:
            means, sds = np.moveaxis(read(window), -1, 0)
            codes = 1 + np.digitize(means, of_values) * (len(of_sds) + 1) + np.digitize(sds, of_sds)
            return np.where(np.isnan(means + sds), np.nan, codes)[None]

        for done, codes in enumerate(pipeline.map(classify, windows, cores())):
            writer.write(windows[done], codes)
            feedback.progress((1 + done / len(windows)) / 2)
    return {"OUTPUT": job.output}
