import inspect
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made import quick

import terrasigma
from terrasigma.jobs import JOBS, kinds
from terrasigma.jobs.protocol import decode_job, encode_job

PREDICT = {"input": "a.tif", "models": ["m.onnx"], "mean": "b.tif"}


@pytest.mark.parametrize("raw", [[3, 1], "3,1", "3; 1", "3 1", ["3", "1.0"], "[3, 1]"])
def test_number_lists_in_any_spelling(raw):
    assert JOBS["predict"](**PREDICT, bands=raw).bands == (3, 1)


@pytest.mark.parametrize(
    "raw", ["1,2,3,4 [EPSG:4326]", "1,2,3,4[EPSG:4326]", [1, 2, 3, 4, "EPSG:4326"]]
)
def test_extents_in_any_spelling(raw):
    assert kinds.Extent().parse(raw) == (1, 2, 3, 4, "EPSG:4326")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"blend": "fether"}, "BLEND must be one of feather, average, not 'fether'"),
        ({"tile_size": 64, "overlap": 64}, r"OVERLAP \(64\) must be smaller than the tile size"),
        ({"tile_size": 9000}, "TILE_SIZE must be at most 8192"),
        ({"tile_size": 1.5}, "whole number"),
        ({"models": [""]}, "MODELS is required"),
        ({"models": ["a.onnx", None]}, "MODELS must name a file"),
        ({"mean": "b.png"}, "MEAN must end in .tif"),
        ({"exceedance": "p.tif"}, "EXCEEDANCE needs THRESHOLDS"),
        ({"quantile_levels": "5 95"}, "QUANTILE_LEVELS must be at most 0.9999"),
        ({"extent": "2,1,3,4"}, "EXTENT must be xmin,xmax"),
        ({"tilesize": 3}, "predict has no parameter tilesize"),
    ],
)
def test_bad_values_are_refused_by_name(values, message):
    with pytest.raises(terrasigma.Refusal, match=message):
        terrasigma.predict(**PREDICT | values)


def test_a_job_survives_the_protocol():
    extent = '1,2,3,4 [GEOGCS["a b",DATUM["c",SPHEROID["d",1,2]]]]'
    job = JOBS["predict"](**PREDICT | {"input": "é ก.tif"}, extent=extent, thresholds=0.1, cog=True)
    assert decode_job(encode_job(job)) == job
    assert job.extent.crs == extent[9:-1]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.text()
    | st.sampled_from(["a.tif", "m.onnx", "auto"]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(quick, max_examples=400)
@given(st.data())
def test_fuzzed_requests_give_a_job_or_a_refusal(data):
    job = JOBS[data.draw(st.sampled_from(sorted(JOBS)))]
    required = {
        s.name: "a" + (getattr(s.kind, "suffixes", None) or [""])[0]
        for s in job.parameters()
        if s.required
    }
    names = st.sampled_from([spec.name for spec in job.parameters()])
    request = {
        "job": job.id,
        "values": required | data.draw(st.dictionaries(names, JSON, max_size=2)),
    }
    line = data.draw(st.sampled_from([0, 0, 0, 1, 2]))
    line = [json.dumps(request), json.dumps(data.draw(JSON)), data.draw(st.binary())][line]
    try:
        decoded = decode_job(line)
    except terrasigma.Refusal:
        return
    assert decode_job(encode_job(decoded)) == decoded


def test_functions_have_the_jobs_signatures():
    parameters = inspect.signature(terrasigma.train).parameters
    assert parameters["members"].default == 5
    assert parameters["inputs"].default is inspect.Parameter.empty


def test_every_choice_is_named_in_its_help():
    for spec in (spec for job in JOBS.values() for spec in job.parameters()):
        assert all(option in spec.help for option in getattr(spec.kind, "options", ())), spec.name


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, terrasigma; terrasigma.predict; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
