"""Satellite and aerial products as they are downloaded."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from made import LEFT, TOP, close, identity, logged, noise, predict, raster, read, refused

import terrasigma

NAN = np.nan
LANDSAT = "LC09_L2SP_044034_20240712_20240713_02_T1"
QA_PIXEL = np.uint16([[21824, 22280, 23888, 54596, 21762, 21952, 30048, 1]] * 2)
"""Clear, cloud, shadow, cirrus, the edge of a cloud, water, snow and fill."""


def stacked(*inputs, **options):
    terrasigma.stack(inputs=inputs, output="s.tif", **options)
    with rasterio.open("s.tif") as file:
        return dict(zip(file.descriptions, file.read(), strict=True))


@pytest.fixture
def landsat():
    stored = np.uint16([[20000] * 7 + [0]] * 2)
    for layer, values in {"SR_B5": stored, "ST_B10": stored * 2, "QA_PIXEL": QA_PIXEL}.items():
        raster(f"download/{LANDSAT}_{layer}.TIF", values)
    raster(f"download/{LANDSAT}_ST_QA.TIF", stored)
    Path(f"download/{LANDSAT}_MTL.txt").write_text("GROUP = LANDSAT_METADATA_FILE")
    return f"download/{LANDSAT}"


@pytest.mark.parametrize("form", ["folder", "tar", "metadata", "bands"])
def test_a_landsat_product_becomes_cloud_free_reflectance_and_temperature(landsat, form):
    inputs = {
        "folder": ["download"],
        "tar": [shutil.make_archive(LANDSAT, "tar", "download")],
        "metadata": [f"{landsat}_MTL.txt"],
        "bands": [f"{landsat}_SR_B5.TIF", f"{landsat}_ST_B10.TIF"],
    }[form]
    bands = stacked(*inputs)
    kept = np.array([1, NAN, NAN, NAN, NAN, 1, 1, NAN])
    assert list(bands) == ["OLI_B5", "OLI_B10"]
    close(bands["OLI_B5"][0], 0.35 * kept)
    close(bands["OLI_B10"][0], 285.7208 * kept)


def test_landsats_clouds_can_be_kept_and_the_users_scaling_is_not_applied_twice(landsat):
    bands = stacked(f"{landsat}_SR_B5.TIF", scl_classes=0, scales=2.75e-5, offsets=-0.2)
    close(bands["OLI_B5"][0], [0.35] * 7 + [NAN])


def test_a_landsat_band_that_is_reflectance_already_is_not_scaled_again():
    close(stacked(raster(f"{LANDSAT}_SR_B4.TIF", np.float32([[0.2, 0]])))["OLI_B4"], [[0.2, 0]])


def test_qa_pixel_as_the_cloud_mask_is_decoded_and_its_share_is_logged(landsat):
    raster("ndvi.tif", np.ones((2, 8), "float32"))
    log = logged("stack", inputs="ndvi.tif", cloud_mask=f"{landsat}_QA_PIXEL.TIF", output="s.tif")
    close(read("s.tif")[0], [1, NAN, NAN, NAN, NAN, 1, 1, NAN])
    assert "QA_PIXEL.TIF masks 62.5% of the pixels" in log


def test_a_mask_that_leaves_nothing_is_refused():
    raster("a.tif", noise(2, 8)), raster("flags.tif", QA_PIXEL)
    refused(
        "flags.tif masks every pixel",
        "stack",
        inputs="a.tif",
        cloud_mask="flags.tif",
        output="s.tif",
    )


@pytest.mark.parametrize(("kind", "name"), [("L30", "OLI_B5"), ("S30", "B05")])
@pytest.mark.parametrize("stated", [None, [1e-4]])
def test_an_hls_band_is_scaled_once_and_masked(kind, name, stated):
    product = f"HLS.{kind}.T10SEG.2024194T184532.v2.0"
    raster(f"{product}.Fmask.tif", np.uint8([[64, 66, 68, 72, 96, 0]]))
    raster(f"{product}.B05.tif", np.int16([[3000] * 5 + [-9999]]), scales=stated)
    close(stacked(f"{product}.B05.tif")[name], [[0.3, NAN, NAN, NAN, 0.3, NAN]])


def test_the_same_band_number_of_other_satellites_gets_another_name():
    stems = (
        LANDSAT + "_SR_B5",
        LANDSAT.replace("LC09", "LE07") + "_SR_B5",
        "T10SEG_20240712T184919_B05",
    )
    files = [raster(f"{stem}.tif", noise(2, 2)) for stem in stems]
    assert list(stacked(*files)) == ["OLI_B5", "TM_B5", "B05"]


def sentinel_metadata(path, level, images):
    scale, offset = {"1C": ("", "RADIO"), "2A": ("BOA_", "BOA")}[level]
    Path(path, f"MTD_MSIL{level}.xml").write_text(
        f"<Product><{scale}QUANTIFICATION_VALUE>10000</{scale}QUANTIFICATION_VALUE>"
        f'<{offset}_ADD_OFFSET band_id="3">-1000</{offset}_ADD_OFFSET>'
        + "".join(f"<IMAGE_FILE>{image}</IMAGE_FILE>" for image in images)
        + "</Product>"
    )


RED = np.uint16([[0, 3000, 3000, 3000]] * 2)
IMAGE = "GRANULE/G/IMG_DATA/T10SEG_20240712T184919_B04"


@pytest.mark.parametrize("source", ["S2.SAFE", f"S2.SAFE/{IMAGE}.jp2"])
def test_sentinel_2_level_1c_loses_its_offset(source):
    raster(f"S2.SAFE/{IMAGE}.jp2", RED, driver="JP2OpenJPEG", reversible=True, quality=100)
    sentinel_metadata("S2.SAFE", "1C", [IMAGE])
    close(stacked(source)["B04"][0], [NAN, 0.2, 0.2, 0.2])


@pytest.mark.parametrize("stem", ["T10SEG_20240712T184919_{}_10m", "{}"])
@pytest.mark.parametrize("as_folder", [False, True])
def test_sentinel_2_geotiffs_beside_their_metadata_become_reflectance(stem, as_folder):
    red = raster(f"s2/{stem.format('B04')}.tif", RED)
    raster(f"s2/{stem.format('SCL')}.tif", np.uint8([[4, 4, 9, 5]] * 2))
    sentinel_metadata("s2", "2A", [f"{IMAGE}_10m"])
    close(stacked("s2" if as_folder else red)["B04"][0], [NAN, 0.2, NAN, 0.2])


def test_a_sentinel_2_band_is_never_scaled_by_a_guess_or_by_another_dates_metadata():
    red = raster("T10SEG_20190712T184919_B04_10m.tif", RED)
    close(stacked(red)["B04"][0], [NAN, 3000, 3000, 3000])
    sentinel_metadata(".", "2A", [f"{IMAGE}_10m"])
    refused("metadata of another date", "stack", inputs=red, output="t.tif")


@pytest.mark.parametrize(
    ("name", "tags", "scale", "expected"),
    [
        ("MYD13Q1.A2020001.h18v04.061_EVI.tif", {}, 10000, 0.5),
        ("evi.tif", {"SHORTNAME": "MOD13A1"}, 10000, 0.5),
        ("MOD11A1.A2020001.h18v04.061_LST.tif", {}, 0.02, 100),
        ("people.tif", {}, 100, 500_000),
    ],
)
def test_modis_divides_by_a_large_scale_and_other_files_multiply(name, tags, scale, expected):
    raster(name, np.int16([[5000]]), tags=tags, scales=[scale])
    close(predict(name, identity()), [[expected]])


def aerial_photo(fourth):
    colours = np.random.default_rng(0).integers(1, 255, (3, *fourth.shape))
    return raster("a.tif", np.uint8([*colours, fourth]), photometric="RGB", alpha="YES")


def test_near_infrared_that_is_tagged_as_alpha_is_a_band():
    infrared = np.arange(400).reshape(20, 20) % 256
    bands = stacked(aerial_photo(infrared))
    close(bands["a_4"], infrared)
    close(bands["a_1"], read("a.tif")[0])
    assert list(stacked("a.tif", bands="4,1")) == ["a_4", "a_1"]
    close(predict("a.tif", identity(bands=3)), read("a.tif")[0])


def test_real_transparency_with_soft_edges_stays_a_mask():
    alpha = np.tile([0, 0, 60, 180, *[255] * 16], (20, 1))
    bands = stacked(aerial_photo(alpha))
    assert len(bands) == 3
    close(bands["a_1"], np.where(alpha, read("a.tif")[0], NAN))


def piece(name, values, row, column):
    corner = Affine(10, 0, LEFT + 10 * column, 0, -10, TOP - 10 * row)
    return raster(
        name, values[:, row : row + 4, column : column + 4], ["B4", "B8"], transform=corner
    )


def test_the_pieces_of_an_earth_engine_export_are_joined():
    values = noise(2, 7, 6)
    places = [(4, 4), (0, 0), (4, 0), (0, 4)]
    pieces = [piece(f"s2-{r:010}-{c:010}.tif", values, r, c) for r, c in places]
    bands = stacked(*pieces, raster("dem.tif", values[0] + 1))
    assert list(bands) == ["B4", "B8", "dem"]
    close(list(bands.values()), [*values, values[0] + 1])


def test_other_tiles_side_by_side_are_refused():
    values = noise(2, 4, 8)
    tiles = piece("west.tif", values, 0, 0), piece("east.tif", values, 0, 4)
    raster("grid.tif", values)
    refused("lie side by side", "stack", inputs=tiles, reference="grid.tif", output="s.tif")


@pytest.mark.parametrize(
    ("band", "expected"),
    [
        ("<CategoryNames><Category>sea</Category></CategoryNames>", [0, 0, 0, 9, 9, 9]),
        (
            '<GDALRasterAttributeTable tableType="thematic"><FieldDefn index="0"><Name>class</Name>'
            '<Type>2</Type><Usage>2</Usage></FieldDefn><Row index="0"><F>sea</F></Row>'
            "</GDALRasterAttributeTable>",
            [0, 0, 0, 9, 9, 9],
        ),
        ("", [0, 0, 3, 6, 9, 9]),
    ],
)
def test_classes_with_names_are_not_interpolated_but_whole_numbers_are(band, expected):
    raster("cover.tif", np.uint8([[0, 9]] * 2), transform=Affine(30, 0, LEFT, 0, -30, TOP))
    Path("cover.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
    )
    close(stacked("cover.tif", reference=raster("grid.tif", noise(6, 6)))["cover"][2], expected)
