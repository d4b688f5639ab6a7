"""Any raster comes out with the values, gaps and georeferencing that GDAL reads from it."""

import os

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from made import (
    LEFT,
    NOWHERE,
    TOP,
    close,
    convolution,
    identity,
    logged,
    noise,
    predict,
    raster,
    read,
    refused,
    smooth,
)
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.windows import Window

import terrasigma
from terrasigma.engine.io.rasters.environment import gdal_environment
from terrasigma.engine.io.rasters.reading import Raster

COUNTS = np.arange(1, 121).reshape(10, 12)
GAP = COUNTS % 7 == 0


@pytest.mark.parametrize("value", [0.6, -3.2, 1234.5])
def test_results_are_not_cast_to_the_inputs_type(value):
    model = convolution("m.onnx", [[[0]]], bias=value)
    close(predict(raster("a.tif", COUNTS.astype("uint8")), model), value)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int32", "int64", "float32", "float64"]
)
def test_the_storage_type_changes_nothing(dtype):
    close(predict(raster("a.tif", COUNTS.astype(dtype)), identity()), COUNTS)


def test_scale_and_offset_apply_after_nodata():
    scene = raster("a.tif", COUNTS.astype("int16"), scales=[0.5], offsets=[-3], nodata=10)
    close(predict(scene, identity()), np.where(COUNTS == 10, np.nan, COUNTS * 0.5 - 3))


def with_gap(kind, bands):
    values = np.full((bands, *GAP.shape), 50, np.float32)
    if kind == "alpha":
        raster("a.tif", np.array([*values, 255 * ~GAP], np.uint8), photometric="minisblack")
        with rasterio.open("a.tif", "r+") as file:
            file.colorinterp = [
                ColorInterp.gray,
                *[ColorInterp.undefined] * (bands - 1),
                ColorInterp.alpha,
            ]
    elif kind == "mask":
        with rasterio.open(raster("a.tif", values), "r+") as file:
            file.write_mask(~GAP)
    else:
        values[-1][GAP] = kind
        raster("a.tif", values, nodata=-9999)
    return "a.tif"


@pytest.mark.parametrize("bands", [1, 3, 5])
@pytest.mark.parametrize("kind", [-9999, np.nan, np.inf, -3.40282e38, "mask", "alpha"])
def test_missing_values_stay_missing_and_are_not_fed(kind, bands):
    found = predict(
        with_gap(kind, bands), convolution("m.onnx", np.full((bands, 3, 3), 1 / 9 / bands))
    )
    assert (np.isnan(found) == GAP).all()
    close(found[1:-1, 1:-1], np.where(GAP, np.nan, 50)[1:-1, 1:-1])


def test_bands_can_name_an_alpha_band():
    model = convolution("m.onnx", [[[0]], [[0]], [[0]], [[1]]])
    refused(
        "3 bands and an alpha band; m.onnx needs 4. If that",
        "predict",
        input=with_gap("alpha", 3),
        models=model,
        mean="b.tif",
    )
    close(predict("a.tif", model, bands="1 2 3 4"), 255 * ~GAP)


def named_model(names, **options):
    weights = np.reshape([100, 10, 1], (3, 1, 1))
    terrasigma.importmodel(
        input=convolution("m.onnx", weights), band_names=names, model="named.onnx", **options
    )
    return "named.onnx"


def constant_bands(values, names=None):
    return raster("a.tif", np.float32(values)[:, None, None] * np.ones((4, 4), np.float32), names)


@pytest.mark.parametrize(
    ("values", "names", "bands"),
    [
        ([1, 2, 3], None, None),
        ([1, 2, 3], ["Band 1", "Band 2", "Band 3"], None),
        ([3, 9, 1, 2], ["b8a", "B10", "b2", "B_3"], None),
        ([3, 2, 1], ["x", "y", "z"], "3,2,1"),
    ],
)
def test_bands_are_matched_by_name_else_by_order(values, names, bands):
    close(predict(constant_bands(values, names), named_model("B02,B03,B8A"), bands=bands), 123)


@pytest.mark.parametrize(
    ("values", "names", "bands", "message"),
    [
        ([1, 2], None, None, r"a.tif has 2 bands; named.onnx needs 3 \(r, g, b\)"),
        ([1, 2, 3, 4], None, None, "has 4 bands.*Say in BANDS"),
        ([1, 2, 3], ["r", "g", "nir"], None, r"\(r, g, nir\).*Say in BANDS"),
        ([1, 2, 3], None, "1,2", "BANDS names 2 bands"),
        ([1, 2, 3], None, "1,2,4", "BANDS cannot name 4"),
    ],
)
def test_bands_that_do_not_match_are_refused(values, names, bands, message):
    refused(
        message,
        "predict",
        input=constant_bands(values, names),
        models=named_model("r,g,b"),
        bands=bands,
        mean="b.tif",
    )


ONES = [1.0] + [0.0] * 19
POINTS = [
    GroundControlPoint(r, c, 10 + c / 100, 50 - r / 90) for r, c in ((0, 0), (0, 12), (10, 0))
]
PLACES = {
    "degrees": {"crs": "EPSG:4326", "transform": Affine(0.1, 0, 10, 0, -0.1, 50)},
    "feet": {"crs": "EPSG:2263", "transform": Affine(30, 0, 1e6, 0, -30, 2e5)},
    "custom": {"crs": "+proj=laea +lat_0=12 +lon_0=34 +ellps=GRS80"},
    "no CRS": {"crs": None},
    "nothing": NOWHERE,
    "oblong": {"transform": Affine(10, 0, LEFT, 0, -25, TOP)},
    "rotated": {"transform": Affine(8, 6, LEFT, 6, -8, TOP)},
    "south up": {"transform": Affine(10, 0, LEFT, 0, 10, TOP)},
    "GCPs": {"transform": None, "crs": "EPSG:4326", "gcps": POINTS},
    "RPCs": {**NOWHERE, "rpcs": RPC(1, 2, 3, 4, ONES, ONES, 5, 6, 7, 8, ONES, ONES, 9, 10)},
}


def place_of(path):
    with rasterio.open(path) as file:
        points, crs = file.gcps
        return (
            file.shape,
            file.crs,
            tuple(file.transform),
            [(p.row, p.col, p.x, p.y) for p in points],
            crs,
            file.rpcs,
        )


@pytest.mark.parametrize("cog", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_georeferencing_is_kept(place, cog):
    close(
        predict(raster("a.tif", COUNTS.astype("uint8"), **PLACES[place]), identity(), cog=cog),
        COUNTS,
    )
    assert place_of("mean.tif") == place_of("a.tif")
    with rasterio.open("mean.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG") == cog
        assert (file.dtypes, file.descriptions, file.compression.name) == (
            ("float32",),
            ("mean",),
            "deflate",
        )
        assert np.isnan(file.nodata)


def test_an_output_that_may_pass_4_gb_is_a_bigtiff(tmp_path):
    from terrasigma.engine.io.rasters.grid import Grid
    from terrasigma.engine.io.rasters.writing import RasterWriter

    with RasterWriter(
        tmp_path / "big.tif", Grid(34_000, 34_000, Affine.scale(2), None), ["a"], [""], {}
    ):
        pass
    with open("big.tif", "rb") as file:
        assert file.read(4) == b"II+\0"


def at_ten_metres():
    terrasigma.importmodel(input=identity(), resolution=10, model="ten.onnx")
    return "ten.onnx"


def test_finer_scenes_are_averaged_where_half_is_there():
    values = noise(40, 60)
    values[0, :3] = values[1, 0] = np.nan
    found = predict(
        raster("a.tif", values, transform=Affine(5, 0, LEFT, 0, -5, TOP)), at_ten_metres()
    )
    expected = np.nanmean(values.reshape(20, 2, 30, 2), axis=(1, 3))
    expected[0, 0] = np.nan
    close(found, expected)
    assert place_of("mean.tif")[2][:6] == (10, 0, LEFT, 0, -10, TOP)


def test_coarser_scenes_are_interpolated_to_their_edges():
    ramp = np.tile(np.arange(20, dtype=np.float32), (9, 1))
    found = predict(
        raster("a.tif", ramp, transform=Affine(30, 0, LEFT, 0, -30, TOP)),
        at_ten_metres(),
        tile_size=16,
    )
    close(found, np.tile(((np.arange(60) - 1) / 3).clip(0, 19), (27, 1)))


@pytest.mark.parametrize(
    "place",
    [
        {"transform": Affine(11.9, 0, LEFT, 0, -11.9, TOP)},
        PLACES["feet"],
        {"crs": None, "transform": Affine.scale(3)},
    ],
)
def test_near_or_unknown_pixel_sizes_are_left_alone(place):
    close(predict(raster("a.tif", COUNTS.astype("uint8"), **place), at_ten_metres()), COUNTS)


def test_empty_tiles_cost_no_inference():
    values = np.full((256, 256), np.nan, np.float32)
    values[70:80, 70:80] = 1
    log = logged(
        "predict",
        input=raster("a.tif", values),
        models=identity(),
        mean="b.tif",
        tile_size=64,
        overlap=0,
    )
    assert "1 tile went through" in log
    close(read("b.tif"), values)


def test_a_virtual_raster_may_mix_types():
    raster("a.tif", COUNTS.astype("uint8")), raster("b.tif", COUNTS / 4)
    band = '<VRTRasterBand dataType="{}"><SimpleSource><SourceFilename>{}</SourceFilename></SimpleSource></VRTRasterBand>'
    with open("both.vrt", "w") as file:
        file.write(
            f'<VRTDataset rasterXSize="12" rasterYSize="10">{band.format("Byte", "a.tif")}{band.format("Float64", "b.tif")}</VRTDataset>'
        )
    model = convolution("m.onnx", [[[1]], [[2]]])
    close(predict("both.vrt", model), COUNTS * 1.5)
    refused("b.tif is an input", "predict", input="both.vrt", models=model, mean="b.tif")


def test_bad_rasters_are_refused_with_the_cause():
    options = {"models": identity(), "mean": "b.tif"}
    refused("none.tif does not exist", "predict", input="none.tif", **options)
    refused(
        "identity.onnx cannot be opened as a raster", "predict", input="identity.onnx", **options
    )
    refused(
        "has 2049 bands; the limit is 2048",
        "predict",
        input=raster("many.tif", np.zeros((2049, 1, 1), "uint8")),
        **options,
    )
    with open("huge.vrt", "w") as file:
        file.write(
            '<VRTDataset rasterXSize="3000000" rasterYSize="9"><VRTRasterBand dataType="Byte"/></VRTDataset>'
        )
    refused("3,000,000 × 9 pixels; the limit", "predict", input="huge.vrt", **options)
    with open(raster("cut.tif", smooth(600, 600), driver="COG"), "r+b") as file:
        file.truncate(700_000)
    refused("cut.tif cannot be read.*damaged or incomplete", "predict", input="cut.tif", **options)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("options", [{}, {"endianness": "big"}, {"sparse_ok": True}])
def test_an_uncompressed_file_is_read_whole_or_refused(tiled, interleave, options):
    """GTIFF_DIRECT_IO would read them three times as fast, but makes up what is cut off."""
    values = (1000 * smooth(3, 600, 700)).astype("int16")
    values[:, :300] = -9999
    source = raster("source.tif", values, nodata=-9999)
    rasterio.shutil.copy(source, "a.tif", tiled=tiled, interleave=interleave, **options)
    values = read("a.tif")
    with gdal_environment(), Raster("a.tif") as file:
        file.select([3, 1])
        found = file.read(Window(31, 200, 650, 399))
    close(found, np.where(values == -9999, np.nan, values)[[2, 0], 200:599, 31:681])
    os.truncate("a.tif", os.path.getsize("a.tif") * 9 // 10)
    job = {"input": "a.tif", "models": identity(bands=3), "mean": "b.tif"}
    refused("a.tif cannot be read.*damaged or incomplete", "predict", **job)


REFUSED = {
    "complex.tif": "complex numbers",
    "small_world_and_byte.gpkg": "container.*:utm",
    "bcsd_obs_1999.nc": "container.*:pr.*:tas",
}


def test_odd_rasters(cases):
    files = [f for f in sorted(cases.glob("odd_rasters/*/*")) if f.suffix not in (".hdr", ".msk")]
    assert len(files) == 18
    for path in files:
        if path.name in REFUSED:
            refused(
                REFUSED[path.name], "predict", input=path, models=identity(), bands=1, mean="b.tif"
            )
            continue
        with rasterio.open(path) as file:
            expected = (
                file.read(1, masked=True).astype(float).filled(np.nan) * file.scales[0]
                + file.offsets[0]
            )
        close(predict(path, identity(), bands=1), expected)
        found, own = place_of("mean.tif"), place_of(path)
        assert (found[0], found[3]) == (own[0], own[3]), path
        close(found[2], own[2], 1e-12)
        assert found[1] == own[1] or found[1].to_proj4() == own[1].to_proj4(), path
