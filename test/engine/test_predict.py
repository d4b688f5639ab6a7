import os

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from made import (
    LEFT,
    TOP,
    box,
    close,
    deep,
    graph,
    identity,
    logged,
    noise,
    predict,
    quick,
    raster,
    read,
    refused,
    vector,
)
from rasterio.warp import transform_bounds, transform_geom
from scipy import optimize, stats
from scipy.spatial.distance import cdist

import terrasigma
from terrasigma.engine.prediction import windows
from terrasigma.engine.prediction.dissimilarity import TrainingAreas
from terrasigma.models.format.card import Applicability

ROLES = ("mean", "variance", "sd", "aleatoric", "epistemic")


def layers(prefix):
    return {role: f"{prefix}_{role}.tif" for role in ROLES}


def three_members():
    return [
        identity(f"{i}.onnx", bias=bias, variance=v)
        for i, (bias, v) in enumerate([(0, 9), (1, 4), (5, 2)])
    ]


def test_the_layers_follow_the_law_of_total_variance():
    values = noise(20, 30)
    terrasigma.predict(input=raster("a.tif", values), models=three_members(), **layers("x"))
    expected = {
        "mean": values + 2,
        "aleatoric": 5,
        "epistemic": 14 / 3,
        "variance": 29 / 3,
        "sd": (29 / 3) ** 0.5,
    }
    for role, value in expected.items():
        close(read(f"x_{role}.tif"), value)


@settings(quick, max_examples=10)
@given(
    st.integers(1, 150),
    st.integers(1, 150),
    st.integers(16, 100),
    st.floats(0, 0.6),
    st.sampled_from(["feather", "average"]),
)
def test_an_ensemble_equals_its_merged_members(height, width, tile, share, blend):
    options = {
        "input": raster("a.tif", noise(2, height, width)),
        "tile_size": tile,
        "overlap": int(share * tile),
        "blend": blend,
    }
    models = [deep(f"{seed}.onnx", 2, seed=seed) for seed in range(3)]
    together = terrasigma.predict(
        models=models, member_folder="members", **layers("all"), **options
    )
    alone = [
        terrasigma.predict(models=m, mean=f"{m}.tif", variance=f"{m}v.tif", **options)
        for m in models
    ]
    for means, variances in [
        ([own["MEAN"] for own in alone], [own["VARIANCE"] for own in alone]),
        (together["MEMBER_MEANS"], together["MEMBER_VARIANCES"]),
    ]:
        terrasigma.merge(means=means, variances=variances, **layers("merged"))
        for role in ROLES:
            close(read(f"merged_{role}.tif"), read(f"all_{role}.tif"))


def test_quantiles_and_exceedance_are_the_mixtures():
    values = noise(3, 4)
    values[0, 0] = np.nan
    options = {
        "quantile_levels": "0.9 0.01 0.5",
        "thresholds": "6, 0",
        "quantiles": "q.tif",
        "exceedance": "p.tif",
    }
    predict(raster("a.tif", values), *three_members(), **options)
    members = stats.norm([0, 1, 5], np.sqrt([9, 4, 2]))
    shifts = [
        optimize.brentq(lambda x, p=p: members.cdf(x).mean() - p, -20, 20) for p in (0.9, 0.01, 0.5)
    ]
    close(read("q.tif"), values + np.reshape(shifts, (3, 1, 1)), 2e-3)
    close(read("p.tif"), [members.sf((t - values)[..., None]).mean(axis=2) for t in (6, 0)])
    with rasterio.open("q.tif") as quantiles, rasterio.open("p.tif") as probabilities:
        assert [quantiles.tags(band)["QUANTILE_LEVEL"] for band in (1, 2, 3)] == [
            "0.9",
            "0.01",
            "0.5",
        ]
        assert probabilities.descriptions == ("P(Y >= 6)", "P(Y > 0)")


def mean_only(path, factor):
    return graph(path, "(float[N,1,H,W] x) => (float[N,1,H,W] y)", "y = Mul(x, f)", f=float(factor))


def test_what_members_cannot_give_is_refused():
    options = {"input": raster("a.tif", np.ones((2, 2), "uint8")), "mean": "b.tif"}
    bare = [mean_only("1.onnx", 1), mean_only("3.onnx", 3)]
    refused(
        "SD cannot be made, because 1.onnx gives no variance",
        "predict",
        models=[identity(), bare[0]],
        sd="c.tif",
        **options,
    )
    refused(
        "EPISTEMIC cannot be made from one member",
        "predict",
        models=identity(),
        epistemic="c.tif",
        **options,
    )
    refused(
        "APPLICABILITY cannot be made",
        "predict",
        models=identity(),
        applicability="c.tif",
        **options,
    )
    refused(
        "negative variances", "predict", models=identity(variance=-1), variance="c.tif", **options
    )
    refused("none.onnx does not exist", "predict", models=[identity(), "none.onnx"], **options)
    refused("the limit is 100", "predict", models=[identity()] * 101, **options)
    terrasigma.predict(models=bare, epistemic="c.tif", **options)
    close([read("b.tif"), read("c.tif")], np.reshape([2, 1], (2, 1, 1)) * np.ones((2, 2)))


def test_a_model_that_has_changed_is_loaded_again():
    scene = raster("a.tif", np.ones((2, 2), "uint8"))
    close(predict(scene, identity(bias=1)), 2)
    close(predict(scene, identity(bias=2)), 3)


@pytest.fixture
def full_run():
    options = {
        "input": raster("a.tif", noise(300, 400)),
        "models": deep("deep.onnx"),
        "tile_size": 64,
        "overlap": 16,
    }
    assert "48 tiles went" in logged("predict", mean="full.tif", **options)
    return options


def test_an_extent_gives_the_values_of_a_full_run(full_run):
    log = logged(
        "predict", extent=[LEFT + 1005, LEFT + 1500, TOP - 900, TOP - 700], mean="b.tif", **full_run
    )
    close(read("b.tif"), read("full.tif")[70:90, 100:150], 1e-6)
    assert "3 tiles went" in log
    with rasterio.open("b.tif") as file:
        assert file.bounds == (LEFT + 1000, TOP - 900, LEFT + 1500, TOP - 700)
        west, south, east, north = transform_bounds(
            file.crs, "EPSG:4326", *box(100.3, 70.3, 149.7, 89.7).bounds
        )
    terrasigma.predict(
        extent=f"{west},{east},{south},{north} [EPSG:4326]", mean="c.tif", **full_run
    )
    close(read("c.tif"), read("b.tif"))
    refused("EXTENT lies outside a.tif", "predict", extent="0,1,0,1", mean="d.tif", **full_run)


def test_a_mask_gives_the_values_of_a_full_run(full_run):
    polygons = [box(10.2, 10.2, 29.8, 19.8), box(370.2, 270.2, 389.8, 289.8)]
    degrees = [
        shapely.geometry.shape(transform_geom("EPSG:32633", "EPSG:4326", p)) for p in polygons
    ]
    log = logged(
        "predict", mask=vector("mask.gpkg", degrees, "EPSG:4326"), mean="b.tif", **full_run
    )
    expected = np.full((300, 400), np.nan)
    for inside in np.s_[10:20, 10:30], np.s_[270:290, 370:390]:
        expected[inside] = read("full.tif")[inside]
    close(read("b.tif"), expected[10:290, 10:390], 1e-6)
    assert "2 tiles went" in log


@pytest.mark.parametrize("bands", [1, 4, 7])
def test_dissimilarity_is_the_distance_to_the_nearest_sample(bands):
    values, samples = 288 + 3 * noise(bands, 23, 31), noise(9, bands, seed=1)
    values[0, :2] = np.nan
    known = Applicability([288.0] * bands, [3.0] * bands, samples.tolist(), 0.5, 1.2)
    pixels = np.nan_to_num((values - 288) / 3).reshape(bands, -1).T
    expected = cdist(samples, pixels).min(0) / 0.5
    areas = TrainingAreas([(known, list(range(bands)))])
    close(areas.compare(values, is_exact=True)[0].ravel(), expected, 2e-3)
    unlikeness = areas.compare(values, is_exact=False)[1].ravel()
    close(unlikeness, ((expected - 1.2) / 0.3).clip(0, 1), 5e-3)


def test_a_memory_shortage_is_retried_with_smaller_tiles(monkeypatch):
    infer, values = windows.WindowPredictor._infer, noise(600, 600)

    def limited(self, batch):
        if batch[0].fed.size > limit:
            raise MemoryError
        return infer(self, batch)

    monkeypatch.setattr(windows.WindowPredictor, "_infer", limited)
    options, limit = (
        {"input": raster("a.tif", values), "models": identity(), "tile_size": 512},
        200 * 200,
    )
    log = logged("predict", mean="b.tif", **options)
    assert "Memory ran out on tiles of 256 × 256" in log
    assert "tiles of 128 × 128" in log
    close(read("b.tif"), values)
    limit = 0
    refused("not enough memory to run identity.onnx", "predict", mean="c.tif", **options)


def test_layers_of_one_name_do_not_collide_and_a_bad_one_fails_last():
    scenes = [
        raster(f"{folder}/Scene.tif", np.full((3, 3), i, "uint8")) for i, folder in enumerate("ab")
    ]
    scenes += [raster("scene_2.tif", np.full((3, 3), 2, "uint8"))]
    results = terrasigma.predictlayers(
        inputs=scenes, models=identity(variance=4), layers="sd", folder="out"
    )
    assert [read(path)[0, 0] for path in results["MEANS"]] == [0, 1, 2]
    assert [read(path)[0, 0] for path in results["VARIANCES"]] == [4, 4, 4]
    close(read("out/scene_2_sd.tif"), 2)
    bad = raster("two.tif", noise(2, 3, 3))
    with pytest.raises(
        terrasigma.Refusal,
        match=r"2 of 5 layers failed.*gone.tif does not exist.*two.tif has 2 bands",
    ):
        terrasigma.predictlayers(
            inputs=["gone.tif", bad, *scenes], models=identity(), folder="again"
        )
    assert len(os.listdir("again")) == 6
