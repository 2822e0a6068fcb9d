"""Each declared measurement and option reaches the tables, pages and configs that use it."""

import json
import re
from dataclasses import fields

from atriumseg.analysis.options import Options
from atriumseg.anatomy.measurements import MEASUREMENTS, OSTIA, Scope
from atriumseg.report.measurements import list_measurements
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.summary import list_measurement_columns
from helpers import ROOT

KEYS = [measurement.key for measurement in MEASUREMENTS]
DOCS = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))


def test_analysis_computes_exactly_the_declared_measurements(clean):
    optional = (Scope.WALL, Scope.PREDICTION)
    assert set(clean.measurements) == {m.key for m in MEASUREMENTS if m.scope not in optional}


def test_every_measurement_reaches_table_and_report():
    required = CaseRecord.from_diagnostics("a", []).to_json()
    record = CaseRecord.from_json(required | dict.fromkeys(KEYS, 1.0))
    assert set(KEYS) <= set(list_measurement_columns([record]))
    assert set(KEYS) == {measurement.key for measurement in list_measurements([record.to_json()])}


def test_every_measurement_is_documented():
    """The ostia share one definition, under the keys of `lspv`."""
    names = [re.sub(rf"^({'|'.join(OSTIA)})_ostium", "lspv_ostium", key) for key in KEYS]
    assert [name for name in names if f"`{name}`" not in DOCS] == []


def test_every_option_is_a_documented_config_id():
    config = json.loads((ROOT / "configs/inference.json").read_text())
    for option in fields(Options):
        assert option.name in config
        assert config["options"][option.name] == f"@{option.name}"
        assert re.search(rf"`--{option.name.replace('_', '-')}[` ]", DOCS)
