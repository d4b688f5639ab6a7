"""Large weights are set aside from their graphs, and every way to use a model finds them again."""

import gc

import numpy as np
import onnx
import pytest
from made import close, deep, predict, raster, refused, rmse, smooth

import terrasigma
from terrasigma.engine.backends import openvino
from terrasigma.engine.prediction.ensemble import open_ensemble
from terrasigma.models.graphs import weights
from terrasigma.models.graphs.halving import to_float16
from terrasigma.models.graphs.sessions import Session
from terrasigma.models.importers.loading import load

VALUES = smooth(1, 1, 70, 90)


def wide(path, seed=0):
    """Its middle layer is large; and its mean, by the file itself."""
    deep(path, width=96, seed=seed)
    return Session(onnx.load(path), path)({"x": VALUES})["mean"][0, 0]


def test_the_values_last_as_long_as_their_model():
    wide("a.onnx", seed=7)
    model = load("a.onnx")
    [stub] = weights.stubs(model.graph)
    assert model.graph.ByteSize() < 10_000 < 96 * 96 * 36 < weights.size(model.graph)
    assert weights.values(stub).shape == (96, 96, 3, 3)
    del model
    gc.collect()
    with pytest.raises(KeyError):
        weights.values(stub)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_members_in_two_operator_sets_keep_their_own_weights(precision):
    if precision not in ("float32", *openvino.precisions()):
        pytest.skip(f"this processor does not compute in {precision}")
    expected = (wide("a.onnx") + wide("b.onnx", seed=1)) / 2
    older = onnx.load("b.onnx")
    older.opset_import[0].version = 13
    onnx.save(older, "b.onnx")
    found = predict(raster("a.tif", VALUES[0]), "a.onnx", "b.onnx", precision=precision)
    assert rmse(found, expected) < (1e-5 if precision == "float32" else 0.03)


def test_the_gpus_float16_graph_has_them():
    expected, model = wide("a.onnx"), load("a.onnx")
    found = Session(to_float16(model.graph), "a")({"predictors": VALUES})["member_means"]
    assert rmse(found[0, 0], expected) < 0.01


def test_a_model_that_is_imported_again_holds_them_itself():
    expected = wide("a.onnx")
    terrasigma.importmodel(input="a.onnx", model="b.onnx")
    terrasigma.importmodel(input="b.onnx", model="c.onnx", units="m")
    assert not weights.stubs(onnx.load("c.onnx"))
    close(Session(onnx.load("c.onnx"), "c")({"predictors": VALUES})["mean"][0, 0], expected)


def test_they_count_in_the_networks_digest():
    wide("a.onnx")
    model = onnx.load("a.onnx")
    [large] = [tensor for tensor in model.graph.initializer if tensor.name == "b"]
    large.raw_data = (-np.frombuffer(large.raw_data, np.float32)).tobytes()
    onnx.save(model, "b.onnx")
    first, second = (
        open_ensemble([p], 1).graph([[0]], {"member_means": 1, "member_variances": 1})
        for p in ("a.onnx", "b.onnx")
    )
    assert first.digest != second.digest

    large.raw_data = large.raw_data[:-8]
    onnx.save(model, "c.onnx")
    job = {"input": raster("a.tif", VALUES[0]), "models": "c.onnx", "mean": "b.tif"}
    refused("weights in c.onnx are damaged", "predict", **job)
