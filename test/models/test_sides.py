"""Networks whose sides are declared as free, but are not."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from made import close, graph, logged, noise, predict, raster, refused
from torch.nn import functional

import terrasigma
from terrasigma.engine.prediction import precision


def exported(forward, path="m.onnx"):
    module = type("Network", (torch.nn.Module,), {"forward": lambda _, x: forward(x)})()
    free = {"x": {2: "H", 3: "W"}}
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(1, 1, 420, 420)
        torch.onnx.export(module, example, path, input_names=["x"], dynamic_axes=free, dynamo=False)
    return path


def patch_means(x, side):
    """Drops the pixels beyond the last whole patch."""
    return functional.conv2d(x, torch.full((1, 1, int(side), int(side)), side**-2.0), stride=side)


def strict(x, side):
    patches = x.reshape(1, 1, x.shape[2] // side, side, x.shape[3] // side, side)
    return patches.mean((3, 5), keepdim=True).expand_as(patches).reshape(x.shape)


def cropping(x, side):
    return functional.interpolate(patch_means(x, side), scale_factor=side)


def stretching(x, side):
    return functional.interpolate(patch_means(x, side), x.shape[2:])


def padding(x, side):
    return cropping(functional.pad(x, (0, side - 1, 0, side - 1)), side)


def square(x, side):
    count = x.shape[2] // side
    tokens = patch_means(x, side).reshape(1, 1, count, count)
    return functional.interpolate(tokens, scale_factor=side)


def expected(values, side):
    height, width = values.shape
    whole = np.pad(values, ((0, -height % side), (0, -width % side)), "symmetric")
    means = whole.reshape(len(whole) // side, side, -1, side).mean((1, 3))
    return means.repeat(side, 0).repeat(side, 1)[:height, :width]


@pytest.mark.parametrize("side", [7, 10, 12, 14, 28])
@pytest.mark.parametrize("network", [strict, cropping, stretching, padding, square, patch_means])
def test_sides_that_must_be_multiples(network, side):
    model = exported(lambda x: network(x, side))
    for size, tile in (((1, 1), None), ((75, 201), None), ((75, 201), 50), ((150, 33), 16)):
        values = noise(*size)
        close(predict(raster("a.tif", values), model, tile_size=tile), expected(values, side))


def test_multiples_hold_in_an_imported_ensemble_on_default_tiles(monkeypatch):
    monkeypatch.setattr(precision, "SMALL_JOB", 0)
    values = noise(90, 1500)
    terrasigma.importmodel(input=exported(lambda x: cropping(x, 14)), model="fourteen.onnx")
    other = exported(lambda x: strict(x, 10))
    found = predict(raster("a.tif", values), "fourteen.onnx", other, precision="float32")
    close(found, (expected(values, 14) + expected(values, 10)) / 2)


def test_a_crop_after_a_convolution_stays_in_place():
    def network(x):
        inner = x[..., 1:-1, 1:-1]
        return inner[..., : inner.shape[2] // 14 * 14, : inner.shape[3] // 14 * 14]

    values = noise(75, 201)
    close(predict(raster("a.tif", values), exported(network), tile_size=80), values)


def test_a_network_of_any_size_gets_the_tile_that_is_asked_for():
    def network(x):
        halved = functional.max_pool2d(x, 2)
        return x + 0 * functional.interpolate(halved, x.shape[2:])

    job = {"input": raster("a.tif", noise(75, 201)), "models": exported(network), "mean": "b.tif"}
    assert "51 × 51 pixels, with an overlap of 12" in logged("predict", **job, tile_size=51)


def of_one_size(side):
    signature = "(float[1,1,H,W] x) => (float[1,1,?,?] y)"
    return graph("m.onnx", signature, "y = Add(x, place)", place=np.ones((side, side)))


def test_a_network_that_runs_on_one_size_only():
    values = noise(75, 301)
    close(predict(raster("a.tif", values), of_one_size(224)), values + 1)
    refused(
        "give that as TILE_SIZE", "predict", input="a.tif", models=of_one_size(201), mean="b.tif"
    )
    terrasigma.importmodel(input="m.onnx", tile_size=201, model="imported.onnx")
    close(predict("a.tif", "imported.onnx"), values + 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("s = Shape(x) t = Add(s, one) y = Reshape(x, t)", "Reshape steps fails on tiles of every"),
        ("y = Unheard(x)", "ONNX Runtime does not have its operator Unheard"),
        ("y = Add(x, one)", "its network is damaged or not supported"),
        ("y = Relu(nothing)", "its network is damaged or not supported"),
    ],
)
def test_a_network_that_cannot_run_gets_a_plain_message(body, cause):
    model = graph("m.onnx", "(float[1,1,H,W] x) => (float[1,1,?,?] y)", body, one=[1])
    message = rf"^m\.onnx cannot be run, because [\w ]*{cause}[\w ]*; [^/:\[]*\.$"
    refused(message, "predict", input=raster("a.tif", noise(9, 9)), models=model, mean="b.tif")
    refused(message, "importmodel", input=model, model="n.onnx")
    refused(message, "modelinfo", model=model)


def test_a_network_from_a_newer_onnx_says_so():
    model = onnx.load(of_one_size(8))
    model.ir_version = 99
    onnx.save(model, "m.onnx")
    refused("newer version of ONNX", "modelinfo", model="m.onnx")


def test_a_tile_that_is_too_large_for_the_network_is_named():
    model = exported(lambda x: x + torch.ones(420, 420)[: x.shape[2], : x.shape[3]])
    values = noise(20, 500)
    job = {"input": raster("a.tif", values), "models": model, "mean": "b.tif"}
    refused("on a tile of 500 × .* pixels; set TILE_SIZE", "predict", **job)
    close(predict("a.tif", model, tile_size=420), values + 1)
