"""Correcting made-up forecasts, whose right correction is known."""

import csv
import json
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
from made import card, close, logged, refused, rows

import terrasigma

FIELDS = {"observation_field": "obs", "date_field": "date"}
MEMBERS = ["m1", "m2", "m3", "m4"]


def write(path, table, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([table, *zip(*table.values(), strict=True)])
    return path


def days(count, each=1):
    return [date(2020, 1, 1) + timedelta(day) for day in range(count) for _ in range(each)]


def column(path, name):
    return np.array([row[name] for row in rows(path)], float)


def test_emos_recovers_its_coefficients():
    generator = np.random.default_rng(0)
    mean, variance = generator.normal(10, 6, 20_000), generator.gamma(2, 1, 20_000)
    observed = generator.normal(2 + 0.8 * mean, np.sqrt(1.5 + 2 * variance))
    write("t.csv", {"date": days(1000, 20), "obs": observed, "m": mean, "v": variance})
    terrasigma.stationtrain(
        input="t.csv", **FIELDS, mean_field="m", variance_field="v", method="emos", model="m.onnx"
    )
    write("new.csv", {"date": days(2), "m": [0, 10], "v": [0, 3]})
    terrasigma.stationpredict(input="new.csv", model="m.onnx", output="o.gpkg")
    (a, shifted), (c, widened) = column("o.gpkg", "mean"), column("o.gpkg", "sd") ** 2
    assert [a, (shifted - a) / 10, c, (widened - c) / 3] == pytest.approx(
        [2, 0.8, 1.5, 2], rel=0.08
    )


def forecasts(count, seed):
    """Twelve stations, each with its own bias. Wind warms, and the ensemble is too sure."""
    generator, station = np.random.default_rng(seed), np.tile(np.arange(12), count)
    weather, wind = generator.normal(280, 5, len(station)), generator.normal(0, 1, len(station))
    truth = weather + (station % 4 - 1.5) * 2 + 2 * wind
    table = {
        "date": days(count, 12),
        "station": [f"{s:04d}" for s in station],
        "obs": generator.normal(truth, 1).round(2),
    }
    table |= {name: generator.normal(weather, 0.2).round(2) for name in MEMBERS}
    return table | {
        "wind": wind.round(2),
        "lat": 50 + station / 8,
        "lon": 8 + station % 3 / 2,
    }, truth


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stations")
    terrasigma.stationtrain(
        input=write(folder / "past.csv", forecasts(120, 0)[0]),
        **FIELDS,
        member_fields=MEMBERS,
        station_field="station",
        predictor_fields="wind",
        units="K",
        model=folder / "m.onnx",
        report=folder / "r.html",
    )
    return folder / "m.onnx"


def test_auto_learns_the_stations_and_the_predictors(model):
    table, truth = forecasts(80, 1)
    terrasigma.stationpredict(
        input=write("new.csv", table),
        model=model,
        thresholds=280,
        output="o.gpkg",
        scores="s.json",
        report="r.html",
    )
    assert np.sqrt(np.mean((column("o.gpkg", "mean") - truth) ** 2)) < 0.4
    assert column("o.gpkg", "sd").mean() == pytest.approx(1, rel=0.15)
    assert (
        0.86
        < np.mean(
            (column("o.gpkg", "q05") <= table["obs"]) & (table["obs"] <= column("o.gpkg", "q95"))
        )
        < 0.95
    )
    assert column("o.gpkg", "p_ge_280").mean() == pytest.approx(
        np.mean(table["obs"] >= 280), abs=0.02
    )
    corrected, raw = json.loads(Path("s.json").read_text())
    assert corrected["crps"] < 0.62 < 2 < raw["crps"]
    first = rows("o.gpkg")[0]
    assert (first["station"], first["date_time"].replace(tzinfo=None)) == (
        "0000",
        datetime(2020, 1, 1),
    )
    assert pyogrio.read_info("o.gpkg")["total_bounds"] == (8, 50, 9, 51.375)
    scores = {name: own["crps"] for name, own in card(model)["scores"].items()}
    assert (
        scores["raw"]
        > scores["emos"]
        > scores["local_emos"]
        > max(scores["linear"], scores["network"])
    )
    assert model.with_name("r.html").read_text("utf-8").count("data:image/png") == 6


def test_unknown_stations_and_missing_values_are_predicted(model):
    table = {
        name: list(values[:1]) * 5 for name, values in forecasts(1, 1)[0].items() if name != "obs"
    }
    table["station"][1], table["station"][2], table["m2"][3] = "new", "0", -9999
    table |= {name: [*table[name][:4], "NA"] for name in MEMBERS} | {"mean": ["=1+1"] * 5}
    log = logged("stationpredict", input=write("new.csv", table), model=model, output="o.gpkg")
    mean, sd = column("o.gpkg", "mean_2"), column("o.gpkg", "sd")
    assert sd[1] > sd[0]
    assert mean[2] == mean[0] == pytest.approx(mean[3], abs=0.5)
    assert np.isnan(mean[4])
    assert "Rows without a forecast, which stay empty: 1." in log
    assert rows("o.gpkg")[0]["mean"] == "=1+1"
    terrasigma.stationpredict(input="new.csv", model=model, output="o.csv")
    assert ',"\'=1+1",' in Path("o.csv").read_text()


def test_rain_is_never_negative_and_lead_times_differ():
    generator, lead = np.random.default_rng(0), np.tile([24, 120], 1500)
    weather = generator.normal(0.3, 1, 3000)
    table = {
        "date": days(1500, 2),
        "lead": lead,
        "obs": np.maximum(generator.normal(weather, lead / 120), 0) ** 2,
    }
    table |= {name: np.maximum(generator.normal(weather, 0.1), 0) ** 2 for name in MEMBERS}
    terrasigma.stationtrain(
        input=write("t.csv", table),
        **FIELDS,
        member_fields=MEMBERS,
        lead_field="lead",
        method="linear",
        model="m.onnx",
    )
    terrasigma.stationpredict(input="t.csv", model="m.onnx", thresholds=0, output="o.gpkg")
    assert column("o.gpkg", "q05").min() == 0
    assert column("o.gpkg", "p_gt_0").mean() == pytest.approx(np.mean(table["obs"] > 0), abs=0.03)
    sd = column("o.gpkg", "sd")
    assert sd[lead == 120].mean() > 2.5 * sd[lead == 24].mean()


def respelt(table, name, spell):
    return table | {name: [spell(value) for value in table[name]]}


def with_commas(table):
    return {
        name: [str(value).replace(".", ",") for value in values] for name, values in table.items()
    }


def edited(path, edit):
    Path(path).write_text(edit(Path(path).read_text("utf-8")), "utf-8")
    return path


def saved_as(path, table):
    pyogrio.write_arrow(pa.table(table), path)
    return path


SPELLINGS = {
    "semicolons and commas": lambda t: write("v.csv", with_commas(t), delimiter=";"),
    "tabs": lambda t: write("v.txt", t, delimiter="\t"),
    "byte-order mark": lambda t: edited(write("v.csv", t), lambda text: "\ufeff" + text),
    "headers": lambda t: write(
        "v.csv", {f" {name.upper()} ": values for name, values in t.items()}
    ),
    "empty rows": lambda t: edited(
        write("v.csv", t), lambda text: text.replace("\n", "\n\n,,,,,,,,,\n", 3)
    ),
    "title": lambda t: edited(write("v.csv", t), lambda text: "Forecasts, 2020\n\n" + text),
    "digits": lambda t: write("v.csv", respelt(t, "date", lambda day: f"{day:%Y%m%d}00")),
    "day first": lambda t: write("v.csv", respelt(t, "date", lambda day: f"{day:%d/%m/%Y}")),
    "month first": lambda t: write("v.csv", respelt(t, "date", lambda day: f"{day:%m/%d/%Y}")),
    "no zeros": lambda t: write("v.csv", respelt(t, "station", int)),
    "xlsx": lambda t: saved_as("v.xlsx", t),
    "gpkg": lambda t: saved_as("v.gpkg", t),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_people_save_them(model, spelling):
    table, _ = forecasts(14, 1)
    terrasigma.stationpredict(input=write("clean.csv", table), model=model, output="clean.gpkg")
    terrasigma.stationpredict(input=SPELLINGS[spelling](table), model=model, output="o.gpkg")
    close(column("o.gpkg", "mean"), column("clean.gpkg", "mean"), 1e-7)
    assert [row["date_time"] for row in rows("o.gpkg")] == [
        row["date_time"] for row in rows("clean.gpkg")
    ]


def test_what_is_ambiguous_or_wrong_is_refused(model, root):
    table, _ = forecasts(3, 1)

    def predict(message, table, model=model):
        refused(
            message, "stationpredict", input=write("t.csv", table), model=model, output="o.gpkg"
        )

    predict(
        "date in t.csv has dates such as 02/01/2020",
        respelt(table, "date", lambda day: f"{day:%d/%m/%Y}"),
    )
    predict(
        "m1 in t.csv runs from .* other units",
        table | {name: table[name] - 273.15 for name in MEMBERS},
    )
    predict(
        "wind in t.csv holds text, such as 'calm' in row 1",
        respelt(table, "wind", lambda _: "calm"),
    )
    predict(
        "t.csv has no field wind",
        {name: values for name, values in table.items() if name != "wind"},
    )
    predict("is a model for rasters", table, root / "test/stored/trained.onnx")
    options = {"input": write("t.csv", table), **FIELDS, "model": "m.onnx"}
    refused(
        "36 complete rows on 3 days; at least 50", "stationtrain", member_fields=MEMBERS, **options
    )
    refused("obs is the observation", "stationtrain", member_fields=["m1", "OBS"], **options)


def test_mild_temperatures_get_no_bound_and_a_mistyped_one_does_no_harm():
    generator = np.random.default_rng(0)
    forecast = generator.uniform(1.5, 20, 400)
    observed = (forecast + generator.uniform(-1, 1, 400)).round(1)
    observed[6] = 1234
    write("t.csv", {"date": days(400), "obs": observed, "m": forecast, "s": np.ones(400)})
    options = {"input": "t.csv", **FIELDS, "mean_field": "m", "sd_field": "s", "method": "emos"}
    write("new.csv", {"date": days(1), "m": [-2.7], "s": [1]})

    def corrected(**bounds):
        log = logged("stationtrain", **options, **bounds, model="m.onnx")
        assert "1 observation that must be mistaken: 1234 in row 7" in log
        terrasigma.stationpredict(input="new.csv", model="m.onnx", output="o.csv")
        return column("o.csv", "mean")[0], column("o.csv", "sd")[0]

    assert corrected() == pytest.approx((-2.7, 0.55), abs=0.15)
    assert corrected(lower_bound=-1)[0] == pytest.approx(-1, abs=0.01)
