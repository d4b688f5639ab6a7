"""Layers as QGIS sees them, and results as it shows them."""

import os

import numpy as np
import pytest
from in_qgis import LEFT, STORED, TOP, close, features, layers, raster, read, refused, run
from osgeo import gdal
from qgis import core
from qgis.PyQt.QtCore import QDate


@pytest.fixture
def through(models):
    def predict(layer, **options):
        return read(
            run("predict", input=layer, models=[models["identity"]], mean="out.tif", **options)[
                "MEAN"
            ]
        )

    return predict


def added(layer):
    assert layer.isValid()
    return core.QgsProject.instance().addMapLayer(layer)


def test_a_crs_and_nodata_that_the_user_has_set(through, models):
    layer = added(core.QgsRasterLayer(raster("a.tif", [[1, 2, 3, 4, 5]], nodata=5), "mine"))
    layer.setCrs(core.QgsCoordinateReferenceSystem("EPSG:32634"))
    layer.dataProvider().setUserNoDataValue(
        1, [core.QgsRasterRange(1, 1), core.QgsRasterRange(3, 4)]
    )
    for reference in (layer, layer.id(), "mine"):
        close(through(reference), [[np.nan, 2, np.nan, np.nan, np.nan]])
    assert core.QgsRasterLayer("out.tif").crs().authid() == "EPSG:32634"
    layer.dataProvider().setUseSourceNoDataValue(1, False)
    close(through(layer), [[np.nan, 2, np.nan, np.nan, 5]])
    refused(
        "is an input of this job", "predict", input=layer, models=[models["identity"]], mean="a.tif"
    )


def test_sublayers_of_netcdf_and_geopackage(through):
    raster("two.nc", [[[1, 2]] * 2, [[3, 4]] * 2], driver="netCDF")
    for name, value in (("low", 1), ("high", 3)):
        raster(
            "two.gpkg",
            [[value, value + 1]] * 2,
            driver="GPKG",
            options=[f"RASTER_TABLE={name}", "APPEND_SUBDATASET=YES"],
        )
    for path in ("two.nc", "two.gpkg"):
        sublayers = core.QgsProviderRegistry.instance().querySublayers(os.path.abspath(path))
        uris = [each.uri() for each in sublayers if each.providerKey() == "gdal"]
        close(
            sorted(through(core.QgsRasterLayer(uri)).tolist() for uri in uris),
            [[[1, 2]] * 2, [[3, 4]] * 2],
        )


def test_a_layer_that_only_qgis_can_read(through):
    source = added(core.QgsRasterLayer(raster("a.tif", [[1, 2], [3, 4]]), "a"))
    parameters = core.QgsRasterDataProvider.VirtualRasterParameters()
    parameters.crs, parameters.extent, parameters.formula = (
        source.crs(),
        source.extent(),
        '"a@1" * 2',
    )
    parameters.width = parameters.height = 2
    own = core.QgsRasterDataProvider.VirtualRasterInputLayers()
    own.name, own.uri, own.provider = "a", source.source(), "gdal"
    parameters.rInputLayers = [own]
    uri = core.QgsRasterDataProvider.encodeVirtualRasterProviderUri(parameters)
    close(through(added(core.QgsRasterLayer(uri, "doubled", "virtualraster"))), [[2, 4], [6, 8]])
    close(through(raster("a.ers", [[1, 2], [3, 4]], driver="ERS")), [[1, 2], [3, 4]])


def test_a_web_map_is_refused_with_the_way_out(models):
    tiles = core.QgsRasterLayer(
        f"type=xyz&url=file://{os.getcwd()}/%7Bz%7D/%7Bx%7D/%7By%7D.png", "Basemap", "wms"
    )
    refused(
        "Basemap is a picture from a web map",
        "predict",
        input=added(tiles),
        models=[models["identity"]],
        mean="b.tif",
    )


def test_extents_and_masks_in_every_form(through):
    scene, polygons = (
        raster("a.tif", [[1, 2, 3, 4]]),
        added(core.QgsVectorLayer("Polygon?crs=EPSG:32633&field=n:int", "zones", "memory")),
    )
    for number in range(4):
        feature = core.QgsFeature(polygons.fields())
        feature["n"] = number
        feature.setGeometry(
            core.QgsGeometry.fromRect(
                core.QgsRectangle(LEFT + 10 * number, TOP - 10, LEFT + 10 * number + 10, TOP)
            )
        )
        polygons.dataProvider().addFeature(feature)
    close(through(scene, mask=polygons), [[1, 2, 3, 4]])
    polygons.selectByExpression("n = 1 OR n = 3")
    close(
        through(scene, mask=core.QgsProcessingFeatureSourceDefinition(polygons.id(), True)),
        [[2, np.nan, 4]],
    )
    polygons.setSubsetString("n > 1")
    close(through(scene, mask=polygons), [[3, 4]])
    rectangle = core.QgsRectangle(LEFT + 10, TOP - 10, LEFT + 30, TOP)
    for extent in (
        rectangle,
        core.QgsReferencedRectangle(rectangle, polygons.crs()),
        f"{LEFT + 10},{LEFT + 30},{TOP - 10},{TOP} [EPSG:32633]",
    ):
        close(through(scene, extent=extent), [[2, 3]])
    close(through(scene, extent=raster("small.tif", [[0, 0]])), [[1, 2]])


def test_results_arrive_named_and_styled():
    temporary = dict.fromkeys(("mean", "variance", "applicability"), "TEMPORARY_OUTPUT")
    run(
        "predict",
        load=True,
        input=STORED / "scene.tif",
        models=[str(STORED / "trained.onnx")],
        **temporary,
    )
    shown = {
        name: layer.renderer().shader().rasterShaderFunction() for name, layer in layers().items()
    }
    assert {name: shader.legendSettings().suffix() for name, shader in shown.items()} == {
        "Mean (scene)": " m",
        "Total variance (scene)": " m²",
        "Applicability (scene)": "",
    }
    mean, variance = shown["Mean (scene)"], shown["Total variance (scene)"]
    close(
        [mean.minimumValue(), mean.maximumValue()],
        np.percentile(read(STORED / "trained_mean.tif"), (2, 98)),
        0.05,
    )
    assert [shader.colorRampItemList()[0].color.name() for shader in (mean, variance)] == [
        "#440154",
        "#fcfdbf",
    ]


def test_a_large_result_gets_overviews(models):
    run(
        "predict",
        load=True,
        input=raster("a.tif", np.full((300, 2100), 3)),
        models=[models["identity"]],
        mean="b.tif",
    )
    with gdal.Open("b.tif") as dataset:
        close(dataset.GetRasterBand(1).GetOverview(0).ReadAsArray(), np.full((75, 525), 3))


def test_forecasts_at_points_go_on_the_time_slider():
    uri = f"file://{STORED / 'forecasts.csv'}?xField=m1&yField=m2&crs=EPSG:4326"
    table = added(core.QgsVectorLayer(uri, "forecasts", "delimitedtext"))
    run(
        "stationpredict",
        load=True,
        input=table,
        model=STORED / "station.onnx",
        output="TEMPORARY_OUTPUT",
    )
    layer, expected = layers()["Corrected forecasts"], features(STORED / "station.csv")
    close([row["mean"] for row in layer.getFeatures()], [float(row["mean"]) for row in expected])
    close(
        [row.geometry().asPoint().x() for row in layer.getFeatures()],
        [float(row["m1"]) for row in expected],
    )
    assert layer.renderer().classAttribute() == "mean"
    temporal = layer.temporalProperties()
    assert temporal.isActive()
    assert [row[temporal.startField()].date() for row in layer.getFeatures()] == [
        QDate(2020, 1, 1 + i // 4) for i in range(8)
    ]


def test_zones_are_styled_whatever_their_ids():
    zones = added(core.QgsVectorLayer("Polygon?crs=EPSG:32633&field=fid:long", "zones", "memory"))
    for left, number in ((LEFT, 3), (LEFT + 10, 7)):
        feature = core.QgsFeature(zones.fields())
        feature["fid"] = number
        feature.setGeometry(
            core.QgsGeometry.fromRect(core.QgsRectangle(left, TOP - 10, left + 10, TOP))
        )
        zones.dataProvider().addFeature(feature)
    scene = raster("a.tif", [[1, 2]])
    run(
        "zonal",
        load=True,
        mean=scene,
        variance=scene,
        zones=zones,
        range=10,
        output="TEMPORARY_OUTPUT",
    )
    layer = layers()["Zones with totals"]
    assert sorted(layer.allFeatureIds()) == [3, 7]
    assert layer.renderer().classAttribute() == "mean"
