"""Open a model file that says what its outputs mean. A file that does not is refused.

A file can say so with TerraSigma's card, with Deepness's metadata, or with its outputs' names.
"""

from __future__ import annotations

import os
from dataclasses import replace

import onnx

from ..errors import ModelError
from ..format import card as cards
from ..format.files import metadata, read_onnx
from ..format.model import Model, from_file
from ..format.station_card import OUTPUTS, StationCard
from ..graphs.weights import set_aside
from .deepness import from_deepness, is_deepness
from .foreign import Meaning, adapt


def load(path: str, bands: int | None = None, as_classes: bool = False) -> Model:
    """Open a model for rasters, and return it in TerraSigma's form.

    `bands` is the number of bands to give a model that takes any number. A segmentor for Deepness
    gives its raw outputs as bands, or with `as_classes` the probabilities of its classes.
    """
    graph, files = read_onnx(path)
    name = os.path.basename(path)
    entries = metadata(graph)
    try:
        graph, weights = set_aside(graph)
    except ValueError as error:
        raise ModelError(f"The weights in {name} are damaged; copy or export it again.") from error
    if cards.KEY in entries:
        model = from_file(graph, entries[cards.KEY], name)
    elif is_deepness(entries):
        model = from_deepness(graph, entries, name, bands, as_classes=as_classes)
    else:
        model = adapt(graph, name, replace(plain_meaning(graph, name), bands=bands, fill=False))
    return replace(model, files=files, weights=weights)


def plain_meaning(graph: onnx.ModelProto, name: str) -> Meaning:
    """Return the meaning of a graph's outputs where it is evident, or else refuse the graph.

    It is evident if two outputs are named `mean` and `variance`, or if there is only one output.
    """
    outputs = [value.name for value in graph.graph.output]
    if {"mean", "variance"} <= set(outputs):
        return Meaning(["mean"], ["variance"])
    if len(outputs) == 1:
        return Meaning(outputs)
    raise ModelError(
        f"{name} has the outputs {', '.join(outputs)}, and does not say what they mean; "
        "convert it with “Import a model” (importmodel), and set MEAN_OUTPUT and SPREAD_OUTPUT."
    )


def load_station_model(path: str) -> tuple[StationCard, onnx.ModelProto, list[str]]:
    """Open a model for station tables. Return its card, its graph, and the files that were read."""
    graph, files = read_onnx(path)
    name = os.path.basename(path)
    text = metadata(graph).get(cards.KEY)
    if text is None:
        raise ModelError(
            f"{name} is not a model for station tables; "
            "make one with “Learn to correct station forecasts” (stationtrain)."
        )
    card = cards.decode(text, name, StationCard)
    if [value.name for value in graph.graph.output] != list(OUTPUTS):
        raise ModelError(f"The network in {name} does not fit its card; train the model again.")
    return card, graph, files
