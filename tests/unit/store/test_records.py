"""Damaged records, and those that release 0.5.0 stored."""

import json
import shutil

import numpy as np
import pytest

from atriumseg.store.record_schema import CaseRecord, find_invalid_keys
from atriumseg.store.summary import write_summary
from atriumseg.support.diagnostics import Code
from atriumseg.support.errors import CasesFailedError
from helpers import ROOT, read_image, read_result_json, read_table, write_image
from output_runs import (
    approximate_volume_ml,
    edit_mask,
    make_patient,
    read_row_diagnostics,
    read_volumes,
    run_segment,
    write_scan,
)

DAMAGE = {
    "truncated": lambda text: text[: len(text) // 2],
    "empty": lambda text: "",
    "deleted": lambda text: None,
    "nested": lambda text: "[" * 200_000,
    "messages": lambda text: json.dumps(json.loads(text) | {"messages": None}),
    "status": lambda text: json.dumps(json.loads(text) | {"status": "fine"}),
    "files": lambda text: json.dumps(json.loads(text) | {"files": []}),
    "format": lambda text: json.dumps(json.loads(text) | {"format": "2"}),
    "diagnostics": lambda text: json.dumps(json.loads(text) | {"diagnostics": [{"code": 1}]}),
}


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_record_has_a_row_and_is_rebuilt(command, tmp_path, damage, is_edited):
    scan, out = write_scan(tmp_path / "in/a.nrrd", 1), tmp_path / "out"
    run_segment(scan, out, format=["stl"])
    mask = make_patient(1)[1]
    if is_edited:
        mask = edit_mask(out / "a/mask.nrrd", out / "a/mask_edited.nrrd")
        command("surface", out, "-o", out)
    text = DAMAGE[damage]((path := out / "a/result.json").read_text("utf-8"))
    path.unlink() if text is None else path.write_text(text, "utf-8")

    command("surface", write_image(tmp_path / "b.nrrd", *make_patient(2)[1:]), "-o", out)
    row = read_table(out / "results.csv")["a"]
    assert (row["status"], row["volume_ml"]) == ("failed", "")
    assert list(read_row_diagnostics(out / "a")) == [Code.RECORD_DAMAGED]

    if is_edited:
        with pytest.raises(CasesFailedError):
            run_segment(scan, out)
        command("surface", out, "-o", out)
    assert run_segment(scan, out) == {
        "a": approximate_volume_ml(mask),
        "b": approximate_volume_ml(make_patient(2)[1]),
    }
    assert np.array_equal(read_image(out / "a/mask.nrrd")[0], mask)
    assert "surface.stl" in read_result_json(out / "a")["files"]
    assert text is None or (out / "a/result.kept1.json").read_text("utf-8") == text


def test_no_value_of_any_field_ends_a_run(tmp_path):
    run_segment(write_scan(tmp_path / "a.nrrd", 1), out := tmp_path / "out", wall_map=True)
    stored, rng = read_result_json(out / "a"), np.random.default_rng(0)
    values = [None, "text", 3, float("nan"), [], [None], {}, {"key": None}, True]
    for key in [*stored, "failed_update"]:
        without_key = {name: value for name, value in stored.items() if name != key}
        changed = [stored | {key: values[index]} for index in rng.choice(len(values), 2)]
        for content in (without_key, *changed):
            (out / "a/result.json").write_text(json.dumps(content))
            write_summary(out)
            assert list(read_table(out / "results.csv")) == ["a"], key


def test_foreign_result_file_is_not_a_case(tmp_path):
    (notes := tmp_path / "out/notes").mkdir(parents=True)
    (notes / "result.json").write_text('{"score": 1}')
    assert list(run_segment(write_scan(tmp_path / "a.nrrd", 1), notes.parent)) == ["a"]


@pytest.fixture
def legacy(tmp_path):
    """An output directory of 0.5.0, with a wall map and two masks that were never measured."""
    shutil.unpack_archive(ROOT / "tests/stored/format1/options.zip", tmp_path)
    paths = json.loads((inputs := tmp_path / "out/inputs.json").read_text())
    moved = {case: str(tmp_path / path.removeprefix("/study/")) for case, path in paths.items()}
    inputs.write_text(json.dumps(moved))
    return tmp_path / "out"


def test_legacy_ap_diameter_has_its_own_column(command, tmp_path, legacy):
    stored = read_result_json(legacy / "mapped")
    command("surface", write_image(tmp_path / "new.nrrd", *make_patient(4)[1:]), "-o", legacy)
    rows = read_table(legacy / "results.csv")
    assert (rows["mapped"]["ap_diameter_mm"], rows["new"]["ap_diameter_with_veins_mm"]) == ("", "")
    assert float(rows["mapped"]["ap_diameter_with_veins_mm"]) == stored["ap_diameter_mm"]
    page = (legacy / "report.html").read_text("utf-8")
    data = json.loads(page.partition('id="data">')[2].partition("</script>")[0])
    (case,) = (case for case in data["cases"] if case["name"] == "mapped")
    shown = dict(
        zip((measure["key"] for measure in data["measurements"]), case["values"], strict=True)
    )
    assert shown.get("ap_diameter_mm") is None
    assert shown["ap_diameter_with_veins_mm"] == stored["ap_diameter_mm"]
    assert read_result_json(legacy / "mapped") == stored
    command("surface", legacy, "-o", legacy)
    assert "ap_diameter_with_veins_mm" not in read_table(legacy / "results.csv")["mapped"]
    assert read_table(legacy / "results.csv")["mapped"]["ap_diameter_mm"] == str(
        read_result_json(legacy / "mapped")["ap_diameter_mm"] or ""
    )


def test_masks_that_legacy_runs_ignored_are_measured(command, legacy):
    expected = {
        "overlooked": approximate_volume_ml(read_image(legacy / "overlooked/mask_edited.nrrd")[0]),
        "failed": approximate_volume_ml(read_image(legacy / "failed/mask_drawn.nrrd")[0]),
        "mapped": read_result_json(legacy / "mapped")["volume_ml"],
    }
    command("surface", legacy, "-o", legacy)
    assert read_volumes(legacy) == expected


def test_legacy_options_survive_and_exclusion_is_not_dropped(command, tmp_path, legacy):
    case, scan = legacy / "mapped", tmp_path / "scans/mapped.nrrd"
    shutil.rmtree(legacy / "failed")
    stored = read_result_json(case)
    run_segment(scan, legacy, format=["ply"])
    assert {"surface.stl", "surface.ply"} <= set(read_result_json(case)["files"])
    assert "--reset exclude" in command("surface", case, "-o", legacy, "--wall-map", code=1)
    for key in ("wall_area_mm2", "above_2_sd_percent", "edge_length_mm", "wall_rule"):
        assert read_result_json(case)[key] == stored[key]
    run_segment(scan, legacy, wall_map=True, exclude=tmp_path / "exclusion.nrrd")
    rule = read_result_json(case)["wall_rule"]
    assert (rule["sd"], "noise" in rule["corrections"]) == ([2], False)
    assert (case / "exclusion_mask.nrrd").exists()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"case": "\udce9", "volume_ml": 3, "confidence": None, "unknown": [1]}, set()),
        ({"format": True}, {"format"}),
        ({"format": 2}, {"diagnostics"}),
        ({"volume_ml": float("nan"), "confidence": True}, {"volume_ml", "confidence"}),
        ({"spacing_mm": [1, 1], "files": None}, {"spacing_mm", "files"}),
        ({"options": {"spacing": [1, 1, -1]}}, {"options"}),
        ({"options": {"format": ["obj2"]}}, {"options"}),
        ({"options": {"orientation": None}}, {"options"}),
        ({"options": {"open": 1}}, {"options"}),
        ({"options": {"wall_depth": "deep"}}, {"options"}),
        ({"fingerprint": None, "model": None}, {"fingerprint"}),
        ({"header_overruled": True}, {"header_overruled"}),
    ],
)
def test_schema_names_invalid_keys(fields, expected):
    minimal = {"format": 1, "case": "a", "status": "ok", "messages": []}
    assert find_invalid_keys(minimal | fields) == expected


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/stored/*/*.zip")), ids=lambda p: p.stem)
def test_stored_records_round_trip(tmp_path, archive):
    shutil.unpack_archive(archive, tmp_path)
    contents = [read_result_json(path.parent) for path in tmp_path.rglob("result.json")]
    assert contents
    for content in contents:
        actual = CaseRecord.from_json(content).to_json()
        assert json.dumps(actual, sort_keys=True) == json.dumps(content, sort_keys=True)
