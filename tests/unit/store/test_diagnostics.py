"""The diagnostic catalogue, the upgrade of stored sentences, and what a rerun retains."""

import json
import pickle
import re
import shutil

import nibabel
import numpy as np
import pytest

from atriumseg.analysis.options import Options
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.io.read import read_scan
from atriumseg.store.inputs import find_scan_cases
from atriumseg.store.record import read_record
from atriumseg.store.runs import SegmentationRun
from atriumseg.support.diagnostics import Code, Diagnostic, Severity, Stage, list_codes
from atriumseg.support.errors import CasesFailedError
from helpers import ROOT, read_result_json, read_table, write_image
from output_runs import BLOOD, edit_mask, make_patient, run_segment, write_scan

PACKAGE = ROOT / "bundle/atriumseg"


def read_codes(case_directory):
    return list_codes(read_record(case_directory).diagnostics)


def write_record(case_directory, content):
    case_directory.mkdir(exist_ok=True)
    (case_directory / "result.json").write_text(json.dumps(content))


def test_every_code_is_emitted():
    paths = [path for path in PACKAGE.rglob("*.py") if path.name != "record_upgrade.py"]
    source = "\n".join(path.read_text("utf-8") for path in paths)
    only_upgraded = {"UNRECOGNISED"}
    assert set(re.findall(r"\bCode\.([A-Z][A-Z_]+)", source)) | only_upgraded == set(
        Code.__members__
    )


def test_every_code_is_documented_with_its_severity_and_stage():
    page = (ROOT / "docs/outputs.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (error|warning|info) \| `(\w+)` \|", page, re.MULTILINE)
    assert rows == [(code, code.severity, code.stage) for code in Code]


def test_diagnostic_survives_json_and_pickle():
    diagnostic = Diagnostic.from_code(Code.SPACING_GIVEN, spacing_mm=np.array([1, 1, 2.5]))
    assert "1 × 1 × 2.5 mm" in diagnostic.format_message()
    assert Diagnostic.from_json(json.loads(json.dumps(diagnostic.to_json()))) == diagnostic
    assert pickle.loads(pickle.dumps(diagnostic)) == diagnostic


def test_non_finite_parameter_gives_valid_json():
    diagnostic = Diagnostic.from_code(Code.STRONG_BIAS_FIELD, factor=np.float32("inf"))
    assert "Infinity times" in json.dumps(diagnostic.to_json(), allow_nan=False)


@pytest.mark.parametrize(
    "change",
    [{"code": "later", "stage": "later"}, {"parameters": {}}, {"parameters": {"score": []}}],
)
def test_entry_that_cannot_be_formatted_keeps_its_message(change):
    entry = Diagnostic.from_code(Code.LOW_DETECTION_SCORE, score=0.3).to_json() | change
    diagnostic = Diagnostic.from_json(entry)
    assert diagnostic.format_message() == entry["message"]
    assert diagnostic.severity is Severity.WARNING


@pytest.mark.parametrize(
    ("sentence", "fields", "expected"),
    [
        ("The slices are 6.0 mm apart, too far for veins.", {}, "thick_slices warning prediction"),
        ("The given spacing, 1 × 1 × 2 mm, was used.", {}, "spacing_given info read"),
        (
            "4 mL is implausible for an adult; is the voxel size right?",
            {"status": "ok"},
            "implausible_volume info geometry",
        ),
        (
            "The atrium is cut off by a flat face, so its volume may be too small.",
            {},
            "flat_face warning mask",
        ),
        ("Other text.", {"doubts": []}, "unrecognised info unknown"),
        (
            "Other text.",
            {"doubts": ["Other text."], "wall_doubts": ["Other text."]},
            "unrecognised warning wall",
        ),
        ("a.nrrd: the mask is empty", {"status": "failed"}, "case_failed error update"),
    ],
)
def test_format_1_sentence_is_upgraded_with_its_text(tmp_path, sentence, fields, expected):
    stored = {"format": 1, "case": "a", "status": "check", "messages": [sentence]} | fields
    write_record(tmp_path, stored)
    upgraded = read_record(tmp_path)
    (diagnostic,) = upgraded.diagnostics
    assert [diagnostic.code, diagnostic.severity, diagnostic.stage] == expected.split()
    assert (upgraded.format, upgraded.messages) == (2, [sentence])
    assert read_result_json(tmp_path) == stored


@pytest.mark.parametrize("has_scan", [True, False])
def test_warnings_of_release_0_5_are_replaced_or_retained_by_stage(command, tmp_path, has_scan):
    shutil.unpack_archive(ROOT / "tests/stored/format1/options.zip", tmp_path)
    case = tmp_path / "out/mapped"
    stored = read_result_json(case)
    upgraded = read_record(case)
    assert [(diagnostic.code, diagnostic.stage) for diagnostic in upgraded.diagnostics] == [
        (Code.IMPLAUSIBLE_VOLUME, Stage.GEOMETRY),
        (Code.NOT_LGE, Stage.WALL),
        (Code.UNRECOGNISED_SHAPE, Stage.MASK),
        (Code.LOW_CONFIDENCE, Stage.MASK),
        (Code.FLAT_MAP_FAILED, Stage.FLAT_MAP),
    ]
    for key in ("status", "messages", "doubts", "wall_doubts"):
        assert upgraded.to_json()[key] == stored[key]

    image = ["--image", tmp_path / "scans/mapped.nrrd"] if has_scan else []
    command("surface", case / "mask.nrrd", "-o", case.parent, "--format", "ply", *image)
    assert read_result_json(case)["format"] == 2
    # Release 0.5.0 did not check the parts' ranges.
    expected_codes = [*list_codes(upgraded.diagnostics), Code.PART_OUT_OF_RANGE]
    assert sorted(read_codes(case)) == sorted(expected_codes)
    assert read_result_json(case)["wall_doubts"] == stored["wall_doubts"]
    assert (
        stored["messages"][0] not in read_result_json(case)["messages"]
    )  # the geometry was checked again


@pytest.fixture
def predicted_case(tmp_path):
    """A case with a prediction warning, and with a blank slice that only its scan shows."""
    image, _, affine = make_patient(1)
    blank_index = image.shape[2] // 2
    mask = image >= BLOOD
    image[..., blank_index] = 0
    scan_path, output_directory = write_image(tmp_path / "a.nrrd", image, affine), tmp_path / "out"
    warning = Diagnostic.from_code(Code.LOW_DETECTION_SCORE, score=0.3)
    segmentation = Segmentation(read_scan(scan_path), mask, confidence=0.9, diagnostics=(warning,))
    cases = find_scan_cases(scan_path, output_directory)
    run = SegmentationRun(output_directory, cases, Options(), {"version": "test"})
    run.add_prediction("a", lambda: segmentation)
    run.finish()
    return output_directory / "a"


@pytest.mark.parametrize("has_scan", [True, False])
def test_reworded_messages_appear_once(command, tmp_path, monkeypatch, predicted_case, has_scan):
    codes = read_codes(predicted_case)
    assert {Code.LOW_DETECTION_SCORE, Code.BLANK_SLICES, Code.LOW_CONFIDENCE} <= set(codes)
    if not has_scan:
        (tmp_path / "a.nrrd").unlink()
    for code in codes:
        monkeypatch.setattr(code, "template", f"Reworded {code}.")
    command("surface", predicted_case, "-o", predicted_case.parent, "--format", "stl")
    stored = read_result_json(predicted_case)
    assert sorted(stored["messages"]) == sorted(f"Reworded {code}." for code in codes)
    assert stored["prediction_doubts"] == ["Reworded low_detection_score."]


def test_edited_mask_retains_no_diagnostic_of_the_prediction(command, predicted_case):
    edit_mask(predicted_case / "mask.nrrd")
    command("surface", predicted_case, "-o", predicted_case.parent)
    assert not {Code.LOW_DETECTION_SCORE, Code.LOW_CONFIDENCE} & set(read_codes(predicted_case))


def test_header_conflict_is_found_again_without_the_scan(command, tmp_path):
    image = nibabel.load(scan_path := write_scan(tmp_path / "a.nii.gz", 1))
    voxels = np.asarray(image.dataobj)
    image = nibabel.Nifti1Image(voxels, image.affine)
    image.set_qform(image.affine @ np.diag([1.2, 1, 1, 1]), code=2, update_affine=False)
    nibabel.save(image, scan_path)
    run_segment(scan_path, output_directory := tmp_path / "out")
    scan_path.unlink()
    command("surface", output_directory, "-o", output_directory, "--format", "stl")
    assert read_codes(output_directory / "a").count(Code.SFORM_QFORM_CONFLICT) == 1


def test_later_format_is_reported_and_left_unchanged(command, tmp_path):
    scan_path, output_directory = write_scan(tmp_path / "a.nrrd", 1), tmp_path / "out"
    run_segment(scan_path, output_directory)
    case = output_directory / "a"
    write_record(case, read_result_json(case) | {"format": 3})
    expected = {path.name: path.read_bytes() for path in case.iterdir()}

    with pytest.raises(CasesFailedError):
        run_segment(scan_path, output_directory)
    for destination in (output_directory, tmp_path / "other"):
        assert "has format 3" in command("surface", case, "-o", destination, code=1)
    assert {path.name: path.read_bytes() for path in case.iterdir()} == expected
    assert read_codes(case) == [Code.RECORD_UNSUPPORTED]
    row = read_table(output_directory / "results.csv")["a"]
    assert (row["status"], row["volume_ml"]) == ("failed", "")


def test_stored_format_2_record_is_read_and_updated(command, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format2/diagnostics.zip", tmp_path)
    stored = read_result_json(case := tmp_path / "a")
    expected = [(entry["code"], entry["parameters"]) for entry in stored["diagnostics"]]
    diagnostics = read_record(case).diagnostics
    assert [(diagnostic.code, diagnostic.parameters) for diagnostic in diagnostics] == expected

    command("surface", case, "-o", tmp_path, "--format", "stl")
    retained = {Code.LOW_DETECTION_SCORE, Code.NOT_LGE, Code.FLAT_MAP_FAILED}
    assert [read_codes(case).count(code) for code in retained] == [1, 1, 1]
    assert read_result_json(case)["volume_ml"] == stored["volume_ml"]
