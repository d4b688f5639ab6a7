import numpy as np
from made import card, convolution, predict, raster, read, refused, rmse, smooth
from msgspec.structs import asdict

import terrasigma
from terrasigma.models.importers.loading import load


def test_a_student_gives_the_ensembles_three_layers(steps):
    scene = raster("a.tif", smooth(2, 160, 160))
    members = [
        convolution(f"m{i}.onnx", [[[3]], [[slope]]], bias=20, variance=4)
        for i, slope in enumerate((-1, 1))
    ]
    steps(600)
    text = terrasigma.distill(models=members, inputs=scene, model="small.onnx")["TEXT"]
    other = smooth(2, 90, 90, seed=1)
    mean = predict(
        raster("b.tif", other),
        "small.onnx",
        aleatoric="al.tif",
        epistemic="ep.tif",
        variance="v.tif",
    )
    assert rmse(mean, 20 + 3 * other[0]) < 0.2
    assert rmse(np.sqrt(read("al.tif")), 2) < 0.15
    assert rmse(np.sqrt(read("ep.tif")), np.abs(other[1])) < 0.2
    assert rmse(read("v.tif"), read("al.tif") + read("ep.tif")) < 1e-5
    [deviation] = card("small.onnx")["distilled"]["deviation"]
    assert 0 < deviation["mean"] < 0.1
    assert f"{100 * deviation['mean']:.1f} %" in text
    refused(
        "small.onnx is distilled",
        "predict",
        input=scene,
        models=["small.onnx", members[0]],
        mean="c.tif",
    )


def test_a_student_keeps_the_card(root, steps):
    teacher = root / "test/stored/trained.onnx"
    steps(1)
    terrasigma.distill(models=teacher, inputs=root / "test/stored/scene.tif", model="small.onnx")
    own, theirs = (asdict(load(str(path), None).card) for path in ("small.onnx", teacher))
    for key in ("bands", "targets", "pixel_size", "applicability", "errors"):
        assert own[key] == theirs[key], key
