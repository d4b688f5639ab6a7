"""Units are the same however they are spelt, and differ however alike they look."""

import pytest

from terrasigma.engine.support.units import same_units

GROUPS = [
    ["mm/hr", "mm h-1", "mm h^-1", "mm h**-1", "mm·h⁻¹", "mm.h-1", "mmh-1", "MM/HR", "mm per hour"],
    ["mm/day", "mm d-1", "mm day^{-1}", "millimetres / day", "mm/24h", "l m-2 d-1"],
    ["mm/3hr", "mm (3 h)-1"],
    ["mm", "millimeters"],
    ["mm-1", "1/mm"],
    ["m", "metres", "Meter", "M"],
    ["ft", "feet"],
    ["m/s", "m s-1", "ms-1", "metres per second"],
    ["km/h", "kph"],
    ["Mg/ha", "t ha-1", "Mg ha−1", "tonnes per hectare", "t/Ha", "metric tons/ha", "0.1 kg m-2"],
    ["mg/ha"],
    ["Mg C/ha", "MgC ha-1", "tC/ha"],
    ["Mg"],
    ["mg", "milligrams"],
    ["kg m-2", "kg/m²", "kg/m^2", "kilograms per square metre"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m**-2 s**-1"],
    ["(Mg/ha)²", "t2 ha-2", "(t ha-1)^2"],
    ["degC", "°C", "deg C", "degrees_Celsius", "Celsius", "℃", "ºC", "C"],
    ["K", "kelvin", "degK"],
    ["degF", "°F"],
    ["degrees", "°"],
    ["%", "percent"],
    ["1", "m3/m3", "dimensionless"],
    ["g/kg", "1e-3"],
    ["hPa", "mbar"],
    ["Pa"],
    ["W m-2", "Wm-2", "W/m²"],
    ["µg/m³", "ug m-3"],
    ["MJ"],
    ["mJ"],
    ["trees/ha", "Trees ha-1", "tree per hectare"],
    ["stems/ha"],
    ["1/0"],
]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group[0])
def test_a_spelling_fits_its_own_units_and_no_others(group):
    spellings = [spelling for other in GROUPS for spelling in other]
    for first in group:
        assert [second for second in spellings if same_units(first, second)] == group


@pytest.mark.parametrize("unknown", [None, "", " ", "unknown", "-"])
def test_unknown_units_fit_any(unknown):
    assert same_units(unknown, "mm")
    assert same_units("mm", unknown)
