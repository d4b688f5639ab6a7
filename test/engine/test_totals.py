"""Totals that can be handed in: masks, summaries, areas above a threshold, and change."""

from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import shapely
from made import (
    box,
    card,
    close,
    identity,
    logged,
    noise,
    raster,
    read,
    refused,
    rows,
    smooth,
    vector,
)
from scipy.stats import norm

import terrasigma

HECTARES = 0.01 / 0.9996**2
"""The area of a pixel on the ground."""


def zonal(shapes, fields=None, **options):
    vector("z.gpkg", shapes, **fields or {"name": [f"zone {i}" for i in range(len(shapes))]})
    layers = {"mean": "m.tif", "variance": "v.tif"}
    terrasigma.zonal(**layers | options, zones="z.gpkg", output="o.gpkg")
    return rows("o.gpkg")


def biomass():
    mean = 100 + 30 * smooth(60, 60)
    raster("m.tif", mean, units=["Mg/ha"]), raster("v.tif", 100 * np.exp(smooth(60, 60, seed=1)))
    return mean


def test_masked_ground_adds_nothing_to_a_total():
    mean, forest = biomass(), box(0, 0, 20, 60)
    raster("cover.tif", np.where(np.indices((60, 60))[1] < 20, 3, 5).astype("uint8"))
    zones = [box(0, 0, 60, 60), box(30, 0, 60, 60)]
    [alone] = zonal([forest], range=100)
    for mask in (
        {"mask": "cover.tif", "mask_values": [3]},
        {"mask_polygons": vector("f.gpkg", [forest])},
    ):
        masked, bare = zonal(zones, range=100, **mask)
        close(
            [masked["total"], masked["area_ha"]], [mean[:, :20].sum() * HECTARES, 1200 * HECTARES]
        )
        close(masked["total_sd"], alone["total_sd"], 1e-4)
        assert (bare["total"], bare["mean"]) == (0, None)


def test_a_summary_equals_the_dissolved_union_and_goes_into_a_workbook():
    biomass()
    zones = [box(0, 0, 20.5, 60), box(20.5, 0, 40, 60), box(35, 0, 60, 30)]
    north, whole = zonal([shapely.union_all(zones[:2]), shapely.union_all(zones)], range=200)
    fields = {"province": ["=north", "=north", "south"]}
    own = zonal(zones, fields, range=200, group_field="province", summary="s.xlsx", report="r.html")
    summary = rows("s.xlsx")
    assert [row["province"] for row in summary] == ["=north", "south", "all zones"]
    assert b"<f>" not in ZipFile("s.xlsx").read("xl/worksheets/sheet1.xml")
    for found, expected in zip(summary, (north, own[2], whole), strict=True):
        close([found["total"], found["total_sd"]], [expected["total"], expected["total_sd"]])
        close(found["total_high"], found["total"] + 1.959964 * found["total_sd"])
        assert found["total_units"] == "Mg"
    assert north["total_sd"] > 1.1 * np.hypot(own[0]["total_sd"], own[1]["total_sd"])
    assert version("terrasigma") in Path("r.html").read_text("utf-8")


def test_a_mean_needs_no_word_on_what_the_values_are_per():
    (
        raster("m.tif", np.full((9, 9), 17, "float32"), units=["m"]),
        raster("v.tif", np.ones((9, 9), "float32")),
    )
    [row] = zonal([box(0, 0, 9, 9)], range=10)
    assert (row["mean"], row["mean_units"], row["total"]) == (pytest.approx(17), "m", None)


def test_ground_outside_applicability_is_counted_and_widens_the_error():
    biomass()
    raster("a.tif", np.where(np.indices((60, 60))[1] < 15, 20, 0.5).astype("float32"))
    zones = [box(0, 0, 30, 60), box(30, 0, 60, 60)]
    plain, (half, inside) = zonal(zones, range=10), zonal(zones, range=10, applicability="a.tif")
    close([half["outside"], inside["outside"], inside["mean_sd"]], [0.5, 0, plain[1]["mean_sd"]])
    assert half["mean_sd"] > 5 * plain[0]["mean_sd"]
    assert "50% of the zone is outside" in half["note"]


def test_an_exceedance_layer_gives_the_area_above_its_threshold():
    mean = 5 * smooth(60, 60)
    terrasigma.predict(
        input=raster("x.tif", mean),
        models=identity(variance=4),
        mean="m.tif",
        thresholds=[3],
        exceedance="p.tif",
    )
    chances = norm.sf(3, mean, 2)
    [row] = zonal([box(0, 0, 60, 60)], mean="p.tif", variance=None, range=0.01)
    close(
        [row["total"], row["total_sd"]],
        [chances.sum() * HECTARES, np.sqrt((chances * (1 - chances)).sum()) * HECTARES],
        1e-3,
    )
    assert row["total_units"] == "ha"


def test_labels_that_show_too_small_a_variance_widen_the_errors():
    mean, ones = biomass(), np.ones((60, 60), "float32")
    raster("y.tif", mean + 6 * noise(60, 60, seed=5))
    sds = []
    for variance in (4, 36):
        raster("v.tif", variance * ones)
        sds.append(zonal([box(0, 0, 20, 20)], labels=["y.tif"])[0]["mean_sd"])
    assert sds[0] == pytest.approx(sds[1], rel=0.03)
    assert sds[0] > 0.9 * 6 / 20


def test_errors_of_unknown_persistence_count_as_independent():
    before, after = noise(40, 50), noise(40, 50, seed=1)
    after[3, 4] = before[5, 6] = np.nan
    dates = {
        "before": raster("b.tif", before),
        "after": raster("a.tif", after),
        "models": identity(variance=2),
    }
    log = logged(
        "change", **dates, least_loss=1, mean="m.tif", variance="v.tif", loss_probability="p.tif"
    )
    close(read("m.tif"), after - before)
    close(read("v.tif"), 4 + 0 * (after - before))
    close(read("p.tif"), norm.cdf(-1, after - before, 2))
    assert "count as independent" in log
    refused("two dates", "change", **dates | {"after": "b.tif"}, mean="x.tif")


def test_errors_that_persist_cancel_and_the_interval_still_holds(steps):
    steps(150)
    hidden, is_training = 3 * smooth(160, 160, seed=9, reach=2), np.indices((160, 160))[1] < 90
    truths = []
    for year in (0, 1):
        band = smooth(160, 160, seed=year)
        truths.append(50 + 8 * band + hidden + noise(160, 160, seed=5 + year))
        (
            raster(f"x/{year}.tif", band),
            raster(f"y/{year}.tif", np.where(is_training, truths[-1], np.nan), units=["Mg/ha"]),
        )
    terrasigma.train(
        inputs=["x/0.tif", "x/1.tif"],
        labels=["y/0.tif", "y/1.tif"],
        members=3,
        architecture="near",
        model="model.onnx",
    )
    assert card("model.onnx")["errors"][0]["persistence"] > 0.6
    terrasigma.change(
        before="x/0.tif", after="x/1.tif", models="model.onnx", mean="m.tif", variance="v.tif"
    )
    terrasigma.predict(
        input="x/1.tif", models="model.onnx", mean="one.tif", variance="one_variance.tif"
    )
    change, variance = truths[1] - truths[0], read("v.tif")
    assert variance.mean() < 0.5 * 2 * read("one_variance.tif").mean()
    assert (
        0.85
        < (np.abs(read("m.tif") - change) < 1.645 * np.sqrt(variance))[~is_training].mean()
        < 0.97
    )
    corners = [(x, y) for x in range(90, 160, 10) for y in range(0, 160, 10)]
    squares = zonal([box(x, y, x + 10, y + 10) for x, y in corners])
    held = [
        abs(row["mean"] - change[y : y + 10, x : x + 10].mean()) < 1.645 * row["mean_sd"]
        for row, (x, y) in zip(squares, corners, strict=True)
    ]
    assert np.mean(held) > 0.8
