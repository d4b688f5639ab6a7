"""Whatever has happened to a cached file, the job makes it again and gives the same result."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from made import Log, deep, logged, predict, raster, smooth

from terrasigma.engine.backends import openvino
from terrasigma.engine.backends.opening import close_runtimes
from terrasigma.engine.support.cache import cache_folder
from terrasigma.engine.support.seals import read_sealed, write_sealed


def overwritten(content):
    """The file keeps its size and its structure, but has other numbers in the middle."""
    middle = len(content) // 2
    return content[:middle] + b"\x42" * 64 + content[middle + 64 :]


DAMAGE = {
    "empty": lambda content: b"",
    "garbage": lambda content: b"hello" * 100,
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": overwritten,
}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TERRASIGMA_CACHE", str(tmp_path))


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_seal_shows_any_damage(kind):
    file = Path("a.bin")
    write_sealed(file, bytes(range(256)))
    assert read_sealed(file) == bytes(range(256))
    file.write_bytes(DAMAGE[kind](file.read_bytes()))
    assert read_sealed(file) is None
    assert os.listdir() == ["a.bin"]


def saved(state):
    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def test_a_damaged_checkpoint_starts_afresh(steps):
    class Interrupter(Log):
        def info(self, text):
            if text.startswith("Training stopped"):
                raise KeyboardInterrupt

    bands = smooth(2, 48, 48)
    job = {"inputs": raster("a.tif", bands), "labels": raster("y.tif", bands[0]), "members": 1}
    job |= {"seed": 1, "device": "cpu"}
    steps(25)
    with pytest.raises(KeyboardInterrupt):
        logged("train", Interrupter(), **job, model="m.onnx")
    [file] = cache_folder("training").iterdir()
    whole = file.read_bytes()
    assert "Going on from step 25" in logged("train", **job, model="m.onnx")

    # Another release could have written this state, of which only the first parts fit.
    state = torch.load(io.BytesIO(whole))
    state["learners"][0]["parts"][1] = {"weight": torch.ones(3)}
    for damage in (
        lambda: file.write_bytes(DAMAGE["garbage"](whole)),
        lambda: file.write_bytes(overwritten(whole)),
        lambda: write_sealed(file, saved(state)),
    ):
        damage()
        assert "Going on" not in logged("train", **job, model="afresh.onnx")
        assert Path("afresh.onnx").read_bytes() == Path("m.onnx").read_bytes()


@pytest.mark.skipif(not openvino.precisions(), reason="OpenVINO is not installed")
@pytest.mark.parametrize("folder", ["compiled", "verdicts"])
def test_a_damaged_compiled_model_or_verdict_is_made_again(large_job, folder):
    scene, model = raster("a.tif", smooth(200, 200)), deep("m.onnx", width=64)
    expected = predict(scene, model)

    def stamps():
        return {file: file.stat().st_mtime_ns for file in cache_folder(folder).iterdir()}

    before = stamps()
    close_runtimes()
    np.testing.assert_array_equal(predict(scene, model), expected)
    assert before
    assert stamps() == before  # Whole files are used again.
    for damage in DAMAGE.values():
        for file in before:
            content = damage(file.read_bytes())
            file.unlink()
            file.write_bytes(content)
        close_runtimes()
        np.testing.assert_array_equal(predict(scene, model), expected)
