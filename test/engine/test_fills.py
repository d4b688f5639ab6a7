"""Values that mean "missing" although no nodata tag says so, and real values that look like them."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from made import (
    LEFT,
    TOP,
    box,
    close,
    identity,
    logged,
    predict,
    raster,
    read,
    rows,
    smooth,
    vector,
)

import terrasigma

GENERATOR = np.random.default_rng


def stacked(*inputs, **options):
    terrasigma.stack(inputs=inputs, output="s.tif", **options)
    return read("s.tif")


def spread(low, high, dtype="float32", shape=(40, 50)):
    return GENERATOR(0).uniform(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("fill", "values"),
    [
        (-9999, spread(20, 180, "int16")),
        (-999, spread(-5, 3000)),
        (-999.9, spread(0, 50)),
        (-99, spread(0, 400)),
        (-99, spread(-30, 35)),
        (-32768, spread(-400, 8000, "int16")),
        (9999, spread(0, 4000, "uint16")),
        (65535, spread(0, 10000, "uint16")),
        (255, spread(0, 100, "uint8")),
        (-2147483648, spread(0, 9, "int32")),
        (1e20, spread(250, 300)),
        (9.96921e36, spread(0, 1, "float64")),
    ],
)
def test_an_undeclared_fill_value_is_missing_and_is_named_in_the_log(fill, values):
    expected = values.astype("float32")
    filled = values.copy()
    filled[:, :7], expected[:, :7] = fill, np.nan
    log = logged("stack", inputs=raster("a.tif", filled), output="s.tif")
    close(read("s.tif"), expected)
    assert log.count(f"The value {fill:.7g} in a.tif lies far outside") == 1


@pytest.mark.parametrize(
    ("value", "values"),
    [
        (-99, spread(-98, -2, "int16")),  # The deepest sounding.
        (-99, spread(-300, 0)),
        (-9999, spread(-9990, -3000, "int16")),  # A trench.
        (999, spread(200, 950, "int16")),  # A summit.
        (9999, spread(100, 9000, "uint16")),  # A cloud.
        (99, spread(1, 5, "uint8")),  # A class.
        (255, np.zeros((40, 50), "uint8")),  # A mask.
        (65535, np.zeros((40, 50), "uint16")),
        (1e16, spread(1e14, 9e15)),  # Molecules in a column of air.
    ],
)
def test_a_real_value_that_looks_like_a_fill_value_is_kept(value, values):
    values = values.copy()
    values[3, :7] = value
    close(stacked(raster("a.tif", values)), values.astype("float32"))


def test_one_stray_fill_value_in_a_large_map_is_left_out_of_a_zones_mean():
    mean = np.full((700, 700), 50, "float32")
    mean[100, 100], mean[101, 100] = -99999, -9999
    terrasigma.zonal(
        mean=raster("m.tif", mean),
        variance=raster("v.tif", np.ones_like(mean)),
        zones=vector("z.gpkg", [box(90, 90, 110, 110)]),
        range=10,
        output="o.gpkg",
    )
    [zone] = rows("o.gpkg")
    assert (zone["mean"], zone["covered"]) == pytest.approx((50, 398 / 400))


def test_a_window_of_real_depths_is_judged_by_the_whole_raster():
    depths = np.tile(np.linspace(-200, -1, 700).round().astype("float32"), (700, 1))
    depths[100:110, 690:] = -99  # A pit among the shallows.
    terrasigma.zonal(
        mean=raster("m.tif", depths),
        variance=raster("v.tif", np.ones_like(depths)),
        zones=vector("z.gpkg", [box(690, 90, 700, 110)]),
        range=10,
        output="o.gpkg",
    )
    assert rows("o.gpkg")[0]["mean"] == pytest.approx(depths[90:110, 690:].mean())


def test_labels_with_a_fill_value_score_right():
    labels = spread(20, 180)
    raster("m.tif", labels + 1)
    labels[:10] = -9999
    terrasigma.evaluate(
        means="m.tif", labels=raster("l.tif", labels, nodata=np.nan), scores="s.json"
    )
    assert json.loads(Path("s.json").read_text())[0]["rmse"] == pytest.approx(1)


def test_a_fill_value_is_not_interpolated_into_its_neighbours():
    heights = np.full((10, 10), 300, "int16")
    heights[:, :2] = -9999
    raster("dem.tif", heights, transform=Affine(30, 0, LEFT, 0, -30, TOP))
    found = stacked(raster("red.tif", spread(1, 2, shape=(30, 30))), "dem.tif")[1]
    close(found[4], [np.nan] * 6 + [300] * 24)


def test_nodata_overrides_the_rule_and_a_stack_remembers_that():
    values = spread(0, 10).round()
    values[0] = -99
    expected = np.where(values == 5, np.nan, values)
    close(stacked(raster("a.tif", values), nodata=5), expected)
    assert np.nanmin(predict("s.tif", identity())) == -99
    close(predict("a.tif", "identity.onnx", nodata=5), expected)


@pytest.mark.parametrize(
    "tags",
    [
        {"valid_range": "0, 100"},
        {"valid_max": "100"},
        {"missing_value": "{250,254}"},
    ],
)
@pytest.mark.parametrize("band", [0, 1])
def test_the_tags_of_the_cf_conventions_are_honoured(tags, band):
    with rasterio.open(
        raster("a.tif", np.uint8([[30, 254, 250, 100]]), scales=[0.1]), "r+"
    ) as file:
        file.update_tags(band, **tags)
    close(stacked("a.tif"), [[3, np.nan, np.nan, 10]])


def test_a_valid_range_that_outlived_a_change_of_units_drops_nothing():
    kelvin = spread(270, 310)
    close(stacked(raster("a.tif", kelvin, tags={"valid_range": "7500, 65535"})), kelvin)


def image(dtype, bands=3, size=400):
    values = 1000 + 200 * smooth(bands, size, size).clip(-3, 3)
    return (values / 1e4 if dtype == "float32" else values).astype(dtype)


@pytest.mark.parametrize(("dtype", "bands"), [("uint16", 3), ("float32", 2), ("int16", 30)])
def test_a_border_of_zeros_is_not_predicted_but_a_black_shadow_is(dtype, bands):
    values = image(dtype, bands)
    row, column = np.mgrid[:400, :400]
    outside = np.abs(row - 200) + np.abs(column - 200) > 260
    values[:, outside] = values[:, 126:130, 190:194] = 0
    found = predict(raster("a.tif", values), identity(bands=bands), tile_size=128, overlap=0)
    close(found, np.where(outside, np.nan, values[0]))


def test_bands_in_separate_files_share_their_border():
    red, infrared = image("uint16", 2, 60)
    red[:, :9] = infrared[:, :9] = 0
    found = stacked(raster("site_red.tif", red), raster("site_nir.tif", infrared))
    close(found, np.where(red > 0, [red, infrared], np.nan))


WET = np.mgrid[:90, :90][1] > 40
DRY_GROUND = {
    "fading rain": np.maximum(smooth(90, 90, reach=9), 0) * np.float32([1, 2, 3])[:, None, None],
    "members that differ": np.maximum(smooth(5, 90, 90, reach=9) - 0.5, 0),
    "a front": (GENERATOR(0).gamma(1.5, 2, (3, 90, 90)) * WET).astype("float32"),
    "showers": (spread(1, 9, "int16", (3, 90, 90)) * (spread(0, 1, shape=(90, 90)) > 0.7)),
    "masks": np.uint8([WET, WET & WET.T]),
    "one band": image("uint16", 1, 90) * WET,
    "a lake": image("uint16", 3, 90) * np.pad(np.zeros((20, 20), bool), 35, constant_values=True),
}


@pytest.mark.parametrize("kind", DRY_GROUND)
def test_real_zeros_in_every_band_are_kept(kind):
    values = DRY_GROUND[kind]
    close(stacked(raster("a.tif", values)), values.squeeze())


def test_labels_that_are_zero_in_every_band_are_kept():
    labels = (image("uint16", 2, 90) * WET).astype("float32")
    raster("m.tif", labels + 2 * ~WET)
    terrasigma.evaluate(means="m.tif", labels=raster("l.tif", labels), scores="s.json")
    assert json.loads(Path("s.json").read_text())[0]["mae"] == pytest.approx(2 * (~WET).mean())
