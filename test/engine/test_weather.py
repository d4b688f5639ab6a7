"""NetCDF and GRIB as weather services write them, and maps of the whole world."""

import json
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from made import close, identity, logged, predict, raster, read, rows, vector
from rasterio.warp import transform

import terrasigma

DEGREES = {"lat": "degrees_north", "lon": "degrees_east"}


def field(longitude, latitude):
    """A value that tells where it lies."""
    return (np.asarray(longitude) + 180) % 360 + 1000 * np.asarray(latitude) / 90


def netcdf(order, latitudes, longitudes, path="a.nc", units=DEGREES, group=None):
    with netCDF4.Dataset(path, "w") as root:
        file = root.createGroup(group) if group else root
        for name, values in {"time": [0], "lat": latitudes, "lon": longitudes}.items():
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", name)
            axis[:] = values
            if name in units:
                axis.units = units[name]
        values = field(*np.meshgrid(longitudes, latitudes))[None]
        rain = file.createVariable("rain", "f4", order)
        rain[:] = values.transpose([("time", "lat", "lon").index(name) for name in order])
        rain.units = "mm/hr"
    return path


def in_degrees(path, values, west, north, step):
    return raster(path, values, crs="EPSG:4326", transform=Affine(step, 0, west, 0, -step, north))


def world(path="world.tif", west=-180):
    longitudes, latitudes = np.meshgrid(west + np.arange(360) + 0.5, 89.5 - np.arange(180))
    return in_degrees(path, field(longitudes, latitudes).astype("float32"), west, 90, 1)


def values_and_places(path):
    with rasterio.open(path) as file:
        row, column = np.mgrid[: file.height, : file.width] + 0.5
        x, y = file.transform @ (column.ravel(), row.ravel())
        longitudes, latitudes = np.reshape(transform(file.crs, "EPSG:4326", x, y), (2, *row.shape))
        return file.read(1), longitudes, latitudes


@pytest.mark.parametrize("order", ["time lat lon", "time lon lat", "lon lat time", "lat time lon"])
@pytest.mark.parametrize("latitudes", [np.arange(40.5, 50), np.arange(49.5, 40, -1)])
@pytest.mark.parametrize("units", [DEGREES, {}])
def test_a_netcdf_in_degrees_lies_right_in_any_order(order, latitudes, units):
    predict(netcdf(order.split(), latitudes, np.arange(5.5, 20), units=units), identity())
    values, longitudes, latitudes = values_and_places("mean.tif")
    assert values.shape == (10, 15)
    close(values, field(longitudes, latitudes))


def test_a_variable_in_a_group_and_behind_a_vrt_lies_right():
    netcdf(["time", "lon", "lat"], np.arange(40.5, 50), np.arange(5.5, 20), group="Grid")
    rasterio.shutil.copy("a.nc", "a.vrt", driver="VRT")
    for source in ("a.nc", 'NETCDF:"a.nc":/Grid/rain', "a.vrt"):
        terrasigma.stack(inputs=source, output="s.tif")
        values, longitudes, latitudes = values_and_places("s.tif")
        close(values, field(longitudes, latitudes))
        with rasterio.open("s.tif") as file:
            assert (file.descriptions, file.units) == (("rain",), ("mm/hr",))


def test_longitudes_that_jump_at_180_degrees_give_one_grid():
    longitudes = (np.arange(175.5, 186) + 180) % 360 - 180
    predict(netcdf(["time", "lat", "lon"], np.arange(-20.5, -10), longitudes), identity())
    values, longitudes, latitudes = values_and_places("mean.tif")
    assert values.shape == (11, 11)
    close(values, field(longitudes, latitudes))


def test_uneven_latitudes_are_put_in_their_place():
    uneven = np.array([40, 41, 42, 43, 45, 47, 50, 54.0])
    predict(netcdf(["time", "lat", "lon"], uneven, np.arange(5.5, 9)), identity())
    values, longitudes, latitudes = values_and_places("mean.tif")
    nearest = uneven[np.abs(latitudes[..., None] - uneven).argmin(axis=-1)]
    close(values, field(longitudes, nearest))


@pytest.mark.parametrize("centre", [10, 179])
def test_a_curvilinear_grid_is_put_on_the_map(centre):
    row, column = np.mgrid[-15:15, -20:20] * 0.1
    longitudes = (centre + (0.8 * column - 0.6 * row) * 1.4 + 180) % 360 - 180
    latitudes = 45 + 0.6 * column + 0.8 * row
    with netCDF4.Dataset("wrf.nc", "w") as file:
        for name, size in {"Time": 1, "south_north": 30, "west_east": 40}.items():
            file.createDimension(name, size)
        for name, values in {"XLAT": latitudes, "XLONG": longitudes, "T2": 10 * column}.items():
            file.createVariable(name, "f4", tuple(file.dimensions))[:] = values[None]
        file["T2"].coordinates = "XLONG XLAT"
    log = logged("stack", inputs="wrf.nc", variables="T2", output="s.tif")
    values, east, north = values_and_places("s.tif")
    east, north = ((east - centre + 180) % 360 - 180) / 1.4, north - 45
    column, row = 10 * (0.8 * east + 0.6 * north), 10 * (0.8 * north - 0.6 * east)
    inside = (np.abs(column + 0.5) < 19.5) & (np.abs(row + 0.5) < 14.5)
    outside = (np.abs(column + 0.5) > 21) | (np.abs(row + 0.5) > 16)
    assert np.abs(values - column)[inside].max() < 0.6
    assert np.isnan(values[outside]).all()
    assert "curved grid" in log


def test_a_netcdf_in_metres_is_not_taken_for_degrees():
    with netCDF4.Dataset("a.nc", "w") as file:
        for name in "yx":
            file.createDimension(name, 4)
            axis = file.createVariable(name, "f8", name)
            axis[:], axis.units, axis.axis = np.arange(4) * 10 + 5, "m", name.upper()
        file.createVariable("depth", "f4", ("y", "x"))[:] = np.arange(16).reshape(4, 4)
    close(predict("a.nc", identity()), np.arange(16).reshape(4, 4)[::-1])
    with rasterio.open("mean.tif") as file:
        assert (file.crs, file.bounds) == (None, (0, 0, 40, 40))


GRIDS = {
    "Greenwich": ("EPSG:4326", Affine(0.25, 0, -5, 0, -0.25, 55)),
    "America": ("EPSG:4326", Affine(0.25, 0, -100, 0, -0.25, 45)),
    "America, counted eastwards": ("EPSG:4326", Affine(0.25, 0, 260, 0, -0.25, 45)),
    "the date line": ("EPSG:4326", Affine(0.25, 0, 175, 0, -0.25, -10)),
    "Britain": ("EPSG:27700", Affine(2e4, 0, 1e5, 0, -2e4, 8e5)),
    "Fiji": ("EPSG:3460", Affine(2e4, 0, 17e5, 0, -2e4, 42e5)),
    "Kansas": ("EPSG:32614", Affine(1e4, 0, 3e5, 0, -1e4, 45e5)),
    "the Arctic": ("EPSG:3413", Affine(1e5, 0, -2e6, 0, -1e5, 2e6)),
    "the world": ("EPSG:4326", Affine(9, 0, -180, 0, -4, 80)),
}


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize("place", GRIDS)
def test_a_map_of_the_world_is_stacked_on_any_grid(west, place):
    crs, corner = GRIDS[place]
    raster("grid.tif", np.ones((40, 40), "uint8"), crs=crs, transform=corner)
    longitudes = np.tile(west + np.arange(360) + 0.5, (180, 1))
    in_degrees("world.tif", np.sin(np.radians(longitudes + 30)).astype("float32"), west, 90, 1)
    terrasigma.stack(inputs="world.tif", reference="grid.tif", output="s.tif")
    values, longitudes, latitudes = values_and_places("s.tif")
    away_from_pole = latitudes < 85
    close(values[away_from_pole], np.sin(np.radians(longitudes + 30))[away_from_pole], 0.02)


def test_a_grib_file_from_0_to_360_is_stacked_across_greenwich():
    rasterio.shutil.copy(
        world(west=0), "a.grib2", driver="GRIB", data_encoding="IEEE_FLOATING_POINT"
    )
    in_degrees("grid.tif", np.ones((4, 10), "uint8"), -5, 50, 1)
    terrasigma.stack(inputs="a.grib2", reference="grid.tif", output="s.tif")
    values, longitudes, latitudes = values_and_places("s.tif")
    close(values, field(longitudes, latitudes))


@pytest.mark.parametrize("west", [-180, 0])
def test_gauges_are_found_however_longitudes_are_counted(west):
    longitudes = np.array([-120.5, -0.5, 0.5, 170.5, 200.5, 359.5])
    gauges = shapely.points(longitudes, 10.5)
    vector("g.gpkg", gauges, "EPSG:4326", rain=field(longitudes, 10.5) - np.arange(6))
    terrasigma.evaluate(means=world(west=west), points="g.gpkg", field="rain", scores="s.json")
    assert json.loads(Path("s.json").read_text())[0]["mae"] == pytest.approx(2.5, abs=1e-4)


def zone(shape, crs, mean):
    in_degrees("v.tif", np.ones((180, 360), "float32"), mean[1], 90, 1)
    terrasigma.zonal(
        mean=in_degrees("m.tif", *mean, 90, 1),
        variance="v.tif",
        zones=vector("z.gpkg", [shape], crs),
        range=300_000,
        per="pixel",
        output="o.gpkg",
    )
    [row] = rows("o.gpkg")
    Path("z.gpkg").unlink()
    return row["total"], row["total_sd"], row["area"]


def projected(shape, crs):
    def move(points):
        return np.transpose(transform("EPSG:4326", crs, *points.T))

    return shapely.transform(shapely.segmentize(shape, 0.05), move)


ACROSS_180 = shapely.box(178, -19, 183, -16)


@pytest.mark.parametrize(
    ("shape", "crs", "west"),
    [
        (projected(ACROSS_180, "EPSG:3460"), "EPSG:3460", -180),
        (ACROSS_180, "EPSG:4326", -180),
        (shapely.box(178, -19, 180, -16) | shapely.box(-180, -19, -177, -16), "EPSG:4326", -180),
        (shapely.box(178, -19, 180, -16) | shapely.box(-180, -19, -177, -16), "EPSG:4326", 0),
        (shapely.box(-2, -19, 3, -16), "EPSG:4326", 0),
    ],
)
def test_a_zone_across_the_edge_of_the_map_sums_as_it_would_in_the_middle(shape, crs, west):
    longitudes = np.tile(west + np.arange(360) + 0.5, (180, 1))
    values = np.where(longitudes % 180 > 90, 10, 30).astype("float32")
    found = zone(shape, crs, (values, west))
    _, sd, area = zone(shapely.box(88, -19, 93, -16), "EPSG:4326", (values, west))
    assert found == pytest.approx((6 * 10 + 9 * 30, sd, area), rel=1e-3)


def test_a_zone_that_really_spans_most_of_the_world_or_holds_a_pole_is_summed_whole():
    ones = np.ones((180, 360), "float32"), -180
    assert zone(shapely.box(-170, 0, 170, 2), "EPSG:4326", ones)[0] == pytest.approx(680)
    assert zone(shapely.box(-180, 0, 180, 2), "EPSG:4326", ones)[0] == pytest.approx(720)
    [radius], _ = transform("EPSG:4326", "EPSG:3031", [90], [-80])
    antarctica = shapely.Point(0, 0).buffer(radius, 64)
    assert zone(antarctica, "EPSG:3031", ones)[0] == pytest.approx(3600, rel=1e-3)


def test_a_mask_west_of_greenwich_selects_its_pixels_from_0_to_360():
    vector("m.gpkg", [shapely.box(-100, 30, -97, 32)], "EPSG:4326")
    for options in ({"mask": "m.gpkg"}, {"extent": "-100,-97,30,32 [EPSG:4326]"}):
        predict(world(west=0), identity(), **options)
        close(read("mean.tif"), field(*np.meshgrid([-99.5, -98.5, -97.5], [31.5, 30.5])))
