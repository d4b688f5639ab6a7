"""Running again onto a result that is loaded, with an engine under Windows's rule for open files."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from in_qgis import LEFT, TOP, close, features, raster
from in_window import Dialog, add_raster, colours, layer, legend, pause, project
from qgis import core
from qgis.PyQt.QtGui import QColor


@pytest.fixture(scope="module", autouse=True)
def _engine_like_windows(tmp_path_factory, root):
    python = tmp_path_factory.mktemp("engine") / "python"
    rule = root / "test" / "like_windows.py"
    python.write_text(f'#!/bin/sh\nexec "{os.environ["TERRASIGMA_PYTHON"]}" -I "{rule}" "$@"\n')
    python.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERRASIGMA_PYTHON", str(python))
        yield
    sys.modules["terrasigma.algorithms.client"].stop_all()


def shown_value(shown):
    """What QGIS itself reads in the first pixel."""
    return shown.dataProvider().sample(core.QgsPointXY(LEFT + 5, TOP - 5), 1)[0]


@pytest.fixture
def predict(models):
    scene = add_raster(raster("a.tif", [[1, 11]]), "a").id()
    outputs = {"Mean": Path("mean.tif"), "Total variance": Path("variance.tif")}
    return lambda model: Dialog(
        "Predict", {"Predictors": scene, "Models": models[model], **outputs}
    )


def test_a_loaded_raster_gets_the_new_values_and_a_new_stretch(predict):
    first = predict("identity").run().layers["mean"]
    assert (shown_value(first), legend(first)) == (1, ["mean", "≤ 1", "≥ 11"])
    assert project.write("saved.qgs")
    assert project.read(os.path.abspath("saved.qgs"))
    assert predict("shifted").run().layers == {}
    assert (shown_value(layer("mean")), legend(layer("mean"))) == (3, ["mean", "≤ 3", "≥ 13"])
    assert not list(Path().glob("*terrasigma*"))


def test_a_style_that_the_user_has_changed_is_kept(predict):
    shown = predict("identity").run().layers["mean"]
    shader = shown.renderer().shader().rasterShaderFunction()
    shader.setMaximumValue(50), shown.renderer().setClassificationMax(50)
    shader.setSourceColorRamp(core.QgsGradientColorRamp(QColor("white"), QColor("green")))
    shader.classifyColorRamp(2)
    predict("shifted").run()
    assert (shown_value(shown), colours(shown)) == (3, ("#ffffff", "#008000"))
    assert legend(shown) == ["mean", "≤ 1", "50"]


def test_a_file_that_another_program_holds_stops_the_job_and_changes_nothing(predict):
    shown = predict("identity").run().layers["mean"]
    with open("variance.tif"):
        failed = predict("shifted").start().wait()
    assert not failed.succeeded
    assert "variance.tif cannot be replaced" in failed.log
    assert "Predicting" not in failed.log
    assert (shown_value(shown), legend(shown)) == (1, ["mean", "≤ 1", "≥ 11"])
    assert shown_value(layer("variance")) == 4


@pytest.fixture
def districts():
    """A layer of the GeoPackage that the user keeps the project's data in."""
    zones = core.QgsVectorLayer("Polygon?crs=EPSG:32633&field=name:string", "districts", "memory")
    for name, left in (("west", LEFT), ("east", LEFT + 100)):
        feature = core.QgsFeature(zones.fields())
        feature["name"] = name
        feature.setGeometry(
            core.QgsGeometry.fromRect(core.QgsRectangle(left, TOP - 100, left + 100, TOP))
        )
        zones.dataProvider().addFeature(feature)
    options = core.QgsVectorFileWriter.SaveVectorOptions()
    options.layerName, path = "districts", os.path.abspath("project.gpkg")
    core.QgsVectorFileWriter.writeAsVectorFormatV3(zones, path, project.transformContext(), options)
    return project.addMapLayer(core.QgsVectorLayer(path, "districts"))


def summing(value, zones, output):
    ones = np.ones((10, 20))
    values = {
        "Mean": raster(f"m{value}.tif", value * ones),
        "Total variance": raster("v.tif", ones),
        "Zones": zones,
        "The map's values are per": "pixel",
        "Range of the errors in metres": 10,
        "Zones with totals": output,
    }
    return Dialog("Sum over polygons", values)


@pytest.mark.parametrize(
    "output", ["{}|layername=totals", "ogr:dbname='{}' table=\"totals\" (geom)", "{}"]
)
def test_totals_go_into_the_geopackage_of_their_zones(districts, output):
    """The user is editing the districts meanwhile."""
    output = output.format(os.path.abspath("project.gpkg"))
    districts.startEditing()
    districts.changeAttributeValue(1, 1, "West End")
    [shown] = summing(3, districts, output).run().layers.values()
    close([row["total"] for row in shown.getFeatures()], [300, 300])
    assert summing(5, districts, output).run().layers == {}
    close([row["total"] for row in shown.getFeatures()], [500, 500])
    assert (shown.renderer().classAttribute(), legend(shown)) == ("total", ["500 - 500"])
    assert districts.commitChanges()
    saved = features(f"{os.path.abspath('project.gpkg')}|layername=districts")
    assert [row["name"] for row in saved] == ["West End", "east"]


def test_a_loaded_csv_file_is_replaced(districts):
    [shown] = summing(3, districts, Path("totals.csv")).run().layers.values()
    assert summing(5, districts, Path("totals.csv")).run().layers == {}
    close([float(row["total"]) for row in shown.getFeatures()], [500, 500])


def test_unsaved_edits_and_selected_zones_are_never_replaced(districts):
    [shown] = summing(3, districts, Path("totals.gpkg")).run().layers.values()
    shown.startEditing()
    failed = summing(5, districts, Path("totals.gpkg")).start().wait()
    assert "totals is being edited" in failed.log
    shown.rollBack()
    close([row["total"] for row in shown.getFeatures()], [300, 300])

    districts.selectByIds([1])
    selected = core.QgsProcessingFeatureSourceDefinition(districts.id(), True)
    failed = summing(5, selected, Path("project.gpkg|layername=districts")).start().wait()
    assert "is an input of this job" in failed.log
    pause(0.1)
    assert len(features(districts.source())) == 2


def totals(shown):
    return [row["total"] for row in shown.getFeatures()]


@pytest.mark.parametrize("by_hand", [False, True])
def test_each_layer_of_a_geopackage_goes_on_showing_its_own_totals(districts, by_hand):
    """A layer that is added by the path alone shows whichever layer comes first in the file."""
    [first] = summing(3, districts, Path("totals.gpkg")).run().layers.values()
    if by_hand:
        project.removeMapLayer(first.id())
        first = project.addMapLayer(core.QgsVectorLayer(os.path.abspath("totals.gpkg"), "mine"))
    close(totals(first), [300, 300])
    [second] = summing(7, districts, Path("totals.gpkg|layername=other")).run().layers.values()
    assert summing(5, districts, Path("totals.gpkg")).run().layers == {}
    close([totals(first), totals(second)], [[500, 500], [700, 700]])


def test_zones_that_were_added_by_their_path_serve_after_their_file_has_grown(districts):
    for value in (3, 5):
        summing(value, districts, Path("project.gpkg|layername=totals")).run()
    close(totals(layer("totals")), [500, 500])


def test_filters_joins_labels_and_headings_survive(districts):
    [shown] = summing(3, districts, Path("totals.gpkg")).run().layers.values()
    shown.setSubsetString("name = 'west'")
    shown.setLabelsEnabled(False)
    shown.setFieldAlias(shown.fields().indexOf("total"), "Stock")
    join = core.QgsVectorLayerJoinInfo()
    join.setJoinLayer(shown), join.setPrefix(""), join.setUsingMemoryCache(True)
    join.setJoinFieldName("name"), join.setTargetFieldName("name")
    join.setJoinFieldNamesSubset(["total"])
    joined = project.addMapLayer(core.QgsVectorLayer(districts.source(), "joined"))
    joined.addJoin(join)
    close(totals(joined)[0], 300)
    assert summing(5, districts, Path("totals.gpkg")).run().layers == {}
    close([*totals(shown), totals(joined)[0]], [500, 500])
    assert (legend(shown), shown.labelsEnabled()) == (["500 - 500"], False)
    assert shown.fields()["total"].alias() == "Stock"


def test_a_rasters_name_opacity_crs_and_nodata_survive(predict):
    shown = predict("identity").run().layers["mean"]
    shown.setName("Biomass"), shown.setOpacity(0.4)
    shown.setCrs(core.QgsCoordinateReferenceSystem("EPSG:32634"))
    shown.dataProvider().setUserNoDataValue(1, [core.QgsRasterRange(0, 1)])
    predict("shifted").run()
    assert (shown.name(), shown.opacity(), shown.crs().authid()) == ("Biomass", 0.4, "EPSG:32634")
    assert shown.dataProvider().userNoDataValues(1) == [core.QgsRasterRange(0, 1)]
    assert legend(shown) == ["mean", "≤ 3", "≥ 13"]


def test_a_layer_that_the_user_loaded_keeps_its_style(predict):
    project.removeMapLayer(predict("identity").run().layers["mean"].id())
    shown = add_raster(os.path.abspath("mean.tif"), "Relief")
    shown.setRenderer(core.QgsHillshadeRenderer(shown.dataProvider(), 1, 300, 40))
    assert predict("shifted").run().layers == {}
    assert (shown_value(shown), shown.name(), shown.renderer().type()) == (3, "Relief", "hillshade")


def test_a_linked_raster_shows_the_new_values_when_zoomed_out(models):
    scene = add_raster(raster("a.tif", np.ones((300, 2100))), "a").id()
    Path("mean.tif").symlink_to(raster("store/real.tif", [[0]]))
    for model in ("identity", "shifted"):
        values = {"Predictors": scene, "Models": models[model], "Mean": Path("mean.tif")}
        Dialog("Predict", values).run()
    shown = layer("mean")
    assert shown.dataProvider().block(1, shown.extent(), 200, 30).value(5, 5) == 3
