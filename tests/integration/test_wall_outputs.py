"""The wall map's options, its record and its tables."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine
from PIL import Image
from scipy import ndimage

import atriumseg
from atria import make_atrium
from atriumseg.analysis.options import Options, merge_options, parse_reset
from atriumseg.mesh.read import read_vtk
from atriumseg.store.inputs import find_scan_cases
from atriumseg.store.record_upgrade import EARLIER_WALL_METHOD
from atriumseg.store.runs import SegmentationRun
from atriumseg.support.diagnostics import Code
from atriumseg.support.workflow import load_config
from atriumseg.wall.protocol import WallProtocol, parse_protocol
from helpers import (
    make_affine,
    make_ball,
    read_codes,
    read_image,
    read_result_json,
    read_table,
    voxelise,
    write_image,
)
from output_runs import read_row_diagnostics, run_segment, write_scan
from rings import select_right_gap, select_right_ring

FIBROSIS = "iir_above_1_2_percent"
PROTOCOL = (
    *("--wall-thresholds", 1.61, "--wall-sd", 3.3),
    *("--wall-depth", -1, 2, "--wall-projection", "mean", "--wall-skip", "noise"),
)
SETTINGS = {
    "wall_thresholds": 1.61,
    "wall_sd": [3.3],
    "wall_depth": [-1, 2],
    "wall_projection": "mean",
    "wall_skip": "noise",
}
RULE = WallProtocol((1.2, 1.32, 1.61), (3.3,), (-1, 2), "mean", ("shading", "neighbours"))


def read_rows(out, name="segments.csv"):
    with (out / name).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run_surface(command, tmp_path):
    """Run `surface` on a small ball in strong noise."""
    mask, affine = voxelise(make_ball(14), make_affine((1.5, 1.5, 1.5)), 20)
    image = np.random.default_rng(0).normal(100, 22, mask.shape).clip(0)
    scan = write_image(tmp_path / "scan.nrrd", image, affine)

    def run(name, *options):
        if not (path := tmp_path / f"{name}.nrrd").exists():
            write_image(path, mask, affine)
        return command("surface", path, "--image", scan, "-o", tmp_path / "out", *options)

    return run


def test_record_and_segment_table_agree(command, tmp_path, phantom):
    mask, out = write_image(tmp_path / "a.nrrd", phantom.label, phantom.affine), tmp_path / "out"
    image = phantom.array * np.where(phantom.label, 1.0, 2.6)
    scan = write_image(tmp_path / "scan.nrrd", image, phantom.affine)
    command("surface", mask, "--image", scan, "-o", out, "--wall-map", *PROTOCOL)
    stored, rows = read_result_json(out / "a"), read_rows(out)
    rule = stored["wall_rule"]
    assert WallProtocol.from_record(rule) == RULE
    assert {s["key"]: (s["label"], s["iir"]) for s in rule["shares"]} == {
        FIBROSIS: ("IIR > 1.2", 1.2),
        "iir_above_1_32_percent": ("IIR > 1.32", 1.32),
        "iir_above_1_61_percent": ("IIR > 1.61", 1.61),
        "above_3_3_sd_percent": (
            "Blood + 3.3 SD",
            pytest.approx(1 + 3.3 * stored["blood_sd"] / stored["blood_mean"]),
        ),
    }
    assert [(row["case"], row["segment"]) for row in rows] == [
        ("a", name)
        for name in (
            *("left_antrum", "right_antrum", "posterior", "anterior"),
            *("appendage", "lateral", "inferior", "septal"),
        )
    ]
    areas = [float(row["area_mm2"]) for row in rows]
    assert sum(areas) == pytest.approx(stored["wall_area_mm2"])
    assert 0 < stored[FIBROSIS] < 100
    for key in ("mean_iir", "scar_percent", *(threshold["key"] for threshold in rule["shares"])):
        weighted_mean = np.average([float(row[key]) for row in rows], weights=areas)
        assert weighted_mean == pytest.approx(stored[key], abs=1e-3)
        assert float(read_table(out / "results.csv")["a"][key]) == stored[key]


def test_segment_values_are_emptied_with_measurements(command, tmp_path, phantom):
    mask, out = write_image(tmp_path / "a.nrrd", phantom.label, phantom.affine), tmp_path / "out"
    gapped = phantom.label.copy()
    gapped[..., 16:19] = False
    write_image(mask, gapped, phantom.affine)
    command("surface", mask, "--image", phantom.path, "-o", out, "--wall-map")
    assert read_result_json(out / "a")[FIBROSIS] is None
    rows = read_rows(out)
    assert len(rows) == 8 and read_rows(out, "gaps.csv") == []
    assert {row[key] for row in rows for key in ("area_mm2", "mean_iir", FIBROSIS)} == {""}


def test_python_api_and_config_accept_protocol(phantom):
    assert atriumseg.segment(phantom.path, wall_map=True, **SETTINGS).wall.protocol == RULE
    parser = load_config("inference", SETTINGS | {"wall_map": True})
    assert parser.get_parsed_content("options").protocol == RULE


def test_only_changed_protocol_makes_case_pending(tmp_path):
    def count_pending(settings):
        options = Options(wall_map=True, **settings)
        return len(
            SegmentationRun(
                out, find_scan_cases(scan, out), options, {"version": "test"}
            ).plan_cases()
        )

    run_segment(scan := write_scan(tmp_path / "a.nrrd", 1), out := tmp_path / "out", wall_map=True)
    assert list(map(count_pending, ({}, {"wall_projection": "max"}, SETTINGS))) == [0, 0, 1]


def test_case_retains_protocol_until_overridden(command, run_surface, tmp_path):
    out = tmp_path / "out"
    run_surface("a", "--wall-map", *PROTOCOL)
    before, rows = read_result_json(out / "a"), read_rows(out)
    command("surface", mask := out / "a/mask.nrrd", "-o", out, "--format", "stl")
    after = read_result_json(out / "a")
    for key in ("wall_rule", "wall_method", "above_3_3_sd_percent", "blood_sd", "messages"):
        assert after[key] == before[key]
    assert read_rows(out) == rows

    array, affine = read_image(mask)
    write_image(mask, np.roll(array, 1, axis=0), affine)
    command("surface", mask, "-o", out)
    assert WallProtocol.from_record(read_result_json(out / "a")["wall_rule"]) == RULE
    assert read_result_json(out / "a")["mean_iir"] != before["mean_iir"]
    command("surface", mask, "-o", out, "--wall-map", "--wall-projection", "max")
    assert WallProtocol.from_record(read_result_json(out / "a")["wall_rule"]) == replace(
        RULE, projection="max"
    )
    command("surface", mask, "-o", out, "--wall-map", "--reset", "wall-map")
    assert WallProtocol.from_record(read_result_json(out / "a")["wall_rule"]) == WallProtocol()
    assert "above_3_3_sd_percent" not in read_table(out / "results.csv")["a"]


def test_wall_warning_is_cleared_when_protocol_changes(run_surface, tmp_path):
    run_surface("a", "--wall-map", "--wall-skip", "noise")
    assert Code.HIGH_NOISE_FLOOR in read_codes(tmp_path / "out/a")
    run_surface("a", "--wall-map", "--wall-projection", "mean")
    assert Code.HIGH_NOISE_FLOOR not in read_codes(tmp_path / "out/a")


def test_legacy_wall_measurements_are_marked(command, run_surface, tmp_path):
    out = tmp_path / "out"
    run_surface("old")
    earlier = read_result_json(out / "old") | {FIBROSIS: 41.5, "iir_above_1_32_percent": 20.5}
    del earlier["options"]
    (out / "old/result.json").write_text(json.dumps(earlier))
    assert not (out / "segments.csv").exists()
    assert "2 methods" in run_surface("new", "--wall-map")
    command("surface", out / "old/mask.nrrd", "-o", out, "--format", "stl")
    rows = read_table(out / "results.csv")
    assert rows["old"][FIBROSIS] == "41.5"
    assert rows["old"]["wall_method"] == EARLIER_WALL_METHOD
    assert Code.LEGACY_WALL_METHOD in read_row_diagnostics(out / "old")
    assert rows["new"]["wall_method"].startswith("max from -1 to 3 mm")
    assert {row["case"] for row in read_rows(out)} == {"new"}
    shutil.rmtree(out / "new")
    assert "methods" not in run_surface("old")
    assert read_rows(out) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--wall-map",), "--image"),
        (("--wall-sd", 2), "add --wall-map"),
        (("--wall-map", "--wall-thresholds", 120), "from 0.1 to 10"),
        (("--wall-map", "--wall-sd", "nan"), "standard deviations"),
        (("--wall-map", "--wall-depth", 3, -1), "inner and then the outer"),
        (("--wall-map", "--wall-projection", "median"), "invalid choice"),
    ],
)
def test_invalid_options_are_rejected(command, tmp_path, options, message):
    mask = write_image(tmp_path / "a.nrrd", *voxelise(make_ball(9), make_affine(), 10))
    assert message in command("surface", mask, *options, "-o", tmp_path / "out", code=2)


@pytest.mark.parametrize(
    "setting",
    [
        {"depth": 3},
        {"thresholds": "1.2"},
        {"projection": 1},
        {"skip": ["all"]},
        {"omit": "veins"},
        {"protocol": ["utah"]},
    ],
)
def test_invalid_config_settings_are_rejected(setting):
    with pytest.raises(atriumseg.AtriumsegError, match="must be"):
        parse_protocol(**setting)


def test_named_protocol_replaces_stored_settings_and_yields_to_given_ones():
    def merge(stored, reset=(), **settings):
        given = Options(wall_map=True, **settings).get_given_values()
        return merge_options(stored, given, parse_reset(reset))

    def get_protocol(values):
        return Options.from_values(values).protocol

    stored = merge({}, wall_depth=[0, 1], wall_omit="appendage")
    stored = merge(stored, wall_protocol="cemrgapp")
    assert get_protocol(stored) == WallProtocol(
        (1.2, 1.32), (2.3, 3.3), (-1, 3), "max", (), ("appendage",)
    )
    assert get_protocol(stored).name == "cemrgapp" and merge(stored) == stored
    stored = merge(stored, ["wall-protocol"], wall_protocol="mid-wall", wall_skip="noise")
    expected = WallProtocol((1.2, 1.32), (), (1, 1), "mean", ("shading", "neighbours"))
    assert get_protocol(stored) == expected and expected.name is None
    assert get_protocol(merge(stored, wall_protocol="default")) == WallProtocol()


def test_painted_gap_reaches_tables_and_flat_map(command, tmp_path):
    mask, affine = make_atrium(spacing=(1.3, 1.3, 1.3))
    points_mm = apply_affine(affine, np.moveaxis(np.indices(mask.shape), 0, -1))
    wall = ndimage.binary_dilation(mask, iterations=2) & ~mask
    ring = select_right_ring(points_mm) & ~select_right_gap(points_mm, "inferior", 12)
    image = np.select([mask, wall & ring, wall], [100, 190, 90], 30)
    image = image + np.random.default_rng(0).normal(0, 6, mask.shape)
    scan, out = write_image(tmp_path / "scan.nrrd", image.clip(0), affine), tmp_path / "out"
    path = write_image(tmp_path / "a.nrrd", mask, affine)
    command("surface", path, "--image", scan, "-o", out, "--wall-map", "--wall-thresholds", 1.61)
    stored = read_result_json(out / "a")
    assert stored["right_gap_mm"] == pytest.approx(12, abs=3)
    assert (stored["right_gap_count"], stored["left_relative_gap"]) == (1, 1)
    surface = read_vtk(out / "a/surface.vtk")
    data, areas_mm2 = surface.point_data, surface.point_areas_mm2
    percent = 100 * np.average(data["scar"], weights=areas_mm2 * (data["excluded"] == 0))
    assert stored["scar_percent"] == pytest.approx(percent, rel=1e-3)
    with Image.open(out / "a/flat_map.png") as image:
        rgb = np.asarray(image.convert("RGB")).astype(int)
    # The left superior ostium is centred on row 525 and column 340, and its sleeve is blue.
    is_gap_colour = (rgb == (0, 229, 255)).all(axis=2)
    assert ndimage.binary_fill_holes(is_gap_colour)[525, 340]
    assert rgb[578, 340, 2] > rgb[578, 340, 0] + 30
    assert is_gap_colour[700:900, 560:900].any() and not is_gap_colour[:500, 600:1060].any()

    # An export reuses the stored wall map, and needs no scan.
    scan.unlink()
    (out / "review.csv").write_text("case,verdict\na,reject\n")
    command("surface", out / "a/mask.nrrd", "-o", out, "--format", "stl")
    exported = read_result_json(out / "a")
    for key in ("gaps", "scar_percent", "rspv_gap_mm", "right_gap_count"):
        assert exported[key] == stored[key]
    assert exported["files"]["flat_map.svg"] == stored["files"]["flat_map.svg"]
    _, gap = rows = read_rows(out, "gaps.csv")
    assert (gap["case"], gap["side"], gap["position"]) == ("a", "right", "inferior")
    assert float(gap["length_mm"]) == stored["right_gap_mm"]
    for row in (*rows, *read_rows(out)):
        assert (row["status"], row["verdict"]) == (stored["status"], "reject")
