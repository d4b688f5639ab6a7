import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made import close, convolution, deep, identity, noise, predict, quick, raster
from scipy import ndimage

from terrasigma.engine.prediction import windows
from terrasigma.engine.prediction.tiling import even_tile, spans
from terrasigma.models.graphs.sessions import Session

BLENDS = st.sampled_from(["feather", "average"])


@settings(quick, max_examples=300)
@given(st.integers(1, 700), st.integers(1, 200), st.floats(0, 0.999), BLENDS)
def test_weights_sum_to_one_everywhere(size, tile, share, blend):
    total = np.zeros(size)
    for span in spans(size, tile, int(share * tile), blend):
        assert span.origin <= span.start < span.stop <= span.origin + tile
        assert (span.weights > 0).all()
        total[span.start : span.stop] += span.weights
    close(total, 1)


@quick
@given(st.integers(800, 30_000), st.integers(0, 200))
def test_an_even_tile_needs_no_more_tiles(size, overlap):
    tile = even_tile(size, 768, overlap)
    count = len(spans(size, 768, overlap, "average"))
    assert (
        len(spans(size, tile, overlap, "average"))
        == count
        < len(spans(size, tile - 1, overlap, "average"))
    )


@quick
@given(st.integers(1, 90), st.integers(1, 90), st.integers(4, 100), st.floats(0, 0.8), BLENDS)
def test_an_identity_model_returns_its_input(height, width, tile, share, blend):
    values = noise(height, width)
    options = {"tile_size": tile, "overlap": int(share * tile), "blend": blend}
    close(predict(raster("a.tif", values), identity(), **options), values)


@pytest.mark.parametrize("shape", [(600, 600), (56, 67), (1, 1), (1, 1700), (1030, 3)])
@pytest.mark.parametrize("tile", [512, None])
def test_every_pixel_is_predicted_in_place(shape, tile):
    values = np.zeros(shape, np.float32)
    values[[0, 0, -1, -1], [0, -1, 0, -1]] = 1000, 2000, 3000, 4000
    close(predict(raster("a.tif", values), identity(), tile_size=tile), values)


@settings(quick, max_examples=12)
@given(st.integers(1, 420), st.integers(1, 420))
def test_feather_leaves_no_seams(height, width):
    values = noise(height, width) + np.add.outer(range(height), range(width)).astype(np.float32)
    model = convolution("filter.onnx", np.full((1, 9, 9), 1 / 81))
    found = predict(raster("a.tif", values), model, tile_size=128, overlap=32)
    close(found, ndimage.uniform_filter(values, 9, mode="constant"), 1e-4)


def test_average_is_monais_sliding_window():
    import onnx
    from monai.inferers import sliding_window_inference

    values, model = noise(2, 150, 211), deep("deep.onnx", 2)
    session = Session(onnx.load(model), model)
    expected = sliding_window_inference(
        torch.from_numpy(values[None]),
        64,
        1,
        lambda x: torch.from_numpy(session({"x": x.numpy()})["mean"]),
        0.25,
        "constant",
    )
    found = predict(raster("a.tif", values), model, tile_size=64, overlap=16, blend="average")
    close(found, expected[0, 0].numpy())


@pytest.mark.parametrize("tiled", [True, False])
def test_narrow_panels_give_the_same_values(monkeypatch, tiled):
    scene, model = raster("a.tif", noise(1, 140, 2500), tiled=tiled), deep("deep.onnx")
    whole = predict(scene, model, tile_size=100, overlap=30)
    monkeypatch.setattr(windows, "_HELD_VALUES", 40_000)
    close(predict(scene, model, tile_size=100, overlap=30), whole, 1e-6)
