"""Training on made-up ground, whose truth and noise are known."""

import base64
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import rasterio
import shapely
from affine import Affine
from made import (
    LEFT,
    NOWHERE,
    TOP,
    UTM,
    Log,
    box,
    card,
    close,
    logged,
    noise,
    predict,
    raster,
    read,
    refused,
    rmse,
    smooth,
    vector,
)
from rasterio.warp import transform

import terrasigma
from terrasigma.engine.backends.gpu import has_gpu
from terrasigma.models.graphs import editing
from terrasigma.models.graphs.sessions import Session
from terrasigma.models.networks import architectures, unets

SIDE = 128


@pytest.fixture
def ground():
    """Two bands, and a truth that depends on the first."""
    bands = smooth(2, SIDE, SIDE)
    raster("a.tif", bands, names=["red", "nir"])
    return 50 + 10 * bands[0]


def test_the_layers_find_the_noise_and_the_unknown_ground(steps):
    bands = smooth(2, 192, 256)
    bands[:, :, 224:] += np.reshape([5, -5], (2, 1, 1))  # a land cover that has no labels
    truth, sd = 300 + 4 * np.sin(bands[0]), np.where(bands[1] > 0, 3, 1)
    labels = truth + sd * noise(192, 256, seed=1)
    labels[:, 192:] = np.nan
    (
        raster("a.tif", bands),
        raster("y.tif", labels.astype("float32"), names=["<b>x</b>"], units=["K"]),
    )
    steps(200)
    made = terrasigma.train(
        inputs="a.tif",
        labels="y.tif",
        members=3,
        model="m.onnx",
        report="r.html",
        member_folder="each",
    )
    roles = "variance", "aleatoric", "epistemic", "applicability", "quantiles"
    mean = predict("a.tif", "m.onnx", **{role: f"{role}.tif" for role in roles})
    variance, aleatoric, epistemic, unlike, quantiles = (read(f"{role}.tif") for role in roles)
    unseen, new = np.s_[:, 192:220], np.s_[:, 230:]
    assert rmse(mean[unseen], truth[unseen]) < 1
    for level in (1, 3):
        clear = (sd[unseen] == level) & (np.abs(bands[1][unseen]) > 0.3)
        assert np.sqrt(aleatoric[unseen][clear].mean()) == pytest.approx(level, rel=0.2)
    fresh = truth + sd * noise(192, 256, seed=2)
    assert 0.87 < ((quantiles[0] <= fresh) & (fresh <= quantiles[2]))[unseen].mean() < 0.94
    assert epistemic[new].mean() > 5 * epistemic[unseen].mean()
    assert (unlike[new] > 1).mean() > 0.95
    assert (unlike[unseen] > 1).mean() < 0.1
    close(variance, aleatoric + epistemic)

    close(predict("a.tif", *made["MEMBER_MODELS"]), mean)
    alone = onnxruntime.InferenceSession("m.onnx").run(
        ["mean", "variance"], {"predictors": bands[None]}
    )
    close(alone[0][0, 0], mean), close(alone[1][0, 0], variance, 1e-3)

    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>x" not in page
    assert "Its error bars hold" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    pictures = [base64.b64decode(text)[1:4] for text in re.findall(r'base64,([^"]+)', page)]
    assert pictures == [b"PNG"] * 6


@pytest.mark.parametrize("loss", ["crps", "likelihood"])
def test_rain_has_a_mass_at_zero_and_is_never_negative(steps, loss):
    bands = smooth(2, SIDE, SIDE)
    rain = (np.maximum(bands[0] - 0.5 + 0.3 * noise(SIDE, SIDE, seed=1), 0) ** 2).round(1)
    raster("a.tif", bands), raster("y.tif", rain), steps(150)
    log = logged("train", inputs="a.tif", labels="y.tif", members=1, loss=loss, model="m.onnx")
    assert "is quantile, at least 0" in log
    mean = predict("a.tif", "m.onnx", quantiles="q.tif", exceedance="p.tif", thresholds=[0, 1])
    assert min(mean.min(), read("q.tif").min()) == pytest.approx(0, abs=1e-3)
    assert min(mean.min(), read("q.tif").min()) >= 0
    assert read("p.tif").mean((1, 2)) == pytest.approx(
        [(rain > 0).mean(), (rain >= 1).mean()], abs=0.04
    )


def test_points_in_another_crs_are_placed_and_counted(ground, steps):
    rows, columns = np.random.default_rng(0).permutation(np.argwhere(ground[::4, ::4]) * 4)[:400].T
    x, y = transform(UTM["crs"], "EPSG:4326", *UTM["transform"] @ (columns + 0.5, rows + 0.5))
    points, values = list(shapely.points(x, y)), ground[rows, columns].tolist()
    points += [points[0], points[1], shapely.Point(14, 44), None]
    values += [values[0], None, 1.0, 1.0]
    vector("p.gpkg", points, "EPSG:4326", Height=values), steps(75)
    log = logged(
        "train", inputs="a.tif", points="p.gpkg", field="height", members=1, model="m.onnx"
    )
    assert (
        "401 of 404 features are used; 1 without a geometry; 1 without a value; 1 outside the scenes; 1 in the same pixel"
        in log
    )
    assert rmse(predict("a.tif", "m.onnx"), ground) < 2.5


def test_plots_label_all_their_pixels(ground, steps):
    corners = [(x, y) for x in range(0, SIDE, 8) for y in range(0, SIDE, 8)]
    values = [float(ground[y : y + 2, x : x + 3].mean()) for x, y in corners]
    vector("p.gpkg", [box(x, y, x + 3, y + 2) for x, y in corners], v=values), steps(75)
    options = {"points": "p.gpkg", "field": "v", "resolution": 10}
    log = logged("train", inputs="a.tif", members=1, model="m.onnx", **options)
    assert f"{6 * len(corners):,} labelled pixels" in log
    assert "the error bars describe the average over such an area" in log
    assert rmse(predict("a.tif", "m.onnx"), ground) < 3


def test_finer_labels_are_averaged_and_poor_ones_left_out(ground, steps):
    fine = ground.repeat(2, 0).repeat(2, 1) + np.tile([[20, -20], [-20, 20]], (SIDE, SIDE))
    quality = np.ones((SIDE, SIDE), "float32")
    quality[:, :40], fine[:, :80], fine[-2:] = 0.2, 1000, -9999
    (
        raster("y.tif", fine, nodata=-9999, transform=Affine(5, 0, LEFT, 0, -5, TOP)),
        raster("q.tif", quality),
        steps(75),
    )
    log = logged(
        "train", inputs="a.tif", labels="y.tif", quality="q.tif", members=1, model="m.onnx"
    )
    assert f"{(SIDE - 1) * (SIDE - 40):,} labelled pixels" in log
    assert rmse(predict("a.tif", "m.onnx"), ground) < 2


def test_resolution_sets_the_pixels_of_training_and_of_the_map(ground, steps):
    raster("y.tif", ground), steps(75)
    terrasigma.train(inputs="a.tif", labels="y.tif", resolution=20, members=1, model="m.onnx")
    assert rmse(predict("a.tif", "m.onnx"), ground.reshape(64, 2, 64, 2).mean((1, 3))) < 2
    with rasterio.open("mean.tif") as file:
        assert file.transform == Affine(20, 0, LEFT, 0, -20, TOP)


@pytest.mark.parametrize("place", [UTM, NOWHERE])
def test_dates_of_one_place_are_paired_by_name(steps, place):
    dates = {
        date: smooth(2, 64, 64, seed=seed) for seed, date in enumerate(("0101", "0202", "0303"))
    }
    scenes = [raster(f"gmi_{d}.tif", bands, **place) for d, bands in dates.items()]
    labels = [raster(f"target_{d}.tif", 10 * bands[0], **place) for d, bands in dates.items()]
    steps(50)
    log = logged("train", inputs=scenes, labels=labels[::-1], members=1, model="m.onnx")
    assert "The labels of gmi_0101.tif come from target_0101.tif.\n" in log
    assert rmse(predict(scenes[0], "m.onnx"), read(labels[0])) < 3
    unnamed = [raster(f"{name}.tif", noise(64, 64, seed=ord(name)), **place) for name in "xy"]
    refused(
        "unclear which scene x.tif in LABELS belongs to",
        "train",
        inputs=scenes,
        labels=unnamed,
        model="n.onnx",
    )


def test_several_targets_go_through_train_predict_and_merge(ground, steps):
    both = np.array([ground, -ground / 100])
    both[0, :20], both[1, -20:] = np.nan, np.nan
    raster("y.tif", both, names=["height", "slope"], units=["m", None]), steps(75)
    terrasigma.train(inputs="a.tif", labels="y.tif", members=2, model="m.onnx")
    made = terrasigma.predict(
        input="a.tif", models="m.onnx", mean="m.tif", variance="v.tif", member_folder="each"
    )
    terrasigma.merge(
        means=made["MEMBER_MEANS"],
        variances=made["MEMBER_VARIANCES"],
        mean="m2.tif",
        variance="v2.tif",
    )
    assert rmse(read("m.tif")[0], ground) < 2
    assert rmse(read("m.tif")[1], -ground / 100) < 0.02
    close(read("m2.tif"), read("m.tif")), close(read("v2.tif"), read("v.tif"))
    with rasterio.open("v2.tif") as file:
        assert (file.descriptions, file.units[0]) == (("height variance", "slope variance"), "m²")


def test_only_a_band_that_training_lacked_may_be_missing(ground, steps):
    bands = read("a.tif")
    bands[1, :40] = np.nan
    raster("gaps.tif", bands), raster("y.tif", ground), steps(50)
    terrasigma.train(inputs="gaps.tif", labels="y.tif", members=1, model="m.onnx")
    bands[0, -1], bands[1, -2] = np.nan, np.nan
    mean = predict(raster("b.tif", bands), "m.onnx")
    assert (
        np.isnan(mean).all(axis=1).tolist()
        == np.isnan(mean).any(axis=1).tolist()
        == [False] * (SIDE - 1) + [True]
    )
    assert rmse(mean, ground) < 3


def test_other_units_are_refused_with_both_ranges(steps):
    bands = 0.2 + 0.03 * smooth(2, 64, 64)
    raster("a.tif", bands), raster("y.tif", bands[0]), raster("b.tif", bands * 10_000), steps(1)
    terrasigma.train(inputs="a.tif", labels="y.tif", members=1, model="m.onnx")
    refused(
        r"from 1\d{3} to 2\d{3} here, and ran from 0.1\d* to 0.[23]",
        "predict",
        input="b.tif",
        models="m.onnx",
        mean="c.tif",
    )
    log = logged("predict", input="b.tif", models="m.onnx", mean="c.tif", allow_out_of_range=True)
    assert "100.0% of the pixels have a band outside" in log


def test_a_seed_repeats_a_run_also_across_an_interruption(ground, steps):
    class Interrupter(Log):
        def progress(self, fraction):
            if fraction > 0.05:
                raise KeyboardInterrupt

    options = {"inputs": "a.tif", "labels": raster("y.tif", ground), "members": 2, "device": "cpu"}
    steps(50), terrasigma.train(**options, seed=1, model="whole.onnx")
    with pytest.raises(KeyboardInterrupt):
        logged("train", Interrupter(), **options, seed=1, model="resumed.onnx")
    assert not os.path.exists("resumed.onnx")
    assert "Going on from step 25" in logged("train", **options, seed=1, model="resumed.onnx")
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    terrasigma.train(**options, seed=2, model="other.onnx")
    assert rmse(predict("a.tif", "other.onnx"), predict("a.tif", "whole.onnx")) > 0.01


@pytest.mark.parametrize("options", [{"loss": "mse"}, {"distribution": "normal"}])
def test_a_normal_distribution_gets_the_size_of_the_noise(ground, steps, options):
    raster("y.tif", ground + 4 * noise(SIDE, SIDE, seed=1)), steps(75)
    terrasigma.train(inputs="a.tif", labels="y.tif", members=1, model="m.onnx", **options)
    assert rmse(predict("a.tif", "m.onnx", sd="sd.tif"), ground) < 2
    assert read("sd.tif").mean() == pytest.approx(4, rel=0.15)
    assert card("m.onnx")["distribution"] == "normal"


def test_the_biomass_unet_trains_and_exports(ground):
    """One step is all that a laptop has time for; the export is checked against torch."""
    terrasigma.train(
        inputs="a.tif",
        labels=raster("y.tif", ground),
        architecture="biomass",
        members=1,
        minutes=0.01,
        model="m.onnx",
    )
    assert os.path.getsize("m.onnx") == pytest.approx(4 * 17.25e6, rel=0.01)
    assert abs(predict("a.tif", "m.onnx").mean() - 50) < 15


def test_bad_labels_are_refused(ground):
    def train(message, **options):
        refused(message, "train", inputs="a.tif", model="m.onnx", **options)

    empty = np.full_like(ground, np.nan)
    train("y.tif labels no pixel that has predictors", labels=raster("y.tif", empty))
    empty[5, :12] = 1
    train("only 12 places on the scenes; at least 30", labels=raster("y.tif", empty))
    train("lies outside every scene", labels=raster("y.tif", ground, crs="EPSG:32611"))
    vector("p.gpkg", [box(0, 0, 2, 2)], kind=["oak"])
    train("kind in p.gpkg holds text, such as 'oak'", points="p.gpkg", field="kind")
    train("p.gpkg has no field height; it has fid, kind", points="p.gpkg", field="height")
    raster(
        "b.tif",
        noise(2, 9, 9),
        names=["red", "swir"],
        transform=UTM["transform"] @ Affine.translation(200, 0),
    )
    refused(
        r"b.tif has 2 bands \(red, swir\); a.tif needs",
        "train",
        inputs=["a.tif", "b.tif"],
        labels=raster("y.tif", ground),
        model="m.onnx",
    )


@pytest.mark.skipif(not has_gpu(), reason="there is no GPU")
def test_on_the_gpu(ground, steps):
    steps(100)
    log = logged(
        "train",
        inputs="a.tif",
        labels=raster("y.tif", ground),
        members=2,
        device="cuda",
        model="m.onnx",
    )
    assert "on the GPU" in log
    assert "cannot replay" not in log
    assert rmse(predict("a.tif", "m.onnx", device="cpu"), ground) < 2


def test_members_come_out_pruned_and_ready_for_int8(ground, steps, monkeypatch):
    def spoilt(inputs, outputs):
        """With activations as far out as a long training can leave them, and a dead layer."""
        network = unets.lean(inputs, outputs)
        network.down[3][0].bias.data -= 100
        network.up[1].level[0].bias.data[0] += 60
        network.up[2].narrow.weight.data[:, 0] = 0
        return network

    monkeypatch.setitem(
        architectures.ARCHITECTURES, "lean", replace(architectures.LEAN, build=spoilt)
    )
    steps(150)
    labels = raster("y.tif", ground + 2 * noise(SIDE, SIDE, seed=1))
    terrasigma.train(inputs="a.tif", labels=labels, members=1, architecture="lean", model="m.onnx")
    assert rmse(predict("a.tif", "m.onnx"), ground) < 1
    graph = onnx.load("m.onnx")
    names = [node.output[0] for node in graph.graph.node if node.op_type == "Relu"]
    watched = editing.extract(graph, editing.inputs(graph), list(map(editing.floats, names)))
    found = list(Session(watched, "m")({"predictors": read("a.tif")[None]}).values())
    assert found[5].shape[1] == 8
    assert max(values.max() for values in found) < 20
