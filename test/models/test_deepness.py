"""Models with the metadata of Deepness give what Deepness gives, however little of it they have."""

import numpy as np
import onnx
import pytest
import rasterio
from made import card, close, graph, predict, raster, refused
from scipy import ndimage

import terrasigma

SIGNATURE = "(float[N,3,H,W] x) => (float[?,?,?,?] y)"


def model(body="y = Conv(x, k)", signature=SIGNATURE, kernel=1, **entries):
    """Sums three bands. The entries are stored as they are, without encoding."""
    loaded = onnx.load(graph("m.onnx", signature, body, k=np.ones((1, 3, kernel, kernel))))
    onnx.helper.set_model_props(loaded, entries)
    onnx.save(loaded, "m.onnx")
    return "m.onnx"


@pytest.fixture
def white():
    return raster("a.tif", np.full((3, 20, 30), 255, "uint8"))


def names():
    with rasterio.open("mean.tif") as file:
        return file.descriptions


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"model_type": '"regressor"'}, 3),
        ({"model_type": '"SEGMENTOR"'}, 3),
        ({"model_type": "superresolution"}, 3),
        ({"resolution": "1000"}, 3),
        ({"resolution": '"1000.0"', "tile_size": "16.0"}, 3),
        ({"tile_size": "16"}, 3),
        ({"tiles_overlap": "10"}, 3),
        ({"class_names": '{"0": "a"}'}, 3),
        ({"class_names": "{0: 'a'}"}, 3),
        ({"names": "{0: 'a'}"}, 3),
        ({"reg_output_scaling": "2", "resolution": "null"}, 6),
        ({"standardization_mean": "[0.5, 0.5, 0.5]"}, 3),
        ({"standardization_std": "[0.5, 0.5, 0.5]"}, 3),
        ({"standardization_mean": "[0.5, 0, 0]", "standardization_std": "[0.1, 1, 0.5]"}, 8),
    ],
)
def test_one_entry_makes_a_deepness_model(white, entries, expected):
    close(predict(white, model(**entries)), expected)
    assert "Deepness" in terrasigma.modelinfo(model="m.onnx")["TEXT"]
    terrasigma.importmodel(input="m.onnx", model="imported.onnx")
    close(predict(white, "imported.onnx"), expected)


@pytest.mark.parametrize(
    "entries",
    [{"author": "me"}, {"model_type": '"unet"'}, {"resolution": "10 m"}, {"names": "red, green"}],
)
def test_the_entries_of_other_programs_change_nothing(white, entries):
    close(predict(white, model(**entries)), 765)
    assert "Deepness" not in terrasigma.modelinfo(model="m.onnx")["TEXT"]


def test_an_import_keeps_the_scaling_unless_it_gives_another(white):
    model(model_type='"regressor"', resolution="1000")
    terrasigma.importmodel(input="m.onnx", mean_output="y", output_scales=10, model="kept.onnx")
    close(predict(white, "kept.onnx"), 30)
    assert card("kept.onnx")["pixel_size"] == [10, 10]
    terrasigma.importmodel(input="m.onnx", scales=2, model="replaced.onnx")
    close(predict(white, "replaced.onnx"), 1530)


@pytest.mark.parametrize("key", ["class_names", "names"])
def test_one_sigmoid_channel_is_the_second_class(white, key):
    classes = {key: "{1: 'road', 0: 'background'}"}
    found = predict(white, model("s = Conv(x, k) y = Sigmoid(s)", **classes))
    close(found, 1 / (1 + np.exp(-3)))
    assert names() == ("road mean",)
    predict(white, model("s = Conv(x, k) y = Concat<axis=1>(s, s)", **classes))
    assert names() == ("background mean", "road mean")
    predict(white, model(**{key: '{"0": "road"}'}))
    assert names() == ("road mean",)


def test_each_output_has_its_own_class_names(white):
    signature = "(float[N,3,H,W] x) => (float[?,?,?,?] y, float[?,?,?] z)"
    body = "y = Conv(x, k) z = ReduceMax<axes=[1], keepdims=0>(x)"
    found = predict(white, model(body, signature, names="[{0: 'sum'}, {0: 'no', 1: 'top'}]"))
    close(found[:, 0, 0], [3, 1])
    assert names() == ("sum mean", "top mean")


@pytest.mark.parametrize("shape", ["H,W", "16,16"])
@pytest.mark.parametrize("kernel", [4, 9])
def test_a_smaller_output_is_centred_to_the_pixel(shape, kernel):
    values = np.random.default_rng(0).integers(1, 256, (3, 20, 30)).astype("uint8")
    model(signature=SIGNATURE.replace("H,W", shape), kernel=kernel, model_type='"regressor"')
    weights = np.ones((kernel, kernel))
    expected = ndimage.correlate(values.sum(0) / 255, weights, origin=kernel % 2 - 1)
    close(predict(raster("a.tif", values), "m.onnx"), expected)


def test_what_deepness_cannot_map_is_refused(white):
    job = {"input": white, "models": "m.onnx", "mean": "b.tif"}
    model(model_type='"detector"')
    refused("a Deepness Detector", "predict", **job)
    model(standardization_mean="[0, 0, 0]", standardization_std="[1, 0, 1]")
    refused("Deepness metadata in m.onnx is damaged", "predict", **job)
