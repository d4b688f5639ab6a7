"""Composites of dated scenes, and categories in a stack."""

import shutil

import netCDF4
import numpy as np
import pytest
import rasterio
from affine import Affine
from made import (
    UTM,
    at,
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

import terrasigma
from terrasigma.engine.commands import composite as command


def composite(inputs, **options):
    terrasigma.composite(inputs=inputs, **options, output="c.tif")
    with rasterio.open("c.tif") as file:
        return file.read(), list(file.descriptions)


def flat(path, value, **options):
    return raster(path, np.full((4, 4), value, "float32"), **options)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("layout", [{}, {"tiled": True}])
def test_medians_and_percentiles_equal_numpys(layout, monkeypatch):
    monkeypatch.setattr(command, "_WINDOW_VALUES", 100_000)
    values = noise(7, 2, 300, 270)
    values[noise(7, 2, 300, 270, seed=1) > 0] = np.nan
    names = [["red", "nir"], ["NIR", "Red"]]
    inputs = [
        raster(f"{n}.tif", own[:: 1 - 2 * (n % 2)], names[n % 2], **layout)
        for n, own in enumerate(values)
    ]
    found, names = composite(inputs)
    np.testing.assert_array_equal(found, np.nanmedian(values, 0))
    assert names == ["red", "nir"]
    found, names = composite(inputs, method="percentiles")
    close(found[3:, :30], np.nanpercentile(values[:, 1, :30], [10, 50, 90], 0))
    assert names[3:] == ["nir_p10", "nir_p50", "nir_p90"]


def test_a_series_fills_gaps_in_time_and_has_the_same_names_every_year():
    seen = {
        "2020-11-03": 1,
        "2020-11-30": 3,
        "2021-01-15": np.nan,
        "2021-02-10": 8,
        "2021-06-01": 0,
    }
    found, names = composite(
        [flat(f"S2{'AB'[n % 2]}_ndvi_{day}.tif", seen[day]) for n, day in enumerate(seen)],
        method="series",
    )
    close(found[:, 0, 0], [6, 8, 6, 4, 2, 0, 0, 0, 2, 2, 2, 4])
    assert names[:2] == ["S2_ndvi_jan", "S2_ndvi_feb"]
    assert (
        composite(
            [flat(f"S2B_ndvi_{day}.tif", 1) for day in ("20240407", "20240913")], method="series"
        )[1]
        == names
    )


@pytest.mark.parametrize("source", ["tags", "folders", "bands", "netcdf", "names"])
def test_dates_are_found_wherever_they_are(source):
    days, values = (
        ["2022-02-01", "2022-08-15"],
        np.float32([np.full((4, 4), 1), np.full((4, 4), 5)]),
    )
    if source == "netcdf":
        with netCDF4.Dataset("a.nc", "w") as file:
            for name, axis in {"lon": range(4), "lat": range(4), "time": [31, 226]}.items():
                file.createDimension(name, len(axis))
                file.createVariable(name, "f8", name)[:] = axis
            file["time"].units = "days since 2022-01-01"
            file.createVariable("ndvi", "f4", ("lon", "lat", "time"))[:] = values.T
    inputs = {
        "tags": lambda: [
            flat(f"{n}x.tif", 1 + 4 * n, names=["ndvi"], tags={"DATE_ACQUIRED": own})
            for n, own in enumerate(days)
        ],
        "folders": lambda: [flat(f"{own}/ndvi.tif", 1 + 4 * n) for n, own in enumerate(days)],
        "names": lambda: [
            flat(f"ndvi {own}.tif", 1 + 4 * n)
            for n, own in enumerate(["01.02.2022", "15 Aug 2022"])
        ],
        "bands": lambda: raster("a.tif", values, [f"ndvi_{own}" for own in days]),
        "netcdf": lambda: "a.nc",
    }[source]()
    found, names = composite(inputs, method="series", periods=2)
    assert (found[:, 1, 1].tolist(), names) == ([1, 5], ["ndvi_jan", "ndvi_jul"])


def test_tiles_and_sensors_come_together():
    east = UTM["transform"] @ Affine.translation(4, 0)
    inputs = [
        flat("2020-05-01.tif", 1),
        flat("2020-06-01.tif", 2, transform=east),
        flat("2020-07-01.tif", 4, transform=east),
    ]
    radar = [flat(f"radar_2020050{n}_VV.tif", -n, transform=at(20)) for n in (1, 2)]
    found, names = composite([*inputs, *radar])
    assert names == ["band", "VV"]
    close(found[0, 0], [1] * 4 + [3] * 4)
    close(found[1], np.full((8, 8), -1.5))


def test_a_products_clouds_are_filled_from_another_date(product):
    later = shutil.copytree(product, str(product).replace("0601", "0701"))
    [clouds] = product.rglob("*SCL*.jp2")
    raster(
        clouds,
        np.full((12, 12), 4, "uint8"),
        driver="JP2OpenJPEG",
        transform=at(20),
        reversible=True,
        quality=100,
    )
    found, names = composite([product, later])
    assert names == ["B02", "B8A"]
    close(found[0, 1:], np.full((23, 24), 0.05))
    assert np.isnan(composite([later])[0][0, 1:, 16:22]).all()


def test_what_cannot_be_combined_is_refused():
    dated = flat("a_2020-01-01.tif", 1, units=["K"])
    refused(
        "a_2020.tif has no date",
        "composite",
        inputs=[dated, flat("a_2020.tif", 1)],
        method="series",
        output="c.tif",
    )
    refused(
        "is in m in",
        "composite",
        inputs=[dated, flat("a_2020-02-01.tif", 1, units=["m"])],
        output="c.tif",
    )
    refused("classes or flags", "composite", inputs=[dated, flat("x_SCL.tif", 4)], output="c.tif")
    refused("No scene has a clear pixel", "composite", inputs=flat("b.tif", np.nan), output="c.tif")
    far = flat("a_2020-03-01.tif", 1, transform=UTM["transform"] @ Affine.translation(900, 900))
    refused("far apart", "composite", inputs=[dated, far], output="c.tif")


def test_categories_keep_their_codes_and_their_mark_in_a_stack():
    codes = np.uint8([[10, 70], [30, 90]])
    inputs = [raster("dem.tif", noise(8, 8)), raster("geology.tif", codes, transform=at(40))]
    terrasigma.stack(inputs=inputs, categorical=2, scales=2, resampling="cubic", output="s.tif")
    close(read("s.tif"), [2 * noise(8, 8), codes.repeat(4, 0).repeat(4, 1)])
    log = logged(
        "stack",
        inputs="s.tif",
        reference=raster("r.tif", noise(16, 16), transform=at(5)),
        output="t.tif",
    )
    assert "hold categories: geology." in log
    assert set(read("t.tif")[1].ravel()) == {10, 30, 70, 90}


def test_named_polygons_are_learnt_and_mean_the_same_in_another_region(steps, large_job):
    steps(100)
    dem, strips = raster("dem.tif", smooth(96, 96)), [box(x, 0, x + 8, 96) for x in range(0, 96, 8)]
    effects = {"loess": 10, "chalk": 40, "Granite": 20, "peat": 0}

    def stacked(rocks):
        polygons = vector(f"{rocks[0]}.gpkg", strips, rock=rocks)
        terrasigma.stack(inputs=dem, polygons=polygons, fields="rock", output="s.tif")
        return np.repeat([effects.get(own, 20) for own in rocks], 8) + 2 * smooth(96, 96)

    truth = stacked([*effects][:3] * 4)
    terrasigma.train(
        inputs="s.tif",
        labels=raster("y.tif", np.float32(truth)),
        members=2,
        architecture="near",
        model="m.onnx",
    )
    assert len(card("m.onnx")["bands"][1]["categories"]) == 3
    truth = stacked(["granite"] * 4 + ["chalk"] * 4 + ["peat"] * 4)
    for precision in ("auto", "float32"):
        assert (
            rmse(
                predict("s.tif", "m.onnx", precision=precision, applicability="a.tif")[:, :60],
                truth[:, :60],
            )
            < 3
        )
        assert np.median(read("a.tif")[:, :64]) < 1 < read("a.tif")[:, 64:].min()
