"""A rerun adds to a case, a failure removes nothing, and no correction is ignored."""

import os
import shutil

import nrrd
import numpy as np
import pydicom
import pytest

from atriumseg.analysis.options import Options
from atriumseg.store import mask_update, output_directory
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.from_masks import process_masks
from atriumseg.store.summary import write_summary
from atriumseg.support import hash_cache, workflow
from atriumseg.support.diagnostics import Code
from atriumseg.support.errors import AtriumsegError, CasesFailedError
from dicom_files import write_series
from helpers import (
    ROOT,
    make_affine,
    read_image,
    read_result_json,
    read_table,
    reorder_axes,
    write_image,
)
from output_runs import (
    approximate_volume_ml,
    edit_mask,
    make_patient,
    read_row_diagnostics,
    read_volumes,
    run_segment,
    write_scan,
)

WALL_KEYS = ("iir_above_1_2_percent", "mean_iir", "wall_area_mm2", "wall_rule")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_outputs(directory):
    return {name: data for name, data in read_files(directory).items() if name != "result.json"}


def read_row(case):
    return read_table(case.parent / "results.csv")[case.name]


def write_exclusion(path, mask, affine):
    """Exclude the half of the grid that lies below the middle of `mask`."""
    excluded = np.zeros(mask.shape, bool)
    excluded[: int(np.nonzero(mask)[0].mean())] = True
    return write_image(path, excluded, affine)


@pytest.fixture
def case(tmp_path):
    """The directory of a segmented ball, whose scan is in/a.nrrd."""
    run_segment(write_scan(tmp_path / "in/a.nrrd", 1), tmp_path / "out")
    return tmp_path / "out/a"


def test_segment_adds_format_to_stored_options(command, tmp_path, phantom):
    exclusion = write_exclusion(tmp_path / "x.nrrd", phantom.label, phantom.affine)
    arguments, case = ("segment", phantom.path, "-o", tmp_path / "out"), tmp_path / "out/chest"
    command(*arguments, "--wall-map", "--open", "--exclude", exclusion, "--wall-sd", 2)
    files, before = read_outputs(case), read_result_json(case)
    assert {"surface_open.vtk", "flat_map.png"} <= set(files)
    exclusion.unlink()
    command(*arguments, "--format", "stl")
    assert read_outputs(case).items() >= files.items()
    assert read_outputs(case).keys() - files.keys() == {"surface.stl", "surface_open.stl"}
    assert [read_result_json(case)[key] for key in WALL_KEYS] == [before[key] for key in WALL_KEYS]
    assert "already done" in command(*arguments)

    settings = {"dataset_dir": phantom.path, "output_dir": case.parent}
    workflow.run_workflow("inference", settings | {"reset": ["wall_map", "open"]})
    expected = {"mask.nrrd", "parts.nrrd", "surface.vtk", "surface.stl", "view.js"}
    assert set(read_outputs(case)) == expected
    assert "mean_iir" not in read_result_json(case)


def test_surface_retains_exclusion_and_each_wall_option(command, tmp_path, phantom):
    mask = write_image(tmp_path / "a.nrrd", phantom.label, phantom.affine)
    exclusion = write_exclusion(tmp_path / "x.nrrd", phantom.label, phantom.affine)

    def map_wall(output_name, *options):
        output = tmp_path / output_name
        command("surface", mask, "--image", phantom.path, "-o", output, "--wall-map", *options)
        return {key: read_result_json(output / "a")[key] for key in WALL_KEYS}

    first, second = ("--exclude", exclusion, "--wall-depth", -1, 2), ("--wall-projection", "mean")
    expected = map_wall("at_once", *first, *second)
    map_wall("in_steps", *first)
    exclusion.unlink()
    assert map_wall("in_steps", *second) == expected
    whole = map_wall("in_steps", "--reset", "exclude")
    assert whole["wall_rule"]["depth_mm"] == [-1, 2]
    assert whole["wall_area_mm2"] > 1.3 * expected["wall_area_mm2"]


def test_stored_exclusion_applies_to_corrected_mask(command, tmp_path):
    exclusion = write_exclusion(tmp_path / "x.nrrd", *make_patient(1)[1:])
    run_segment(
        write_scan(tmp_path / "a.nrrd", 1),
        out := tmp_path / "out",
        wall_map=True,
        exclude=exclusion,
    )
    area_mm2 = read_result_json(out / "a")["wall_area_mm2"]
    edited = edit_mask(out / "a/mask.nrrd")
    command("surface", out, "-o", out)
    assert read_volumes(out) == {"a": approximate_volume_ml(edited)}
    assert read_result_json(out / "a")["wall_area_mm2"] == pytest.approx(area_mm2, rel=0.1)
    excluded, affine = read_image(copy := out / "a/exclusion_mask.nrrd")
    content = write_image(copy, 0 * excluded, affine).read_bytes()
    command("surface", out, "-o", out)
    assert read_result_json(out / "a")["wall_area_mm2"] > 1.3 * area_mm2
    assert copy.read_bytes() == content


def test_segment_retains_given_spacing_in_any_axis_order(command, tmp_path, phantom):
    affine = make_affine((0.9, 0.9, 0.9))
    scan = write_image(tmp_path / "in/a.nrrd", phantom.array, affine)
    arguments, case = ("segment", scan.parent, "-o", tmp_path / "out"), tmp_path / "out/a"
    command(*arguments, "--spacing", 1.8, 1.8, 3)
    volume_ml = read_result_json(case)["volume_ml"]
    assert "already done" in command(*arguments)
    write_image(scan, *reorder_axes(phantom.array, affine, [1, 2, 0], [1, 1, 1]))
    command(*arguments, "--format", "ply")
    assert read_result_json(case)["spacing_mm"] == [3, 1.8, 1.8]
    assert read_result_json(case)["volume_ml"] == pytest.approx(volume_ml, rel=0.01)
    command("surface", case, "-o", case.parent, "--reset", "spacing")
    assert read_result_json(case)["spacing_mm"] == [0.9, 0.9, 0.9]


def test_segment_retains_mask_of_given_weights(command, tmp_path, phantom):
    weights = shutil.copytree(ROOT / "models", tmp_path / "run") / "model.pt"
    arguments, case = ("segment", phantom.path, "-o", tmp_path / "out"), tmp_path / "out/chest"
    command(*arguments, "--weights", weights)
    command(*arguments, "--format", "stl")
    assert (read_result_json(case)["model"]["version"], (case / "surface.stl").exists()) == (
        "custom",
        True,
    )
    assert "--reset weights" in command(*arguments)
    command(*arguments, "--reset", "weights")
    assert read_result_json(case)["model"]["version"] != "custom"


def test_export_retains_wall_map_whose_figures_are_empty(command, tmp_path, phantom):
    affine, out = make_affine((0.9, 0.9, 1.5)), tmp_path / "out"
    scan = write_image(tmp_path / "scan.nrrd", phantom.array, affine)
    mask = write_image(tmp_path / "a.nrrd", phantom.label, affine)
    command("surface", mask, "--image", scan, "-o", out, "--wall-map")
    before = read_result_json(out / "a")
    assert before["wall_area_mm2"] is None
    command("surface", out, "-o", out, "--format", "stl")
    for key in (*WALL_KEYS, "messages"):
        assert read_result_json(out / "a")[key] == before[key]


def test_surface_retains_label(command, tmp_path):
    (_, small, affine), large = make_patient(0), make_patient(9)[1]
    path = write_image(tmp_path / "a.nrrd", 2 * large.astype("u1") - small, affine)
    command("surface", path, "-o", out := tmp_path / "out", "--label", 1)
    for source in (path, out):
        command("surface", source, "-o", out, "--format", "stl")
        assert read_volumes(out) == {"a": approximate_volume_ml(small)}


def test_reset_rejects_unknown_option(command, case):
    assert "choose from" in command("surface", case, "-o", case.parent, "--reset", "mask", code=2)


@pytest.mark.parametrize("name", ["mask.nrrd", "mask_drawn.nrrd"])
def test_mask_drawn_in_failed_case_is_measured(command, tmp_path, name):
    image, mask, affine = make_patient(1)
    scan, out = write_image(tmp_path / "a.nrrd", image % 99, affine), tmp_path / "out"
    with pytest.raises(CasesFailedError):
        run_segment(scan, out)
    write_image(out / "a" / name, mask, affine)
    with pytest.raises(CasesFailedError):
        run_segment(scan, out)
    assert read_row_diagnostics(out / "a")[Code.MASK_UNMEASURED] == {"file_names": [name]}
    command("surface", out, "-o", out, "--wall-map")
    assert run_segment(scan, out) == {"a": approximate_volume_ml(mask)}
    assert read_result_json(out / "a")["blood_mean"] == pytest.approx(
        (image % 99)[mask].mean(), rel=0.2
    )


@pytest.mark.parametrize("name", ["mask.nrrd", "mask_edited.nrrd"])
@pytest.mark.parametrize("run", ["segment", "export", "measure"])
def test_correction_saved_during_run_is_measured_next(command, case, monkeypatch, name, run):
    if run == "measure":
        edit_mask(case / "mask.nrrd", case / name)
    corrected, affine = make_patient(6)[1:]
    stage_update = output_directory.stage_update

    def save_and_stage(*arguments):
        write_image(case / name, corrected, affine)
        return stage_update(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(output_directory, "stage_update", save_and_stage)
        if run == "segment":
            run_segment(case.parents[1] / "in", case.parent, format=["stl"])
        else:
            command("surface", case, "-o", case.parent, "--format", "stl")
    assert read_row_diagnostics(case)[Code.MASK_EDITED] == {"file_names": [name]}
    command("surface", case.parent, "-o", case.parent)
    assert read_volumes(case.parent) == {"a": approximate_volume_ml(corrected)}
    assert not CaseDirectory(case).unmeasured


def test_mask_saved_again_during_analysis_is_not_seen(command, case, monkeypatch):
    edit_mask(case / "mask.nrrd")
    analyse = mask_update.analyse_segmentation

    def save_and_analyse(*arguments, **keywords):
        edit_mask(case / "mask.nrrd")
        return analyse(*arguments, **keywords)

    monkeypatch.setattr(mask_update, "analyse_segmentation", save_and_analyse)
    command("surface", case, "-o", case.parent)
    assert CaseDirectory(case).unmeasured == [case / "mask.nrrd"]


@pytest.mark.parametrize("name", ["mask_edited.nrrd", "parts.nrrd"])
def test_export_of_prediction_leaves_correction_unmeasured(command, case, name):
    edited = edit_mask(case / "mask.nrrd", case / name)
    command("surface", case / "mask.nrrd", "-o", case.parent, "--format", "stl")
    command("surface", case.parent, "-o", case.parent)
    assert read_volumes(case.parent) == {"a": approximate_volume_ml(edited)}


@pytest.mark.parametrize("chosen", ["older", "newer"])
def test_choice_between_two_corrections(command, case, chosen):
    masks = {"older": make_patient(2), "newer": make_patient(3)}
    for seconds, (age, (_, mask, affine)) in enumerate(masks.items()):
        os.utime(write_image(case / f"mask_{age}.nrrd", mask, affine), (seconds, seconds))
    command("surface", case / f"mask_{chosen}.nrrd", "-o", case.parent)
    assert read_volumes(case.parent) == {"a": approximate_volume_ml(masks[chosen][1])}
    command("surface", case.parent, "-o", case.parent)
    assert read_volumes(case.parent) == {"a": approximate_volume_ml(masks["newer"][1])}
    expected = {"file_name": "mask_older.nrrd"} if chosen == "newer" else None
    assert read_row_diagnostics(case).get(Code.MASK_SUPERSEDED) == expected


def test_restored_earlier_correction_is_measured_again(command, case):
    first = edit_mask(case / "mask.nrrd", case / "mask_first.nrrd")
    command("surface", case, "-o", case.parent)
    edit_mask(case / "mask.nrrd")
    command("surface", case, "-o", case.parent)
    shutil.copy(case / "mask_first.nrrd", case / "mask.nrrd")
    command("surface", case, "-o", case.parent)
    assert read_volumes(case.parent) == {"a": approximate_volume_ml(first)}


@pytest.mark.parametrize("name", ["segment", "surface"])
def test_failed_rerun_retains_files_and_marks_row(command, tmp_path, phantom, name):
    command("segment", phantom.path, "-o", out := tmp_path / "out", "--format", "stl")
    files, row = read_outputs(case := out / "chest"), read_row(case)
    assert row["status"] == "ok"
    arguments = name, phantom.path if name == "segment" else case, "-o", out
    exclusion = write_image(tmp_path / "x.nrrd", *make_patient(1)[1:])
    command(*arguments, "--wall-map", "--exclude", exclusion, code=1)
    assert read_outputs(case) == files
    assert (read_row(case)["status"], read_row(case)["volume_ml"]) == ("check", row["volume_ml"])
    assert "another grid" in read_row_diagnostics(case)[Code.UPDATE_FAILED]["reason"]
    command(*arguments)
    assert read_row(case) == row


def test_rerun_that_needs_missing_scan_retains_wall_map(command, tmp_path):
    run_segment(scan := write_scan(tmp_path / "a.nrrd", 1), out := tmp_path / "out", wall_map=True)
    files = read_outputs(out / "a")
    scan.unlink()
    assert "--reset wall-map" in command("surface", out, "-o", out, "--edge-length", 3, code=1)
    assert read_outputs(out / "a") == files


@pytest.mark.parametrize("name", ["surface.vtk", "view.js", "result.json", "surface.ply"])
def test_commit_is_reverted_if_a_file_cannot_be_replaced(case, monkeypatch, name):
    """Windows refuses to move a file that another program holds open."""
    run_segment(scans := case.parents[1] / "in", case.parent, format=["stl"])
    (case / "view.js").write_text("edited")
    files, replace = read_files(case), os.replace

    def replace_unless_open(source, target):
        if case / name in (source, target):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    with pytest.raises(AtriumsegError, match="Access is denied"):
        run_segment(scans, case.parent, format=["ply"], edge_length=3)
    assert read_files(case) == files


def test_concurrent_job_does_not_discard_options(case, monkeypatch):
    scans, stage_update = case.parents[1] / "in", output_directory.stage_update

    def run_other_job_and_stage(*arguments):
        monkeypatch.undo()
        run_segment(scans, case.parent, format=["ply"])
        return stage_update(*arguments)

    monkeypatch.setattr(output_directory, "stage_update", run_other_job_and_stage)
    with pytest.raises(CasesFailedError):
        run_segment(scans, case.parent, format=["stl"])
    run_segment(scans, case.parent, format=["stl"])
    assert {"surface.ply", "surface.stl"} <= set(read_files(case))


def test_case_named_like_a_backup_has_a_row(command, case, tmp_path):
    out = case.parent
    command("surface", write_image(tmp_path / "scan.kept1.nrrd", *make_patient(2)[1:]), "-o", out)
    edited = edit_mask(out / "scan.kept1/mask.nrrd")
    command("surface", out, "-o", out)
    assert read_volumes(out) == {
        "a": approximate_volume_ml(make_patient(1)[1]),
        "scan.kept1": approximate_volume_ml(edited),
    }
    write_scan(tmp_path / "in/a.nrrd", 3), write_scan(tmp_path / "in/a.kept1.nrrd", 4)
    assert run_segment(tmp_path / "in", out)["in_a.kept1"] == approximate_volume_ml(
        make_patient(4)[1]
    )
    assert np.array_equal(read_image(out / "a.kept1/mask.nrrd")[0], make_patient(1)[1])


def test_edited_parts_retain_model_provenance(command, tmp_path, phantom):
    command("segment", phantom.path, "-o", tmp_path)
    before = read_result_json(case := tmp_path / "chest")
    parts, header = nrrd.read(str(case / "parts.nrrd"))
    index = tuple(np.argwhere(parts > 1)[0])
    parts[index] = 1
    nrrd.write(str(case / "parts.nrrd"), parts, header)
    for options in ((), ("--format", "stl")):
        command("surface", tmp_path, "-o", tmp_path, *options)
        assert read_result_json(case)["users_parts"]
        for key in ("model", "confidence", "least_sure_lps_mm"):
            assert read_result_json(case)[key] == before[key] is not None
    assert "supplied by the user" in command("segment", phantom.path, "-o", tmp_path)
    parts[index] = 0
    nrrd.write(str(case / "parts.nrrd"), parts, header)
    command("surface", tmp_path, "-o", tmp_path)
    assert (read_result_json(case)["model"], read_result_json(case)["corrected_model"]) == (
        None,
        before["model"],
    )


def test_dicom_seg_states_how_its_mask_was_made(command, tmp_path):
    pytest.importorskip("highdicom")
    image, _, affine = make_patient(1)
    write_series(scans := tmp_path / "in", image, affine)
    (name,) = run_segment(scans, out := tmp_path / "out", format=["dicom-seg"])

    def read_algorithm():
        (description,) = pydicom.dcmread(out / name / "mask.dcm").SegmentSequence
        return description.SegmentAlgorithmType, description.get("SegmentAlgorithmName")

    command("surface", out, "-o", out)
    assert read_algorithm() == ("AUTOMATIC", "atriumseg")
    for _ in range(2):
        edit_mask(out / name / "mask.nrrd")
        command("surface", out, "-o", out)
        assert read_algorithm() == ("SEMIAUTOMATIC", "atriumseg")
    drawn = write_image(tmp_path / f"{name}.nrrd", make_patient(8)[1], affine)
    command(
        "surface", drawn, "--image", scans, "-o", out := tmp_path / "drawn", "--format", "dicom-seg"
    )
    assert read_algorithm() == ("MANUAL", None)


OPTION_CHOICES = (
    {"format": ["stl"]},
    {"format": ["ply"]},
    {"edge_length": 3.0},
    {"edge_length": 4.0},
    {"wall_map": True},
    {"wall_map": True, "exclude": "x.nrrd"},
    {"wall_map": True, "wall_projection": "mean"},
    {"wall_map": True, "wall_depth": [0, 2]},
)


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_reruns_equals_one_run_with_every_option(tmp_path, seed):
    rng, scan, out = (
        np.random.default_rng(seed),
        write_scan(tmp_path / "a.nrrd", 1),
        tmp_path / "out",
    )
    write_exclusion(tmp_path / "x.nrrd", *make_patient(1)[1:])
    wrong_grid = write_image(tmp_path / "wrong.nrrd", np.ones((3, 3, 3), bool), make_affine())
    expected_mask, is_edited = make_patient(1)[1], False
    combined = {"format": []}

    def run_surface(source, output, options):
        process_masks(source, output, Options(**options), image=scan)

    run_segment(scan, out)
    for step in range(10):
        options = dict(OPTION_CHOICES[rng.integers(len(OPTION_CHOICES))])
        if "exclude" in options:
            options["exclude"] = tmp_path / options["exclude"]
        if rng.random() < 0.2:
            name = rng.choice(["mask.nrrd", f"mask_{step}.nrrd"])
            expected_mask, is_edited = edit_mask(out / "a/mask.nrrd", out / "a" / name), True
        run = run_surface if is_edited or rng.random() < 0.5 else None
        if rng.random() < 0.3:
            files, failing = read_outputs(out / "a"), {"wall_map": True, "exclude": wrong_grid}
            with pytest.raises(CasesFailedError):
                run(out, out, failing) if run else run_segment(scan, out, **failing)
            assert read_outputs(out / "a") == files
        run(out, out, options) if run else run_segment(scan, out, **options)
        combined |= options | {
            "format": combined["format"] + options.get("format", []),
        }
    mask = write_image(tmp_path / "masks/a.nrrd", expected_mask, make_patient(1)[2])
    run_surface(mask, tmp_path / "reference", combined)
    actual, expected = read_result_json(out / "a"), read_result_json(tmp_path / "reference/a")
    for key in ("volume_ml", "edge_length_mm", *WALL_KEYS):
        assert actual.get(key) == expected.get(key)
    assert {*actual["files"], "mask.nrrd"} == set(expected["files"])
    assert actual["files"]["surface.vtk"] == expected["files"]["surface.vtk"]
    assert Code.UPDATE_FAILED not in read_row_diagnostics(out / "a")


def test_correction_is_reported_after_its_mask_was_cached(case, monkeypatch):
    monkeypatch.setattr(hash_cache, "MIN_AGE_NS", -(10**9))
    write_summary(case.parent)
    assert "a/mask.nrrd" in (case.parent / hash_cache.NAME).read_text().replace("\\\\", "/")
    edit_mask(case / "mask.nrrd")
    write_summary(case.parent)
    assert Code.MASK_EDITED in read_row_diagnostics(case)
