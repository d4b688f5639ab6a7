"""The algorithms in Processing, and the engine's process behind them."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from in_qgis import STORED, When, close, engines, features, layers, raster, read, refused, run
from qgis import core


def test_every_algorithm_has_an_icon_and_help():
    from terrasigma.jobs import JOBS

    for job in JOBS.values():
        algorithm = core.QgsApplication.processingRegistry().algorithmById(f"terrasigma:{job.id}")
        assert not algorithm.icon().pixmap(16, 16).isNull()
        assert job.example[:30].replace("'", "&#x27;") in algorithm.shortHelpString()
        for spec in job.parameters():
            definition = algorithm.parameterDefinition(spec.name)
            assert (definition.description(), definition.help()) == (spec.label, spec.help)


def test_a_stored_model_gives_the_same_layers_as_elsewhere():
    made = run(
        "predict",
        input=STORED / "scene.tif",
        models=[str(STORED / "trained.onnx")],
        mean="TEMPORARY_OUTPUT",
        variance="v.tif",
        quantiles="q.tif",
        quantile_levels=[0.95, 0.05],
        bands="1,2",
    )
    close(read(made["MEAN"]), read(STORED / "trained_mean.tif"))
    close(read("v.tif"), read(STORED / "trained_variance.tif"))
    close(read("q.tif"), read(STORED / "trained_quantiles.tif")[[2, 0]], 1e-3)
    assert sorted(os.listdir()) == ["q.tif", "v.tif"]


def test_the_python_function_takes_layers_and_needs_no_console(models, monkeypatch):
    import terrasigma

    monkeypatch.setattr(sys, "stdout", None)
    layer = core.QgsRasterLayer(raster("a.tif", [[1, 2]]))
    close(
        read(terrasigma.predict(input=layer, models=models["shifted"], mean="b.tif")["MEAN"]),
        [[3, 4]],
    )
    with pytest.raises(terrasigma.Refusal, match="BLEND must be one of"):
        terrasigma.predict(input=layer, models=models["shifted"], mean="b.tif", blend="soft")


def test_the_other_algorithms_run(models):
    scene = raster("a.tif", [[1, 2]])
    run("importmodel", input=models["identity"], scales="3", units="m", model="m.onnx")
    assert "Units" in run("modelinfo", model="m.onnx", report="card.html")["TEXT"]
    run(
        "distill",
        models=["m.onnx"],
        inputs=[raster("wide.tif", np.arange(1600).reshape(40, 40) / 400)],
        minutes=0.05,
        model="small.onnx",
    )
    run("predict", input=scene, models=["m.onnx", "m.onnx"], mean="b.tif")
    close(read("b.tif"), [[3, 6]])
    assert "distilled into one" in run("modelinfo", model="small.onnx")["TEXT"]
    run(
        "stationpredict",
        input=STORED / "forecasts.csv",
        model=STORED / "station.onnx",
        output="o.csv",
    )
    close(
        [float(row["mean"]) for row in features("o.csv")],
        [float(row["mean"]) for row in features(STORED / "station.csv")],
    )
    assert "Prediction runs on the" in run("setup", check_only=True)["TEXT"]


def test_bad_input_gets_one_message(models):
    scene, options = raster("a.tif", [[1]]), {"models": [models["identity"]], "mean": "b.tif"}
    refused("gone.tif does not exist", "predict", input="gone.tif", **options)
    refused(
        "two.tif has 2 bands; identity.onnx needs 1",
        "predict",
        input=raster("two.tif", [[[1]], [[2]]]),
        **options,
    )
    refused(
        "OVERLAP (8) must be smaller", "predict", input=scene, tile_size=8, overlap=8, **options
    )
    refused(
        "MEANS has 2 layers but VARIANCES has 1",
        "merge",
        means=[scene, scene],
        variances=[scene],
        mean="b.tif",
    )
    refused(
        "labels no pixel",
        "train",
        inputs=[scene],
        labels=[raster("y.tif", [[np.nan]])],
        model="m.onnx",
    )


def test_a_missing_engine_is_named(models, monkeypatch):
    options = {"input": raster("a.tif", [[1]]), "models": [models["identity"]], "mean": "b.tif"}
    monkeypatch.setenv("TERRASIGMA_PYTHON", sys.executable)  # QGIS's own, which lacks the packages
    refused("Set up the engine", "predict", **options)
    monkeypatch.delenv("TERRASIGMA_PYTHON")
    refused("engine is not installed; run Set up the engine", "predict", **options)


def test_the_engine_inherits_none_of_qgiss_paths(models, monkeypatch):
    from terrasigma.algorithms import client

    client.stop_all()
    Path("numpy.py").write_text("raise SystemExit")
    for name in ("PYTHONPATH", "PYTHONHOME", "PROJ_DATA", "PROJ_LIB", "GDAL_DATA"):
        monkeypatch.setenv(name, os.getcwd())
    extent = "14.99,15.01,45.15,45.16 [EPSG:4326]"
    run(
        "predict",
        input=raster("a.tif", [[1, 2]]),
        models=[models["identity"]],
        extent=extent,
        mean="b.tif",
    )
    close(read("b.tif"), [[1, 2]])


@pytest.fixture
def slow(models):
    scene = raster("a.tif", np.ones((1500, 1500)))
    raster("b.tif", [[7]])
    return {
        "input": scene,
        "models": [models["slow"]],
        "tile_size": 64,
        "overlap": 48,
        "precision": "float32",
        "mean": "b.tif",
    }


def test_cancel_ends_the_engine_and_keeps_the_old_file(slow):
    from terrasigma.algorithms import client

    client.stop_all()
    times = []
    feedback = When(lambda own: (times.append(time.monotonic()), own.cancel()))
    assert "MEAN" not in run("predict", feedback, **slow)
    assert time.monotonic() - times[0] < 2
    assert (engines(), sorted(os.listdir())) == ([], ["a.tif", "b.tif"])
    close(read("b.tif"), 7)


@pytest.mark.parametrize(
    ("sign", "cause"), [(signal.SIGSEGV, "Segmentation fault"), (signal.SIGKILL, "memory ran out")]
)
def test_a_crash_is_reported_and_the_next_job_works(slow, models, sign, cause):
    with pytest.raises(core.QgsProcessingException, match=f"stopped unexpectedly.*{cause}"):
        run("predict", When(lambda _: [os.kill(engine, sign) for engine in engines()]), **slow)
    assert sorted(os.listdir()) == ["a.tif", "b.tif"]
    run("predict", input="b.tif", models=[models["shifted"]], mean="c.tif")
    close(read("c.tif"), 9)


def test_rows_of_a_batch_share_one_engine(models):
    seen = []
    for value in range(3):
        run("predict", input=raster("a.tif", [[value]]), models=[models["identity"]], mean="b.tif")
        close(read("b.tif"), value)
        seen += engines()
    assert seen == seen[:1] * 3


def test_a_list_of_layers_is_loaded_and_a_bad_one_fails_last(models):
    scenes = [core.QgsRasterLayer(raster(f"{i}/scene.tif", [[i]]), "scene") for i in (1, 2)]
    made = run(
        "predictlayers", load=True, inputs=scenes, models=[models["identity"]], folder="maps"
    )
    close([read(path) for path in made["MEANS"]], [[[1]], [[2]]])
    assert sorted(layers()) == ["scene_2_mean", "scene_2_variance", "scene_mean", "scene_variance"]
    with pytest.raises(
        core.QgsProcessingException, match=r"1 of 3 layers failed.*gone.tif does not exist"
    ):
        run(
            "predictlayers",
            inputs=["gone.tif", *scenes],
            models=[models["identity"]],
            folder="again",
        )
    assert len(os.listdir("again")) == 4


def test_the_models_field_keeps_its_files():
    """Fill Down and the history set a field to a value, and read it back."""
    from processing.gui.wrappers import WidgetWrapperFactory

    algorithm, context = (
        core.QgsApplication.processingRegistry().algorithmById("terrasigma:predict"),
        core.QgsProcessingContext(),
    )
    wrapper = WidgetWrapperFactory.create_wrapper(algorithm.parameterDefinition("MODELS"), None)
    field = wrapper.createWrappedWidget(context)
    for value in (["/a b/é.onnx"], ["/a b/1.onnx", "/a b/2.onnx"], None):
        wrapper.setParameterValue(value, context)
        assert wrapper.parameterValue() == value
    assert "*.onnx" in field.filter()
