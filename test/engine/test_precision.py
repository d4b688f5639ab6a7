import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest
from made import close, convolution, deep, logged, predict, raster, read, refused, rmse, smooth
from onnx.reference import ReferenceEvaluator

from terrasigma.engine.backends import cuda, gpu, openvino
from terrasigma.engine.backends.opening import tiles_at_once
from terrasigma.engine.prediction import precision
from terrasigma.models.format.model import joined_graph
from terrasigma.models.graphs.halving import to_float16
from terrasigma.models.graphs.sessions import Session
from terrasigma.models.importers.loading import load


def needs(precision):
    if precision not in openvino.precisions():
        pytest.skip(f"this processor does not compute in {precision}")


def deviation(model, scene, device="cpu", **options):
    """From float32, as a share of the standard deviation; and the log."""
    expected = Session(onnx.load(model), model)({"x": read(scene)[None, None]})
    log = logged("predict", input=scene, models=model, mean="b.tif", device=device, **options)
    return np.sqrt(
        np.mean((read("b.tif") - expected["mean"]) ** 2) / expected["variance"].mean()
    ), log


def kelvin(side=400):
    return raster("a.tif", 288.4 + 2 * smooth(side, side))


def test_a_small_job_pays_for_no_tuning():
    share, log = deviation(deep("k.onnx", 1, 288, 2), kelvin())
    assert share < 1e-4
    assert "ONNX Runtime in float32" in log
    assert "samples" not in log


def test_kelvin_stays_within_five_percent_at_default_precision(large_job):
    share, log = deviation(deep("k.onnx", 1, 288, 2), kelvin())
    assert share < 0.05
    assert "with OpenVINO" in log


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_scaling_runs_in_float32(precision):
    needs(precision)
    share, log = deviation(deep("k.onnx", 1, 288, 2, sd=1), kelvin(), precision=precision)
    assert 1e-4 < share < 0.05
    assert f"with OpenVINO in {precision}" in log


def test_a_model_that_convolves_raw_kelvin_stays_in_float32(large_job):
    share, log = deviation(
        convolution("k.onnx", np.full((1, 3, 3), 1 / 9), variance=0.01), kelvin()
    )
    assert share < 0.01
    assert "bfloat16;" not in log


def test_a_sharp_model_is_not_given_narrow_numbers(large_job):
    share, log = deviation(deep("k.onnx", 1, 288, 2, sd=0.002), kelvin())
    assert share < 0.05
    assert "OpenVINO in float32;" in log


def test_a_tile_beyond_the_calibration_is_not_clipped(large_job):
    needs("int8")
    values = smooth(1600, 1600)
    values[700:730, 700:730] += 40  # where no sample is taken
    model, scene = deep("m.onnx", sd=1), raster("a.tif", values)
    _, log = deviation(model, scene, precision="int8", tile_size=256)
    expected = Session(onnx.load(model), model)({"x": values[None, None]})["mean"][0, 0]
    assert "in int8" in log
    np.testing.assert_allclose(
        read("b.tif")[705:725, 705:725], expected[705:725, 705:725], rtol=0.03
    )


def test_without_vnni_no_input_overflows_the_sum_of_two_products(monkeypatch):
    """Equal weights and inputs near their top are the worst case."""
    needs("int8")
    scene = raster("a.tif", 10 + smooth(16, 200, 200))
    model = convolution("m.onnx", np.full((16, 3, 3), 1 / 144))
    expected = predict(scene, model, precision="float32")
    # An older processor, as far as OpenVINO's kernels go. They are chosen once in a process.
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    script = (
        "import terrasigma; from terrasigma.engine.backends import openvino;"
        "openvino.precisions = lambda: ['int8', 'float32'];"
        "terrasigma.predict(input='a.tif', models='m.onnx', mean='b.tif', precision='int8')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert 1e-4 < rmse(read("b.tif"), expected) < 0.02


@pytest.mark.parametrize(
    ("cores", "gigabytes", "tiles", "expected"),
    [(2, 16, 99, 2), (2, 4, 99, 1), (16, 8, 99, 2), (16, 64, 99, 16), (12, 64, 5, 4), (1, 1, 9, 1)],
)
def test_tiles_at_once_follow_the_cores_and_the_memory(
    monkeypatch, cores, gigabytes, tiles, expected
):
    monkeypatch.setenv("TERRASIGMA_THREADS", str(cores))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=gigabytes << 30))
    assert tiles_at_once(500 << 20, tiles) == expected


def test_a_second_run_takes_the_first_ones_verdict(large_job, monkeypatch):
    model, scene = deep("k.onnx", 1, 288, 2, seed=5), kelvin()
    first = deviation(model, scene)
    monkeypatch.delattr(precision, "_Judge")
    assert deviation(model, scene) == first


@pytest.mark.skipif(gpu.has_gpu(), reason="it needs a machine without a GPU")
def test_a_gpu_that_does_not_work_is_never_passed_over_silently(monkeypatch):
    options = {"input": kelvin(8), "models": deep("k.onnx", 1, 288), "mean": "b.tif"}
    refused("DEVICE is cuda, but no NVIDIA GPU was found", "predict", device="cuda", **options)
    monkeypatch.setattr(gpu, "has_gpu", lambda: True)
    # CUDA is listed, but a session that asks for it gets the CPU, as when its libraries are missing.
    monkeypatch.setattr(cuda.onnxruntime, "get_available_providers", lambda: [cuda.PROVIDER])
    monkeypatch.setattr(cuda, "obstacle", cuda.obstacle.__wrapped__)
    refused(
        "DEVICE is cuda, but its CUDA or cuDNN libraries do not load",
        "predict",
        device="cuda",
        **options,
    )
    assert "The GPU is not used, because its CUDA" in logged("predict", **options)


def test_the_gpus_float16_graph_scales_in_float32():
    """ONNX Runtime's CPU provider skips casts to float16, so ONNX's own evaluator rounds here."""
    model = load(deep("k.onnx", 1, 288, 2), 1)
    graph = joined_graph([model], [[0]], model.outputs)
    fed = {"predictors": 288.4 + 2 * smooth(1, 1, 32, 32)}
    narrow = to_float16(graph)
    onnx.checker.check_model(narrow, full_check=True)
    types = {own.name.rpartition("/")[2]: own.data_type for own in narrow.graph.initializer}
    assert (types["b"], types["centre"]) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
    exact = Session(graph, "k")(fed)["member_means"]
    assert 1e-4 < rmse(ReferenceEvaluator(narrow).run(None, fed)[0], exact) < 0.005
    assert rmse(Session(narrow, "k")(fed)["member_means"], exact) < 0.005


def test_the_gpus_bound_results_follow_their_input():
    """The binding is the same on any provider."""
    session = Session(onnx.load(deep("k.onnx")), "k")
    bound = cuda.Bound(session)
    for seed, side in enumerate((20, 20, 20, 30, 30)):
        fed = {"x": smooth(2, 1, side, side, seed=seed)}
        for name, values in bound(fed).items():
            close(values, session(fed)[name])


@pytest.mark.skipif(not gpu.has_gpu() or bool(cuda.obstacle()), reason="it needs a working GPU")
@pytest.mark.parametrize(
    ("precision", "allowed"), [("float32", 1e-3), ("float16", 0.05), ("auto", 0.05)]
)
def test_on_the_gpu(large_job, precision, allowed):
    share, log = deviation(
        deep("k.onnx", 1, 288, 2), kelvin(), "cuda", precision=precision, tile_size=128
    )
    assert share < allowed
    assert "on the GPU" in log
    close(np.isnan(read("b.tif")).sum(), 0)
