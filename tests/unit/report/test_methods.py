"""The methods paragraph states the records' own settings, with the number of cases for each."""

import re
import zipfile
from dataclasses import asdict

import pytest
import yaml

from atriumseg.report.methods import build_methods_paragraph, describe_wall
from atriumseg.store.case_index import CaseIndex
from atriumseg.wall.protocol import WallProtocol
from helpers import ROOT

(REFERENCE,) = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["references"]
MODEL = {"version": "0.4.0", "sha256": "0123456789abcdef"}
ENVIRONMENT = {"date": "2027-03-01", "libraries": {"python": "3.15.1", "vtk": "9.9"}}
INFERENCE = {"device": "cpu", "precision": "float32", "date": "2027-03-01"}
INFERENCE |= {"libraries": {"torch": "2.15.7"}}
SUPPLIED = {"case": "Doe_Jane", "status": "ok", "atriumseg_version": "0.6.0", **ENVIRONMENT}
PREDICTED = SUPPLIED | {"model": MODEL, "inference": INFERENCE}


def assert_contains(paragraph, *phrases):
    assert [phrase for phrase in phrases if phrase not in paragraph] == []


def test_uniform_cohort_has_no_counts_by_setting_and_no_case_name():
    paragraph = build_methods_paragraph([PREDICTED] * 3)
    assert_contains(
        paragraph,
        *("in 3 cases with atriumseg 0.6.0", REFERENCE["doi"], "0.4.0 (SHA-256 0123456789ab)"),
        *("a CPU in float32", "on 2027-03-01 with Python 3.15.1, PyTorch 2.15.7 and VTK 9.9"),
    )
    assert re.findall(r"(\d+) cases?", paragraph) == ["3"]
    assert SUPPLIED["case"] not in paragraph
    assert describe_wall(PREDICTED) is None


def test_mixed_cohort_counts_each_setting():
    gpu = {"device": "cuda", "device_name": "H100", "precision": "bfloat16", "date": "2027-01-05"}
    records = [
        PREDICTED | {"verdict": "accept"},
        PREDICTED | {"model": None, "corrected_model": MODEL, "verdict": "accept (out of date)"},
        PREDICTED | {"inference": INFERENCE | gpu, "status": "check", "verdict": "reject"},
        SUPPLIED | {"edge_length_mm": 0.4},
        {"case": "unreadable", "status": "failed"},
    ]
    assert_contains(
        build_methods_paragraph(records),
        *("analysed in 4 cases", "failed in 1 further case.", "In 2 cases, the atrium was"),
        *("a GPU (H100) in bfloat16", "In 1 case, the predicted mask was corrected"),
        *("In 1 case, the mask was supplied", "edge length of 0.4 mm", "flagged 1 case."),
        *("of 2 cases accepted 1 and rejected 1", "between 2027-01-05 and 2027-03-01"),
    )


@pytest.mark.parametrize("model", [None, MODEL | {"version": "custom"}])
def test_only_installed_weights_are_attributed_to_the_reference(model):
    assert REFERENCE["doi"] not in build_methods_paragraph([SUPPLIED | {"model": model}])


def test_wall_protocol_is_stated():
    protocol = WallProtocol((1.2, 1.32, 1.61), (3.3,), (0, 2.5), "mean", ("shading",))
    wall = {"wall_rule": asdict(protocol), "wall_method": protocol.method, "mean_iir": 1}
    paragraph = build_methods_paragraph([SUPPLIED | wall, SUPPLIED | wall | {"mean_iir": None}])
    assert_contains(
        paragraph,
        *("mean intensity from 0 to 2.5 mm", "after bias field correction;", "plus 3.3 standard"),
        *("1.2, 1.32 and 1.61", "In 1 case, a failed check"),
    )


def test_cohort_without_results_has_no_paragraph():
    assert build_methods_paragraph([{"status": "failed"}]) == build_methods_paragraph([]) == ""


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/stored/*/*.zip")), ids=lambda p: p.stem)
def test_stored_outputs_state_their_own_release(tmp_path, archive):
    with zipfile.ZipFile(archive) as file:
        file.extractall(tmp_path)
    output_directory = next(tmp_path.rglob("result.json")).parents[1]
    records = [record.to_json() for record in CaseIndex(output_directory).results.values()]
    paragraph = build_methods_paragraph(records)
    assert_contains(paragraph, *(record["atriumseg_version"] for record in records))
    assert ("Processing ran" in paragraph) == any("date" in record for record in records)
