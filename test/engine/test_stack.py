import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine
from made import UTM, at, close, noise, raster, read, refused
from rasterio.warp import transform

import terrasigma


def names():
    with rasterio.open("s.tif") as file:
        return file.descriptions


def test_mixed_resolutions_and_crss_come_onto_the_finest_grid():
    fine = noise(40, 40)
    ramp = np.tile(np.arange(20, dtype="float32") * 2 + 0.5, (20, 1))
    degrees = Affine(1e-4, 0, 14.99, 0, -1e-4, 45.16)
    latitudes = np.tile((degrees @ (0, np.arange(200) + 0.5))[1][:, None], 200)
    inputs = [
        raster("coarse.tif", ramp, transform=at(20)),
        raster("fine.tif", fine, names=["red"]),
        raster("north.tif", (latitudes - 45) * 1000, crs="EPSG:4326", transform=degrees),
    ]
    terrasigma.stack(inputs=inputs, scales=[1, 2, 1], offsets=[0, 5, 0], output="s.tif")
    stacked = read("s.tif")
    assert names() == ("coarse", "red", "north")
    close(stacked[0, 7, 1:-1], np.arange(1, 39))
    close(stacked[1], 2 * fine + 5)
    _, expected = transform(
        UTM["crs"], "EPSG:4326", *UTM["transform"] @ (np.full(40, 9.5), np.arange(40) + 0.5)
    )
    close(stacked[2, :, 9], (np.array(expected) - 45) * 1000, 1e-4)

    terrasigma.stack(inputs="fine.tif", reference="coarse.tif", band_names="b", output="s.tif")
    close(read("s.tif"), fine.reshape(20, 2, 20, 2).mean((1, 3)))


@pytest.mark.parametrize("date", ["20200101T100031", "2021-06-30"])
def test_band_names_are_the_same_for_every_date(date):
    stems = (
        f"T33TWL_{date}_B04_10m",
        f"LC08_{date}_SR_B5",
        f"s1a-iw-grd-vv-{date}",
        f"ndvi_{date}_max",
        "dem",
    )
    terrasigma.stack(inputs=[raster(f"{stem}.tif", noise(2, 2)) for stem in stems], output="s.tif")
    assert names() == ("B04", "OLI_B5", "vv", "ndvi_max", "dem")


def test_a_cloud_mask_makes_all_bands_missing():
    raster("a.tif", np.ones((2, 2, 3), "uint8")), raster("c.tif", np.uint8([[0, 1, 2]] * 2))
    terrasigma.stack(inputs="a.tif", cloud_mask="c.tif", cloud_values=2, output="s.tif")
    close(read("s.tif"), [[[1, 1, np.nan]] * 2] * 2)


def test_what_cannot_be_stacked_is_refused():
    raster("a.tif", noise(4, 4)), raster("far.tif", noise(2, 2), crs="EPSG:32611")
    refused(
        "far.tif lies outside the stack's grid",
        "stack",
        inputs=["a.tif", "far.tif"],
        output="s.tif",
    )
    refused("2 names for 1 bands", "stack", inputs="a.tif", band_names="a,b", output="s.tif")


@pytest.mark.parametrize("form", ["folder", "xml", "zip", "bands"])
def test_a_sentinel_2_product_becomes_cloud_free_reflectance(product, form):
    inputs = {
        "folder": product,
        "xml": product / "MTD_MSIL2A.xml",
        "zip": shutil.make_archive("download", "zip", ".", product),
        "bands": [*product.rglob("*B02_10m.jp2"), *product.rglob("*B8A_20m.jp2")],
    }[form]
    terrasigma.stack(inputs=inputs, output="s.tif")
    expected = np.ones((2, 24, 24)) * [[[0.05]], [[0.2]]]
    expected[:, :, np.isin(np.arange(24) // 2, (0, 1, 3, 8, 9, 10))] = expected[0, 0, 8] = np.nan
    close(read("s.tif"), expected)
    assert names() == ("B02", "B8A")


def test_a_products_bands_and_classes_can_be_chosen(product):
    terrasigma.stack(inputs=product, variables="b8a", scl_classes=0, output="s.tif")
    close(read("s.tif")[0], [np.nan, *[0.2] * 7, 0.7, 0.7, 0.7, 0.2])
    refused("has no B11", "stack", inputs=product, variables="B11", output="t.tif")
