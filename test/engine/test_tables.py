"""Tables of forecasts as people have them: with fill values, totals, notes and serial dates."""

import csv
import json
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyogrio
import pytest
from made import Log, card, close, logged, refused, rows

import terrasigma
from terrasigma.engine.io.assumptions import assuming
from terrasigma.engine.stations.rows import Rows
from terrasigma.models.format.station_card import Columns

MEMBERS = ["m1", "m2", "m3"]
TRAINING = {
    "observation_field": "obs",
    "date_field": "date",
    "station_field": "station",
    "member_fields": MEMBERS,
    "method": "emos",
}


def rain(days, seed=0):
    """Five stations."""
    generator = np.random.default_rng(seed)
    weather = generator.gamma(2, 2, 5 * days)
    table = {
        "date": [str(date(2024, 1, 1) + timedelta(i // 5)) for i in range(5 * days)],
        "station": [f"s{i % 5}" for i in range(5 * days)],
    }
    for name, error in dict.fromkeys(MEMBERS, 0.3).items() | {("obs", 1.5)}:
        noise = np.random.default_rng([seed, *name.encode()]).normal(0, error, len(weather))
        table[name] = np.maximum(weather + noise, 0).round(1).tolist()
    return {name: table[name] for name in ("date", "station", *MEMBERS, "obs")}


def write(table, footer=(), path="t.csv", encoding="utf-8"):
    lines = [list(table), *zip(*table.values(), strict=True), *footer]
    with open("t.csv" if path in ("t.xlsx", "t.gpkg") else path, "w", encoding=encoding) as file:
        csv.writer(file, lineterminator="\n").writerows(lines)
    if path in ("t.xlsx", "t.gpkg"):
        pyogrio.write_arrow(pyogrio.read_arrow("t.csv")[1], path)
    return path


def changed(table, field, value, at):
    values = np.array(table[field], object)
    values[at] = value
    return table | {field: values.tolist()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It is trained on a table in which some observations are -99, and some are 99.9."""
    folder = tmp_path_factory.mktemp("tables")
    table = changed(changed(rain(60), "obs", -99, slice(0, 300, 50)), "obs", 99.9, [7, 8, 9])
    path = write(table, [["Source: the weather service"]], folder / "past.csv")
    terrasigma.stationtrain(input=path, **TRAINING, model=folder / "m.onnx")
    return folder / "m.onnx"


def corrected(model, path, **options):
    """The corrected means."""
    terrasigma.stationpredict(input=path, model=model, output="o.gpkg", **options)
    return np.array([row["mean"] for row in rows("o.gpkg")], float)


def read(table, field, predictors=(), nodata=None):
    """A field's values as training sees them."""
    columns = Columns("obs", "date", MEMBERS, None, None, None, "station", None, predictors, -9999)
    with assuming(nodata, Log()):
        return Rows.read(write(table), columns).numbers(field)


def test_fill_values_are_left_out_of_training(model):
    trained = card(model)
    assert (trained["rows"], trained["target"]["low"]) == (291, 0)
    assert trained["fills"] == {"obs": [-99, 99.9]}


@pytest.mark.parametrize("code", [-9999, -999, -99, 99, 99.9, 999, 9999, 1e20])
def test_a_fill_value_in_a_member_of_a_single_row(model, code):
    row = {name: values[:1] for name, values in rain(1, 1).items()}
    expected = corrected(model, write(changed(row, "m1", "", 0)))
    log = logged("stationpredict", input=write(row | {"m1": [code]}), model=model, output="o.gpkg")
    close(rows("o.gpkg")[0]["mean"], expected[0])
    assert f"The value {code:.7g} in " in log


def test_the_training_tells_fill_values_where_the_new_table_cannot(model):
    table = {name: values[:2] for name, values in rain(1, 1).items()}
    assert np.isnan(corrected(model, write(table | {name: [-99, -99] for name in MEMBERS}))).all()
    corrected(model, write(table | {"obs": [99.9, 3]}), scores="s.json")
    assert json.loads(Path("s.json").read_text())[0]["count"] == 1


def test_a_real_downpour_is_kept(model):
    table = rain(4, 1)
    for field, value in {"m1": 99, "m2": 80, "m3": 91, "obs": 99.9}.items():
        table = changed(table, field, value, 0)
    log = logged("stationpredict", input=write(table), model=model, output="o.csv", scores="s.json")
    assert "missing" not in log
    assert json.loads(Path("s.json").read_text())[0]["count"] == 20


@pytest.mark.parametrize(
    ("field", "by_station", "expected"),
    [
        ("altitude", [999, 12, 40, 130, 250], 999),
        ("altitude", [-999, 12, 40, 130, 250], np.nan),
        ("altitude", [9999, 12, 40, 130, 250], np.nan),
        ("lon", [-99, 2, 8, 12, 15], -99),
        ("lon", [-999, 2, 8, 12, 15], np.nan),
        ("lat", [-99, -80, 8, 12, 15], np.nan),
        ("depth", [-99, -2, -3, -5, -8], -99),
        ("obs", [-99, -120, -80, -75, -60], -99),
        ("obs", [-99, 2, 3, 5, 8], np.nan),
    ],
)
def test_what_a_station_has_in_all_its_rows(field, by_station, expected):
    table = rain(10) | {field: by_station * 10}
    close(
        read(table, field, ["depth"] if field == "depth" else []), [expected, *by_station[1:]] * 10
    )


@pytest.mark.parametrize("field", ["altitude", "orography"])
def test_a_height_of_999_is_a_fill_only_where_the_station_has_another(field):
    heights = [999, *range(10, 300, 10)] * 2
    table = rain(12) | {"station": list(range(30)) * 2, field: heights}
    close(read(changed(table, field, 999, 1), field, [field]), [999, np.nan, *heights[2:]])


def test_nodata_overrules_and_the_model_remembers_it():
    table = changed(changed(rain(20), "obs", -99, 0), "obs", -1, 1)
    close(read(table, "obs", nodata=[-1])[:2], [-99, np.nan])
    terrasigma.stationtrain(input=write(table), **TRAINING, nodata=[-99, -1], model="m.onnx")
    assert card("m.onnx")["rows"] == 98
    expected = corrected("m.onnx", write(changed(table, "m1", "", 0)))
    close(corrected("m.onnx", write(changed(table, "m1", -1, 0))), expected)
    close(corrected("m.onnx", write(changed(table, "m1", -7, 0)), nodata=-7), expected)
    assert corrected("m.onnx", write(changed(table, "m1", 999, 0)), nodata=-7)[0] > 30


def test_a_stored_model_keeps_its_missing_value(root):
    stored = root / "test" / "stored"
    table = pyarrow.csv.read_csv(stored / "forecasts.csv").to_pydict()
    expected = corrected(stored / "station.onnx", write(changed(table, "m1", "", 0)))
    for nodata in (None, -1):
        path = write(changed(table, "m1", -9999, 0))
        close(corrected(stored / "station.onnx", path, nodata=nodata), expected)


NEW = rain(3, 1)
SUMS = [round(sum(NEW[name]), 1) for name in (*MEMBERS, "obs")]
MEANS = [round(total / 15, 2) for total in SUMS]
FOOTERS = {
    "total": [["", "Total", *SUMS]],
    "total in the date": [["TOTAL:", "", *SUMS]],
    "sums without a label": [["", "", *SUMS]],
    "sums in Polish": [["Razem", "", *SUMS]],
    "short total": [["Total", *SUMS]],
    "total and mean": [[], ["Sum", "", *SUMS], ["Average", "", *MEANS]],
    "total with a date": [["2024-01-03", "Total", *SUMS]],
    "note": [["Source: station network"]],
    "padded note": [[""] * 6, ["Exported 2024-01-05 12:00", *[""] * 5], ["n =", 15, *[""] * 4]],
    "long note": [["* Data from A", " B", " C", " D", " E", " F", " G and H"], ["(15 rows)"]],
}


@pytest.mark.parametrize("footer", FOOTERS)
@pytest.mark.parametrize("path", ["t.csv", "t.xlsx", "t.gpkg"])
def test_totals_and_notes_are_left_out(model, path, footer):
    expected = corrected(model, write(NEW))
    close(corrected(model, write(NEW, FOOTERS[footer], path), scores="s.json"), expected)
    assert json.loads(Path("s.json").read_text())[0]["count"] == 15


def test_subtotals_and_totals_in_a_table_without_dates(model):
    expected = corrected(model, write(NEW))
    lines = Path("t.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([*lines[:6], "2024-01-01 Total,,20,20,20,20", *lines[6:]]))
    close(corrected(model, "t.csv"), expected)
    undated = {name: values for name, values in NEW.items() if name != "date"}
    close(corrected(model, write(undated, [["Total", *SUMS], ["Source: network"]])), expected)
    assert len(corrected(model, write(undated, [["Total", 1, 2, 3, 4], ["s9", *[""] * 4]]))) == 17


@pytest.mark.parametrize(
    "last",
    [
        ["2024-01-04", "Total", 1, 2, 3, 4],
        ["2024-01-04", "Total Oil depot", "", "", "", ""],
        ["", "s1", 1, 2, 3, 4],
        ["", "s1", "", "", "", ""],
        ["", "new station", 1, 2, 3, 4],
    ],
)
def test_a_last_record_is_kept(model, last):
    assert len(corrected(model, write(NEW, [last]))) == 16
    assert rows("o.gpkg")[-1]["station"] == last[1]


@pytest.mark.parametrize(
    ("below", "message"),
    [
        ([["a remark"], ["2024-01-04", "s1", 1, 2, 3, 4]], "has 1 values where the header has 6"),
        ([["2024-01-04", "s1", 1], ["Source: network"]], "has 3 values where the header has 6"),
        ([["2024-13-45", "s1", 1, 2, 3, 4]], "'2024-13-45', which is not a complete date"),
    ],
)
def test_a_broken_record_is_refused(model, below, message):
    refused(message, "stationpredict", input=write(NEW, below), model=model, output="o.gpkg")


def test_arrows_threads_get_no_python_objects(model, monkeypatch):
    """They may let go of one while Python shuts down, and that aborts the process."""
    calls = []

    def read_csv(source, read_options, parse_options, convert_options):
        calls.append(read_options.use_threads and parse_options.invalid_row_handler is not None)
        return original(source, read_options, parse_options, convert_options)

    original = pyarrow.csv.read_csv
    monkeypatch.setattr(pyarrow.csv, "read_csv", read_csv)
    corrected(model, write(NEW, FOOTERS["note"]))
    assert set(calls) == {False}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_names_are_right_in_any_encoding(model, encoding):
    names = [*NEW["station"][:-2], "Zürich – Süd", "Cœur d’Alène"]
    corrected(model, write(NEW | {"station": names}, encoding=encoding))
    assert [row["station"] for row in rows("o.gpkg")] == names


@pytest.mark.parametrize("path", ["t.csv", "t.xlsx"])
def test_a_spreadsheets_serial_dates(model, path):
    serials = [45292, 45292.3333, 45351.75, "2024-03-01", 20240302] * 3
    corrected(model, write(NEW | {"date": serials}, path=path))
    assert [row["date_time"].replace(tzinfo=None) for row in rows("o.gpkg")[:5]] == [
        datetime(2024, 1, 1),
        datetime(2024, 1, 1, 8),
        datetime(2024, 2, 29, 18),
        datetime(2024, 3, 1),
        datetime(2024, 3, 2),
    ]


@pytest.mark.parametrize("number", [2024, 19723, 60310, 202401])
def test_other_numbers_are_not_dates(model, number):
    path = write(NEW | {"date": [number] * 15})
    refused("not a complete date", "stationpredict", input=path, model=model, output="o.gpkg")


def test_a_list_in_a_table_of_forecasts_is_kept(model):
    table = pa.table(NEW | {"sensors": [["a", "b"]] * 15})
    features = [
        {"type": "Feature", "properties": row, "geometry": None} for row in table.to_pylist()
    ]
    Path("t.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    terrasigma.stationpredict(input="t.geojson", model=model, output="o.csv")
    assert rows("o.csv")[0]["sensors"] == '["a", "b"]'
