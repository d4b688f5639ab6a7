"""Open any model that says what it means. Nothing is guessed."""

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


def load(path: str, bands: int | None = None) -> Model:
    """`bands` is how many bands to feed a model that takes any number."""
    graph, files = read_onnx(path)
    name, entries = os.path.basename(path), metadata(graph)
    try:
        graph, weights = set_aside(graph)
    except ValueError as error:
        raise ModelError(f"The weights in {name} are damaged; copy or export it again.") from error
    if cards.KEY in entries:
        model = from_file(graph, entries[cards.KEY], name)
    elif is_deepness(entries):
        model = from_deepness(graph, entries, name, bands)
    else:
        model = adapt(graph, name, replace(plain_meaning(graph, name), bands=bands, fill=False))
    return replace(model, files=files, weights=weights)


def plain_meaning(graph: onnx.ModelProto, name: str) -> Meaning:
    """What the outputs' names, or their being only one, say."""
    outputs = [value.name for value in graph.graph.output]
    if {"mean", "variance"} <= set(outputs):
        return Meaning(["mean"], ["variance"])
    if len(outputs) == 1:
        return Meaning(outputs)
    raise ModelError(
        f"{name} has the outputs {', '.join(outputs)}, and does not say what they mean; "
        "give importmodel its MEAN_OUTPUT and SPREAD_OUTPUT."
    )


def load_station_model(path: str) -> tuple[StationCard, onnx.ModelProto, list[str]]:
    """The card, the graph, and the files that were read."""
    graph, files = read_onnx(path)
    name, text = os.path.basename(path), metadata(graph).get(cards.KEY)
    if text is None:
        raise ModelError(f"{name} is no model for station tables; make one with stationtrain.")
    card = cards.decode(text, name, StationCard)
    if [value.name for value in graph.graph.output] != list(OUTPUTS):
        raise ModelError(f"The network in {name} does not fit its card; train the model again.")
    return card, graph, files
