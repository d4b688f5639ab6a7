"""int8 on real imagery: it is really used, and the ground around outliers is redone in float32."""

import re

import numpy as np
import onnx
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from made import deep, graph, logged, noise, quick, raster, read, rmse, smooth

from terrasigma.engine.backends import openvino
from terrasigma.models.networks import unets
from terrasigma.models.networks.export import export

pytestmark = pytest.mark.skipif(
    "int8" not in openvino.precisions(), reason="this processor does not compute in int8"
)


class Outcome:
    """A job's result, beside that of the same job in float32."""

    def __init__(self, scene, model, **options):
        job = {"input": scene, "models": model, "device": "cpu", **options}
        logged("predict", **job | {"precision": "float32"}, mean="exact.tif", variance="v.tif")
        self.log = logged("predict", **job, mean="b.tif")
        self.errors = np.abs(read("b.tif") - read("exact.tif")) / np.sqrt(
            np.nanmedian(read("v.tif"))
        )
        [self.shares] = re.findall(r"went through the network: (.*)\.", self.log)
        self.redone = float(next(iter(re.findall(r"([\d.]+)% of all, was redone", self.log)), 0))

    @property
    def deviation(self):
        return rmse(self.errors, 0)


@pytest.fixture
def chip(cases):
    with rasterio.open(cases / "biomass" / "predictors" / "0060c0a5.tif") as file:
        return np.tile(file.read(), (6, 6))


class Small(torch.nn.Module):
    """The biomass UNet's shape with few channels. Its resizes depend on the size of its input."""

    def __init__(self, values):
        super().__init__()
        torch.manual_seed(0)
        double, pool = unets._double, torch.nn.MaxPool2d(2)
        down = [
            double(len(values), 16, 16),
            *(torch.nn.Sequential(pool, double(16, 16, 16)) for _ in "123"),
        ]
        up = [unets._JoinSkip(double(32, 16, 16), True) for _ in "123"]
        self.network = unets.UNet(down, up, torch.nn.Conv2d(16, 1, 1))
        for layer in self.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        self.sample = torch.from_numpy(values[None, :, :128, :128].copy())
        self.centre, self.scale = (
            self.sample.mean((2, 3), True),
            self.sample.std((2, 3), True, True),
        )
        self.spread = 1.0
        self.spread = float(self.eval()(self.sample)[0].std().detach())

    def forward(self, x):
        mean = self.network((x - self.centre) / self.scale) / self.spread
        return mean, 0 * mean + 2


def unet(values):
    model = Small(values)
    onnx.save(export(model, ("mean", "variance"), model.sample), "unet.onnx")
    return "unet.onnx"


def test_real_imagery_runs_in_int8_at_default_settings(chip, large_job):
    outcome = Outcome(raster("a.tif", chip), unet(chip), tile_size=512)
    assert (outcome.shares, outcome.redone) == ("100% in int8", 0)
    assert 0.001 < outcome.deviation < 0.05
    assert outcome.errors.max() < 0.6


@pytest.mark.parametrize("tile", [600, 603])
def test_only_the_ground_around_hot_pixels_is_redone(chip, large_job, tile):
    """They lie in the middle, on a seam between tiles, and in the scene's corners."""
    model, spots = unet(chip), [(700, 701), (230, 480), (0, 0), (1535, 1535)]
    for row, column in spots:
        chip[:10, row, column] = 20_000
    outcome = Outcome(raster("a.tif", chip), model, tile_size=tile)
    assert outcome.shares == "100% in int8"
    assert 0 < outcome.redone < 3
    assert outcome.deviation < 0.05
    assert outcome.errors.max() < 0.6
    for row, column in spots:
        around = np.s_[max(0, row - 4) : row + 5, max(0, column - 4) : column + 5]
        assert np.abs(read("exact.tif")[around]).max() > 10
        assert outcome.errors[around].max() < 0.01


def test_a_cloud_costs_only_its_own_tiles(chip, large_job):
    model = unet(chip)
    chip[:10, 560:800, 560:800] = 12_000
    outcome = Outcome(raster("a.tif", chip), model, tile_size=512)
    assert outcome.shares == "93.8% in int8, 6.25% in float32"
    assert outcome.deviation < 0.05
    assert outcome.errors[560:800, 560:800].max() < 0.01


def test_a_wild_value_among_the_samples_does_not_spoil_the_calibration():
    """The scene is so small that all of it is sampled."""
    values = smooth(700, 700)
    values[300, 300] = 1e4
    outcome = Outcome(raster("a.tif", values), deep("m.onnx", sd=1), precision="int8")
    assert outcome.shares == "100% in int8"
    assert outcome.deviation < 0.05
    assert outcome.errors[300, 300] < 0.01


def two_layers(between, size="H,W", **constants):
    """A network with eight channels, in which the steps `between` its layers turn r into s."""
    return graph(
        "m.onnx",
        f"(float[N,1,{size}] x) => (float[?,1,?,?] mean, float[?,1,?,?] variance)",
        f"""h = Conv(x, a) r = Relu(h) {between} mean = Conv(s, b)
        zero = Mul(mean, nought) variance = Add(zero, one)""",
        **{"a": np.ones((8, 1, 1, 1)), "b": np.full((1, 8, 1, 1), 1 / 8)} | constants,
        nought=0.0,
        one=1.0,
    )


@pytest.mark.parametrize(
    "between",
    [
        "g = GlobalMaxPool(r) s = Add(r, g)",
        "g = GlobalAveragePool(r) w = Mul(g, faint) s = Add(r, w)",
        """wide = MaxPool<kernel_shape=[1,301], pads=[0,150,0,150]>(r)
        g = MaxPool<kernel_shape=[301,1], pads=[150,0,150,0]>(wide) s = Add(r, g)""",
    ],
    ids=["whole tile", "whole tile faintly", "far"],
)
def test_a_network_that_sees_far_is_not_patched(between):
    """One outlier moves the results in all or most of its tile."""
    values = smooth(1200, 600)
    values[300, 300] = 500
    model = two_layers(between, faint=0.1)
    outcome = Outcome(raster("a.tif", values), model, precision="int8", tile_size=600, overlap=0)
    assert sorted(outcome.shares.split(", ")) == ["50% in float32", "50% in int8"]
    assert outcome.errors[:600].max() < 0.01


@pytest.mark.parametrize(
    "between",
    [
        "k = Constant<value = float {1}>() s = Add(r, k)",
        """first = Constant<value_ints = [-1]>() last = Constant<value_ints = [-99]>()
        axis = Constant<value_ints = [1]>() s = Slice(r, first, last, axis, first)""",
    ],
    ids=["adds a number", "reverses its channels"],
)
def test_an_unusual_network_is_right_in_int8(between):
    weights = np.linspace(0.1, 1, 8)
    model = two_layers(between, a=weights.reshape(8, 1, 1, 1), b=weights.reshape(1, 8, 1, 1) ** 4)
    outcome = Outcome(raster("a.tif", smooth(300, 300)), model, precision="int8")
    assert outcome.shares == "100% in int8"
    assert outcome.deviation < 0.05


def test_a_scene_may_be_thinner_than_the_networks_coarsest_pixel():
    values = smooth(1, 128, 128)
    outcome = Outcome(raster("a.tif", values[:, :5]), unet(values), precision="int8")
    assert outcome.deviation < 0.2


def test_a_network_of_small_fixed_tiles_takes_a_scene_with_empty_stripes():
    values = smooth(300, 300)
    values[(np.arange(300) % 64) < 32] = np.nan
    outcome = Outcome(raster("a.tif", values), two_layers("s = Relu(r)", "32,32"), precision="int8")
    assert np.nanmax(outcome.errors) < 0.1


def test_a_part_of_the_scene_gets_the_same_patches():
    values = smooth(900, 900)
    values[400, 400] = 300
    job = {"input": raster("a.tif", values), "models": deep("m.onnx"), "precision": "int8"}
    assert "was redone" in logged("predict", **job, mean="all.tif")
    logged("predict", **job, mean="part.tif", extent="503900,504100,4995900,4996100")
    np.testing.assert_array_equal(read("part.tif"), read("all.tif")[390:410, 390:410])


@quick
@given(st.integers(1, 9), st.sampled_from([1, 3, 5]), st.integers(0, 99), st.floats(0, 3))
def test_rounded_weights_stay_close_and_their_pairs_cannot_overflow(inputs, side, seed, offset):
    from terrasigma.models.graphs.rounding import round_kernel

    kernel = noise(4, inputs, side, side, seed=seed) + np.float32(offset)
    whole, steps = round_kernel(kernel, in_pairs=True)
    pairs = whole[:, 0 : inputs - 1 : 2].astype(int) + whole[:, 1::2]
    assert np.abs(pairs).max(initial=0) <= 128
    assert np.abs(whole - kernel / steps[:, None, None, None]).max() < 2.5


def test_rounding_harms_a_smooth_input_far_less_than_plain_rounding():
    from terrasigma.models.graphs.rounding import round_kernel

    kernel, fed = noise(32, 16, 3, 3), torch.from_numpy(smooth(1, 16, 64, 64))
    whole, steps = round_kernel(kernel, in_pairs=False)
    exact = kernel / steps[:, None, None, None]
    ours, plain = (
        float(torch.conv2d(fed, torch.from_numpy(rounded - exact).float()).std())
        for rounded in (whole, np.rint(exact))
    )
    assert ours < 0.5 * plain
