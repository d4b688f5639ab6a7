"""Samples are drawn, and estimates are made from them."""

import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from made import UTM, box, close, logged, noise, raster, read, refused, rows, smooth, vector
from scipy.spatial.distance import pdist

import terrasigma
from terrasigma.engine.statistics.estimates import Sample
from terrasigma.engine.statistics.estimators import Design
from terrasigma.models.format.card import MapClass

EQUAL_AREA = "EPSG:6933"


def published(pixels, strata, mapped, found, side):
    """A map with so many pixels in each stratum, and a sample with these units. Pixels have that side."""
    width, place = 1000, {"crs": EQUAL_AREA, "transform": Affine(side, 0, 0, 0, -side, 0)}
    codes = np.repeat(np.arange(1, len(pixels) + 1, dtype="uint8"), pixels)
    spots = np.cumsum([0, *pixels])[np.array(strata) - 1] + np.arange(len(strata))
    raster("strata.tif", codes.reshape(-1, width), **place)
    codes[spots] = mapped
    raster("map.tif", codes.reshape(-1, width), **place)
    points = shapely.points((spots % width + 0.5) * side, -(spots // width + 0.5) * side)
    vector("sample.gpkg", points, EQUAL_AREA, found=list(found))


def estimate(**options):
    inputs = {"map": "map.tif", "points": "sample.gpkg", "field": "found"}
    terrasigma.estimate(**inputs | options, output="estimates.gpkg")
    return rows("estimates.gpkg")


def column(table, name):
    return np.array([row[name] for row in table], float)


def test_the_example_of_olofsson_gives_the_published_areas():
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    mapped, found = (np.repeat(own.ravel() + 1, counts.ravel()) for own in np.indices((4, 4)))
    # A tenth of the pixels, each ten times as large.
    published([20_000, 15_000, 320_000, 645_000], mapped, mapped, found.tolist(), 9000**0.5)
    table = estimate(report="report.html")
    areas = column(table, "area_ha")
    np.testing.assert_allclose(areas, [21_158, 11_686, 285_770, 581_386], atol=1)
    margins = column(table, "area_ha_high") - areas
    np.testing.assert_allclose(margins, [6158, 3756, 15_510, 16_282], atol=1)
    assert column(table, "users_accuracy").round(2).tolist() == [0.88, 0.73, 0.93, 0.96]
    assert column(table, "producers_accuracy").round(2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert "Olofsson" in Path("report.html").read_text("utf-8")


def test_strata_other_than_the_classes_give_the_figures_of_stehman():
    """This is the numerical example of Stehman (2014)."""
    mapped, found = (
        ["ABCD".index(letter) + 1 for letter in text]
        for text in (
            "AAAAAAABBB" "ABBBBBBBBB" "BBCCCCCCBB" "DDDDDDDDDD",
            "AAAAACBABC" "ABBBBBAABB" "CCCCCDDBBA" "DDDDDDDCCB",
        )
    )  # fmt: skip
    published([40_000, 30_000, 20_000, 10_000], np.repeat([1, 2, 3, 4], 10), mapped, found, 30)
    a, b, c, _ = estimate(strata="strata.tif")
    close([a["share"], a["share_se"], c["share"], c["share_se"]], [0.35, 0.082, 0.2, 0.064], 6e-4)
    close([a["overall_accuracy"], a["overall_accuracy_se"]], [0.63, 0.085], 6e-4)
    close([b["users_accuracy"], b["users_accuracy_se"]], [0.574, 0.125], 6e-4)
    close(b["producers_accuracy"], 0.794, 6e-4)


@pytest.mark.parametrize("is_stratified", [False, True])
def test_intervals_cover_the_truth_of_a_biased_map(is_stratified):
    generator = np.random.default_rng(0)
    truth = generator.gamma(3, 40, 50_000)
    mapped = 60 + 0.7 * truth + generator.normal(0, 25, len(truth))
    true_class, mapped_class = (1.0 + np.digitize(own, [80, 180]) for own in (truth, mapped))
    strata = (mapped_class - 1).astype(int) * is_stratified
    members = [np.flatnonzero(strata == own) for own in np.unique(strata)]
    classes, held = [MapClass(code, "", "") for code in (1, 2, 3)], []
    for _ in range(3000):
        units = np.concatenate([generator.choice(own, 180 // len(members)) for own in members])
        design, inside = Design(strata[units], np.bincount(strata) / len(strata)), units >= 0
        plots, _, assisted = Sample(design, truth[units], mapped[units], 0.95).number_rows(
            inside, mapped.mean(), 1
        )
        by_class = Sample(design, true_class[units], mapped_class[units], 0.95).class_rows(
            classes, inside, 1, {}
        )
        held.append(
            [own["mean_low"] < truth.mean() < own["mean_high"] for own in (plots, assisted)]
            + [
                own["area_ha_low"] < (true_class == own["class"]).mean() < own["area_ha_high"]
                for own in by_class
            ]
        )
    assert abs(mapped.mean() / truth.mean() - 1) > 0.15
    assert (np.abs(np.mean(held, axis=0) - 0.95) <= 0.03).all()


def visited(truth, path="drawn.gpkg", keep=slice(None)):
    """Fill in the references of a drawn sample."""
    drawn = rows(path)[keep]
    points = shapely.from_wkb([row["geom"] for row in drawn])
    at = rasterio.transform.rowcol(UTM["transform"], shapely.get_x(points), shapely.get_y(points))
    fields = {
        key: [row[key] for row in drawn] for key in drawn[0] if key not in ("geom", "reference")
    }
    vector("sample.gpkg", points, found=truth[at], **fields)
    return points, at


def land():
    truth = 1 + np.digitize(smooth(300, 300), [0, 2.3]).astype("uint8")
    mapped = 1 + np.digitize(smooth(300, 300) + 0.3 * noise(300, 300, seed=1), [0.4, 2.3]).astype(
        "uint8"
    )
    raster("map.tif", mapped)
    return truth, mapped


def test_a_drawn_sample_has_enough_of_a_rare_class_and_carries_its_design():
    truth, mapped = land()
    terrasigma.sample(map="map.tif", count=400, output="drawn.gpkg")
    points, at = visited(truth)
    assert len(set(points)) == 400
    assert (mapped == 3).mean() < 0.02 < 50 / 400 <= (mapped[at] == 3).mean()
    table = estimate()
    true_shares = np.bincount(truth.ravel())[1:] / truth.size
    is_held = np.abs(column(table, "share") - true_shares) < 2.5 * column(table, "share_se")
    # The published estimator cannot see a rare class that no point of a large stratum has hit.
    assert is_held.tolist() == [True, True, False]
    assert "can therefore lie above" in table[2]["note"]
    assert abs((mapped == 1).mean() - true_shares[0]) > 5 * table[0]["share_se"]
    refused(
        "stratified",
        "estimate",
        map="map.tif",
        points="sample.gpkg",
        field="found",
        design="simple",
        output="x.csv",
    )


def test_the_map_saves_plots_and_its_bias_does_not_enter_the_total():
    truth = 100 + 30 * smooth(300, 300)
    raster("map.tif", 50 + 0.8 * truth + 6 * noise(300, 300, seed=1), units=["Mg/ha"])
    at = np.random.default_rng(0).integers(0, 300, (2, 120))
    points = shapely.points(*UTM["transform"] @ (at[1] + 0.5, at[0] + 0.5))
    vector("sample.gpkg", points, found=truth[*at])
    vector("zones.gpkg", [box(0, 0, 150, 300), box(0, 0, 1, 1)], name=["west", "corner"])
    plots, mapped, assisted, *by_zone = estimate(zones="zones.gpkg", report="report.html")
    hectares = 900 / 0.9996**2
    close([plots["mean"], plots["mean_se"]], [truth[*at].mean(), truth[*at].std(ddof=1) / 120**0.5])
    close(mapped["total"], read("map.tif").mean() * hectares, 1e-4)
    assert (
        assisted["total_low"] < truth.mean() * hectares < assisted["total_high"] < mapped["total"]
    )
    assert assisted["plots_saved"] > 1000
    assert by_zone[2]["mean_low"] < truth[:, :150].mean() < by_zone[2]["mean_high"]
    assert (by_zone[5]["zone"], by_zone[5]["mean"]) == ("corner", None)
    assert "Fewer than two" in by_zone[5]["note"]


def test_a_sample_of_numbers_within_a_mask_estimates_the_masked_ground():
    truth, is_forest = 100 + 30 * smooth(300, 300), smooth(300, 300, seed=2, reach=20) > 0
    raster("map.tif", truth + 20 + 6 * noise(300, 300, seed=1), units=["Mg/ha"])
    mask = {"mask": raster("mask.tif", (7 + is_forest).astype("uint8")), "mask_values": [8]}
    terrasigma.sample(map="map.tif", count=90, min_distance=60, **mask, output="drawn.gpkg")
    points, at = visited(truth)
    assert is_forest[at].all()
    assert pdist(shapely.get_coordinates(points)).min() >= 59.9
    assisted = estimate(**mask)[2]
    assert abs(assisted["total"] - truth[is_forest].sum() / 100) < 3 * assisted["total_se"]
    refused("MASK", "estimate", map="map.tif", points="sample.gpkg", field="found", output="x.csv")


def test_thin_strata_and_points_off_the_map_are_named():
    inputs = {"map": "map.tif", "points": "sample.gpkg", "field": "found", "output": "x.csv"}
    raster("map.tif", np.repeat(np.uint8([1, 2, 3]), 100).reshape(30, 10))

    def at_rows(*own):
        vector(
            "sample.gpkg",
            [box(1, row, 2, row + 1).centroid for row in own],
            found=[1 + row % 3 for row in own],
        )

    at_rows(1, 2, 11, 12)
    refused("no point with a reference: stratum 3", "estimate", **inputs)
    at_rows(1, 2, 11, 12, 21, 50)
    log = logged("estimate", **inputs)
    assert "only one point: stratum 3" in log
    assert "1 of the 6 points" in log


def test_points_to_improve_lie_on_unsure_ground_and_estimate_nothing():
    doubt = np.exp(smooth(300, 300, reach=10))
    raster("map.tif", doubt), raster("mask.tif", (np.indices((300, 300))[1] < 200).astype("uint8"))
    terrasigma.sample(
        map="map.tif", count=30, purpose="improve", mask="mask.tif", output="drawn.gpkg"
    )
    points, at = visited(doubt)
    assert max(at[1]) < 200
    assert doubt[at].min() > np.median(doubt[:, :200])
    assert np.sort(pdist(shapely.get_coordinates(points)))[3] > 100
    refused(
        "no random sample",
        "estimate",
        map="map.tif",
        points="sample.gpkg",
        field="found",
        output="x.csv",
    )


def test_the_map_of_value_and_uncertainty_agrees_with_its_legend():
    mean, sd = 100 + 30 * smooth(80, 80), np.exp(2 + smooth(80, 80, seed=1) / 3)
    mean[0, 0] = np.nan
    terrasigma.uncertaintymap(
        mean=raster("m.tif", mean, units=["m"]), variance=raster("v.tif", sd**2), output="o.tif"
    )
    codes = read("o.tif")
    with rasterio.open("o.tif") as file:
        assert codes[0, 0] == file.nodata
        colours = file.colormap(1)
    assert np.ptp(colours[1][:3]) > 2 * np.ptp(colours[3][:3])
    low, least = re.search(
        r">under ([\d.]+) m, standard deviation under ([\d.]+)<", Path("o.tif.aux.xml").read_text()
    ).groups()
    np.testing.assert_array_equal(codes == 1, (mean < float(low)) & (sd < float(least)))


def test_a_misspelt_reference_is_named():
    raster("map.tif", np.ones((9, 9), "uint8"))
    Path("l.csv").write_text("code,name\n1,forêt", "utf-8")
    vector(
        "sample.gpkg",
        [box(n, 1, n + 1, 2).centroid for n in range(4)],
        found=["forêt", "Fore\u0302t", "forêt.", "froet"],
    )
    inputs = {"map": "map.tif", "points": "sample.gpkg", "field": "found", "legend": "l.csv"}
    assert "no pixel of froet." in logged("estimate", **inputs, output="o.gpkg")
    assert column(rows("o.gpkg"), "share").tolist() == [0.75, 0.25]
