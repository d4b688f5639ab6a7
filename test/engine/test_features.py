"""Plots, zones and masks as people have them: in tables, without a CRS, and in other encodings."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from affine import Affine
from made import (
    LEFT,
    TOP,
    UTM,
    box,
    close,
    identity,
    logged,
    predict,
    raster,
    refused,
    rows,
    vector,
)
from rasterio.warp import transform, transform_geom

from terrasigma.engine.io import vectors

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")

MAP = np.arange(400, dtype="float32").reshape(20, 20) / 4 + 20
ROWS, COLUMNS = np.arange(20), np.arange(20) * 7 % 20
X, Y = UTM["transform"] @ (COLUMNS + 0.5, ROWS + 0.5)
LON, LAT = np.array(transform(UTM["crs"], "EPSG:4326", X, Y))
AGB = MAP[ROWS, COLUMNS].astype(float) + 1


def table(path="plots.csv", footer=(), encoding="utf-8", **fields):
    if path.endswith(".csv"):
        with open(path, "w", newline="", encoding=encoding) as file:
            csv.writer(file).writerows([fields, *zip(*fields.values(), strict=True), *footer])
    else:
        pyogrio.write_arrow(pa.table(fields), path)
    return path


def scored(points, means=None, field="agb", **options):
    """The number of scored labels, their RMSE, and the log."""
    means = means or raster("map.tif", MAP)
    log = logged("evaluate", means=means, points=points, field=field, scores="s.json", **options)
    [scores] = json.loads(Path("s.json").read_text())
    return scores["count"], round(scores["rmse"], 4), log


@pytest.mark.parametrize(
    "names",
    [
        ("lon", "lat"),
        ("LONG", "Lat."),
        ("decimalLongitude", "decimalLatitude"),
        ("Longitude (°E)", "Latitude (°N)"),
        ("lon_lowestmode", "lat_lowestmode"),
        ("X", "Y"),
    ],
)
@pytest.mark.parametrize("path", ["plots.csv", "plots.xlsx", "plots.gpkg"])
def test_plots_in_degrees(path, names):
    fields = {names[1]: LAT, names[0]: LON, "agb": AGB}
    assert scored(table(path, **fields))[:2] == (20, 1)


@pytest.mark.parametrize("names", [("x", "y"), ("UTM_E", "UTM_N"), ("Easting (m)", "Northing (m)")])
def test_plots_in_metres_are_in_the_scenes_crs_if_they_fall_on_them(names):
    count, rmse, log = scored(table(**{names[0]: X, names[1]: Y}, agb=AGB))
    assert (count, rmse) == (20, 1)
    assert "taken to be in EPSG:32633, because 20 of 20 features" in log


def test_points_crs_places_plots_from_another_crs():
    x, y = transform(UTM["crs"], "EPSG:3035", X, Y)
    options = {"means": raster("map.tif", MAP), "points": table(x=x, y=y, agb=AGB), "field": "agb"}
    refused("plots.csv states no CRS.* outside the raster.* POINTS_CRS", "evaluate", **options)
    refused("POINTS_CRS is Europe, which is not a", "evaluate", points_crs="Europe", **options)
    assert scored("plots.csv", points_crs="EPSG:3035")[:2] == (20, 1)
    layer = vector("plots.shp", shapely.points(x, y), None, agb=AGB)
    assert scored(layer, points_crs="3035")[:2] == (20, 1)


def test_the_right_pair_of_coordinates_is_chosen():
    local = np.arange(20.0)
    assert scored(table(x=local, y=local, lon=LON, lat=LAT, agb=AGB))[:2] == (20, 1)
    rounded = table(x=X, y=Y, lon=LON.round(), lat=LAT.round(), agb=AGB)
    assert scored(rounded, points_crs=UTM["crs"])[:2] == (20, 1)
    options = {"means": "map.tif", "field": "agb"}
    two = table(start_lon=LON, start_lat=LAT, end_lon=LON, end_lat=LAT, agb=AGB)
    refused("several pairs of coordinates", "evaluate", points=two, **options)
    refused("no fields of coordinates; it has agb", "evaluate", points=table(agb=AGB), **options)


def test_metres_that_fit_scenes_in_two_zones_are_refused():
    means = [raster("a.tif", MAP), raster("b.tif", MAP, crs="EPSG:32634")]
    options = {"means": means, "points": table(x=X, y=Y, agb=AGB), "field": "agb"}
    refused("in each of EPSG:32633 and EPSG:32634", "evaluate", **options)


def test_plots_without_coordinates_and_footers_are_left_out():
    lon = [-999, "NA", *LON[2:]]
    assert scored(table(lon=lon, lat=LAT, agb=AGB))[:2] == (18, 1)
    footer = [
        ["Total", "", "", AGB.sum()],
        ["Mean", LON.mean(), LAT.mean(), AGB.mean()],
        ["Source: inventory", " 2021"],
    ]
    names = [*(f"p{i}" for i in range(19)), "Total station"]
    count, rmse, log = scored(table(footer=footer, plot=names, lon=LON, lat=LAT, agb=AGB))
    assert (count, rmse) == (20, 1)
    assert "Rows left out: 3" in log


@pytest.mark.parametrize("field", ["Höhe", "H\ufffdhe"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_field_is_found_in_any_encoding(encoding, field):
    assert scored(table(encoding=encoding, lon=LON, lat=LAT, Höhe=AGB), field=field)[:2] == (20, 1)


@pytest.mark.parametrize("code", [-9999, -999, -99, -99.9, 9999, 1e20])
def test_fill_values_in_a_label_field_are_missing(code):
    points = vector("p.gpkg", shapely.points(X, Y), agb=np.float32([code, *AGB[1:]]))
    count, rmse, log = scored(points)
    assert (count, rmse) == (19, 1)
    assert f"The value {code:.7g} in the field agb of p.gpkg" in log


def test_real_depths_are_kept_and_nodata_overrules():
    depths = raster("depths.tif", -MAP - 78)
    assert scored(table(lon=LON, lat=LAT, agb=-AGB - 78), depths)[:2] == (20, 1)
    assert -AGB[0] - 78 == -99
    points = table(lon=LON, lat=LAT, agb=[-99, -1, -1, *AGB[3:]])
    assert scored(points, nodata=[-99, -1])[:2] == (17, 1)
    assert scored(points, nodata=-1)[0] == 18


def test_each_point_is_placed_on_its_own_tile_only(monkeypatch):
    placed = []

    def counting(geometries, *others):
        placed.append(len(geometries))
        return moved(geometries, *others)

    moved = vectors.moved
    monkeypatch.setattr(vectors, "moved", counting)
    tiles = [
        raster(f"{i}.tif", MAP[i : i + 1], transform=Affine(10, 0, LEFT, 0, -10, TOP - 10 * i))
        for i in range(20)
    ]
    assert scored(table(lon=LON, lat=LAT, agb=AGB), tiles)[:2] == (20, 1)
    assert sum(placed) <= 4 * len(AGB)


def in_degrees(shape, crs=UTM["crs"]):
    return shapely.geometry.shape(transform_geom(crs, "EPSG:4326", shape))


def zonal(zones, output="sums.csv", **place):
    mean = raster("map.tif", MAP, **place)
    return logged("zonal", mean=mean, variance=mean, zones=zones, range=10, output=output)


def written():
    return list(csv.DictReader(Path("sums.csv").read_text("utf-8").splitlines()))


@pytest.mark.parametrize("path", ["zones.shp", "zones.gpkg"])
@pytest.mark.parametrize("spell", [in_degrees, lambda shape: shape], ids=["degrees", "metres"])
def test_zones_and_masks_without_a_crs(spell, path):
    zones = vector(path, [spell(box(2, 3, 6, 9))], None, n=[1])
    assert f"{path} states no CRS" in zonal(zones)
    close(float(written()[0]["mean"]), MAP[3:9, 2:6].mean(), 1e-4)
    close(np.nansum(predict("map.tif", identity(), mask=zones)), MAP[3:9, 2:6].sum())


def test_degrees_are_not_taken_for_metres_on_a_map_of_the_world():
    world = {"crs": "EPSG:3857", "transform": Affine(1e6, 0, -1e7, 0, -1e6, 1e7)}
    zone = in_degrees(shapely.box(2e6, 5e6, 3e6, 6e6), world["crs"])
    zonal(vector("zones.shp", [zone], None, n=[1]), **world)
    close(float(written()[0]["mean"]), MAP[4, 12], 1e-4)


def test_metres_are_not_taken_for_degrees_on_a_small_map():
    small = {"crs": "EPSG:3857", "transform": Affine(1, 0, 0, 0, -1, 20)}
    zonal(vector("zones.shp", [shapely.box(0, 0, 2, 2)], None, n=[1]), **small)
    close(float(written()[0]["mean"]), MAP[18:, :2].mean(), 1e-4)


def test_zones_without_a_crs_that_fit_nothing_are_refused():
    mean = raster("map.tif", MAP)
    zones = vector("zones.shp", [shapely.box(4e6, 2e6, 5e6, 3e6)], None, n=[1])
    options = {"mean": mean, "variance": mean, "zones": zones, "range": 10, "output": "sums.csv"}
    refused("zones.shp states no CRS.* lie outside the raster.* .prj", "zonal", **options)


@pytest.mark.parametrize(
    ("encoding", "stated_by", "name"),
    [
        ("cp1252", None, "São João – €"),
        ("utf-8", None, "São Łódź – €"),
        ("cp1252", 0x57, "São João – €"),
        ("utf-8", 0x57, "São Łódź – €"),
        ("cp1251", 0xC9, "Москва"),
        ("cp1251", ".cpg", "Москва"),
        ("cp1252", ".cpg", "SÃ£o"),
        ("utf-8", ".cpg", "SÃ£o Łódź"),
    ],
)
def test_the_text_of_a_shapefile(encoding, stated_by, name):
    field = name[:3]
    zones = pa.table({field: [name, None], "shape": [box(0, 0, 2, 2).wkb] * 2})
    options = {"geometry_name": "shape", "geometry_type": "Polygon", "crs": UTM["crs"]}
    pyogrio.write_arrow(zones, "zones.shp", encoding=encoding, **options)
    if stated_by != ".cpg":
        Path("zones.cpg").unlink()
        content = bytearray(Path("zones.dbf").read_bytes())
        content[29] = stated_by or 0
        Path("zones.dbf").write_bytes(content)
    zonal("zones.shp")
    assert [row[field] for row in written()] == [name, ""]


@pytest.mark.parametrize("output", ["sums.csv", "sums.gpkg"])
def test_lists_and_objects_are_written_as_json(output):
    nested = {"species": ["oak", "bük"], "ages": [1, 2], "owner": {"ids": [3]}, "mixed": [1, "a"]}
    zone = shapely.geometry.mapping(in_degrees(box(0, 0, 2, 2)))
    features = [
        {"type": "Feature", "properties": properties, "geometry": zone}
        for properties in (nested | {"text": "[a]"}, {})
    ]
    Path("z.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    zonal("z.geojson", output)
    first, second = written() if output == "sums.csv" else rows(output)
    assert {field: json.loads(first[field]) for field in nested} == nested
    assert first["text"] == "[a]"
    assert not any(second[field] for field in nested)
    close(float(first["mean"]), MAP[:2, :2].mean(), 1e-4)


def test_bytes_are_written_to_csv_in_hexadecimal():
    zonal(vector("zones.gpkg", [box(0, 0, 2, 2)], photo=[b"\xff\xd8"]))
    assert written()[0]["photo"] == "ffd8"
