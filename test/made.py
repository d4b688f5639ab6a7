"""Small rasters, vectors and models, made by code, for the engine's tests."""

import json
import os
import shutil
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import HealthCheck, settings
from onnx import numpy_helper, parser
from scipy import ndimage

import terrasigma
from terrasigma.engine.host import dispatch
from terrasigma.engine.support.feedback import Feedback
from terrasigma.jobs import JOBS

LEFT, TOP = 500_000, 5_000_000
UTM = {"crs": "EPSG:32633", "transform": Affine(10, 0, LEFT, 0, -10, TOP)}
NOWHERE = {"crs": None, "transform": None}


def not_on_windows(reason):
    return pytest.mark.skipif(os.name == "nt", reason=reason)


COMMAND = [shutil.which("terrasigma", path=sysconfig.get_path("scripts"))]

quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def at(metres):
    return Affine(metres, 0, LEFT, 0, -metres, TOP)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def smooth(*shape, seed=0, reach=3):
    values = ndimage.gaussian_filter(noise(*shape, seed=seed), reach, axes=(-2, -1))
    return values / values.std()


def raster(path, values, names=None, units=None, tags=None, scales=None, offsets=None, **profile):
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile = {"driver": "GTiff", "dtype": values.dtype, **UTM, **profile}
    with rasterio.open(path, "w", width=width, height=height, count=count, **profile) as file:
        file.write(values)
        for key, value in {
            "descriptions": names,
            "units": units,
            "scales": scales,
            "offsets": offsets,
        }.items():
            if value:
                setattr(file, key, value)
        file.update_tags(**tags or {})
    return str(path)


def read(path):
    """As (band, row, column), or (row, column) where there is one band."""
    with rasterio.open(path) as file:
        values = file.read()
    return values[0] if len(values) == 1 else values


def vector(path, geometries, crs=UTM["crs"], **fields):
    shapes = pa.array(shapely.to_wkb(np.array(geometries, object)), pa.binary())
    table = pa.table({**fields, "shape": shapes})
    pyogrio.write_arrow(table, path, geometry_name="shape", geometry_type="Unknown", crs=crs)
    return str(path)


def rows(path):
    return pyogrio.read_arrow(path)[1].to_pylist()


def box(left, top, right, bottom):
    """A polygon from pixel coordinates of the usual grid."""
    return shapely.box(*UTM["transform"] @ (left, bottom), *UTM["transform"] @ (right, top))


def graph(path, signature, body, metadata=None, opset=17, **weights):
    """An ONNX file from ONNX's text format."""
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g {signature} {{ {body} }}'
    )
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in (metadata or {}).items()})
    onnx.save(model, path)
    return str(path)


def convolution(path, kernel, bias=0.0, variance=1.0, shape="N,{},H,W"):
    """A plain model whose mean is a convolution, with a constant variance. `kernel` is (band, row, column)."""
    kernel = np.asarray(kernel, np.float32)[None]
    pad = kernel.shape[-1] // 2
    signature = f"(float[{shape.format(kernel.shape[1])}] x) => (float[?,1,?,?] mean, float[?,1,?,?] variance)"
    body = f"mean = Conv<pads=[{pad},{pad},{pad},{pad}]>(x, k, b) zero = Mul(mean, nought) variance = Add(zero, v)"
    return graph(path, signature, body, k=kernel, b=[float(bias)], nought=0.0, v=float(variance))


def identity(path="identity.onnx", bands=1, **options):
    """Returns band 1."""
    return convolution(path, np.eye(bands)[0, :, None, None], **options)


def deep(path, bands=1, centre=0.0, scale=1.0, seed=0, width=16, sd=0.5):
    """Three random layers between scalings from and to `centre` ± `scale`."""
    generator = np.random.default_rng(seed)
    shapes = (width, bands, 3, 3), (width, width, 3, 3), (2, width, 1, 1)
    a, b, c = (generator.standard_normal(s) * (2 / np.prod(s[1:])) ** 0.5 for s in shapes)
    return graph(
        path,
        f"(float[N,{bands},H,W] x) => (float[?,1,?,?] mean, float[?,1,?,?] variance)",
        """d = Sub(x, centre) s = Div(d, scale) h1 = Conv<pads=[1,1,1,1]>(s, a) r1 = Relu(h1)
        h2 = Conv<pads=[1,1,1,1]>(r1, b) r2 = Relu(h2) y = Conv(r2, c) m, z = Split<axis=1>(y)
        ms = Mul(m, scale) mean = Add(ms, centre) g = Sigmoid(z) variance = Mul(g, v)""",
        a=a,
        b=b,
        c=c,
        centre=float(centre),
        scale=float(scale),
        v=2.0 * (sd * scale) ** 2,
    )


def predict(scene, *models, **options):
    """The mean."""
    return read(terrasigma.predict(input=scene, models=models, mean="mean.tif", **options)["MEAN"])


class Log(Feedback):
    def __init__(self):
        self.text, self.fractions = "", []

    def info(self, text):
        self.text += text + "\n"

    warning = info

    def progress(self, fraction):
        self.fractions.append(fraction)


def logged(job, feedback=None, **values):
    """Run a job, and return its log."""
    feedback = feedback or Log()
    dispatch.run(JOBS[job].from_values(values), feedback)
    return feedback.text


def refused(match, job, **values):
    """The job is refused with that message, and leaves the folder as it was."""
    before = sorted(os.listdir())
    with pytest.raises(terrasigma.Refusal, match=match):
        getattr(terrasigma, job)(**values)
    assert sorted(os.listdir()) == before


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def rmse(found, expected):
    return float(np.sqrt(np.nanmean((found - expected) ** 2)))


def card(path):
    return json.loads(
        {entry.key: entry.value for entry in onnx.load(path).metadata_props}["terrasigma"]
    )
