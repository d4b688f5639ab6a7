import numpy as np
import pytest
import rasterio
from affine import Affine
from made import LEFT, TOP, close, identity, noise, raster, read, refused

import terrasigma


def members(means, variances, **options):
    return {
        "means": [raster(f"{i}/a.tif_pred", values, **options) for i, values in enumerate(means)],
        "variances": [raster(f"{i}/a.tif_var", values) for i, values in enumerate(variances)],
    }


@pytest.mark.parametrize(("centre", "dtype"), [(10_000, "float32"), (1e9, "float64")])
def test_values_far_from_zero_lose_no_digits(centre, dtype):
    means = (centre + noise(5, 2, 300, 270).astype(float)).astype(dtype)
    variances = noise(5, 2, 300, 270, seed=1) ** 2
    terrasigma.merge(**members(means, variances), mean="m.tif", variance="v.tif", epistemic="e.tif")
    close(read("m.tif"), means.mean(0, dtype=float), 1e-7)
    close(read("e.tif"), means.var(0, dtype=float))
    close(read("v.tif"), means.var(0, dtype=float) + variances.mean(0))


def test_a_gap_in_any_member_is_a_gap_in_every_layer():
    means, variances = np.ones((2, 2, 1, 3), "float32")
    means[1, 0, 0], variances[0, 0, 1] = -9999, np.nan
    outputs = {role: f"{role}.tif" for role in ("mean", "sd", "aleatoric", "epistemic")}
    terrasigma.merge(**members(means, variances, nodata=-9999, units=["Mg/ha"]), **outputs)
    close(
        [read(path)[0] for path in outputs.values()],
        [[np.nan, np.nan, last] for last in (1, 1, 1, 0)],
    )
    with rasterio.open("aleatoric.tif") as file:
        assert file.units == ("(Mg/ha)²",)


def test_what_does_not_belong_together_is_refused():
    ones = np.ones((4, 4), "float32")
    given, out = members([ones, ones], [ones, ones]), {"mean": "m.tif", "variance": "v.tif"}
    a, b = given["means"]
    refused("MEANS has 2 layers but VARIANCES has 1", "merge", means=[a, b], variances=[a], **out)
    refused("no VARIANCES are given", "merge", means=[a, b], **out)
    for other, message in [
        (raster("small.tif", ones[1:]), "small.tif differs from a.tif_pred in size"),
        (raster("moved.tif", ones, transform=Affine(10, 0, LEFT + 5, 0, -10, TOP)), "position"),
        (raster("zone.tif", ones, crs="EPSG:32634"), "in CRS"),
        (raster("two.tif", [ones, ones]), "two.tif has 2 bands"),
        (raster("negative.tif", -ones), "negative.tif has negative values"),
    ]:
        refused(message, "merge", means=[a, b], variances=[a, other], **out)


def test_swapped_lists_and_mixed_scenes_are_refused():
    for name, seed in (("a", 0), ("b", 1), ("copy", 0)):
        outputs = {role: f"{name}_{role}.tif" for role in ("mean", "variance", "sd")}
        terrasigma.predict(
            input=raster(f"{name}/scene.tif", noise(9, 9, seed=seed) + 9),
            models=identity(),
            **outputs,
        )
    refused(
        "a_variance.tif is in MEANS",
        "merge",
        means="a_variance.tif",
        variances="a_mean.tif",
        mean="m.tif",
    )
    refused(
        "a_sd.tif is in VARIANCES, but it is the sd",
        "merge",
        means="a_mean.tif",
        variances="a_sd.tif",
        mean="m.tif",
    )
    refused("different scenes", "merge", means=["a_mean.tif", "b_mean.tif"], mean="m.tif")
    terrasigma.merge(means=["a_mean.tif", "copy_mean.tif"], mean="m.tif")
    close(read("m.tif"), read("a_mean.tif"))
