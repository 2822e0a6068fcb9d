"""What an earlier release stored still opens. Never regenerate the files under `stored`."""

import json
import shutil

import numpy as np
import pytest
import torch

from atriumseg.app.api import get_model
from atriumseg.datasets.cases import build_dataset_items, find_labelled_cases
from atriumseg.support.diagnostics import Code
from atriumseg.training.checkpoints import hash_cases
from helpers import ROOT, make_ball, read_image, read_result_json, read_table, voxelise, write_image
from output_runs import read_row_diagnostics, run_segment
from training_runs import run_training

STORED = ROOT / "tests/stored/format1"
TINY = {
    "segmenter::widths": [4, 4],
    "segmenter::channels": 4,
    "locator::widths": [4],
    "locator::channels": 4,
    "val_fraction": 0,
}


def hash_labelled_cases(directory):
    """The stored hashes can't be used, since each NRRD header has the date of its writing."""
    return hash_cases(build_dataset_items(find_labelled_cases(directory)))


@torch.no_grad()
def test_stored_weights_give_same_logits():
    network = get_model("cpu", STORED / "model.pt").network
    image = torch.linspace(0, 40, 16 * 16 * 3).sin().reshape(1, 1, 16, 16, 3)
    assert network(image)[0, 0, 5, 7].tolist() == pytest.approx(
        [-0.15189, -0.14958, -0.1473], abs=1e-4
    )


def test_stored_checkpoint_resumes(tmp_path, labelled):
    saved = torch.load(STORED / "checkpoint.pt", weights_only=True)
    saved["settings"]["scans"] = hash_labelled_cases(labelled)
    torch.save(saved, tmp_path / "checkpoint.pt")
    rows = run_training(labelled, tmp_path, "ablation_basic", steps=3, resume=True, **TINY)
    assert list(rows) == ["1", "2", "3"]
    assert float(rows["1"]["loss"]) == pytest.approx(saved["history"]["rows"][0]["loss"])


def test_checkpoint_of_release_0_5_resumes_with_its_optimiser_state(tmp_path, labelled):
    """It is of the default preset with `TINY` networks, after three steps with Muon."""
    saved = torch.load(STORED / "checkpoint_0.5.0.pt", weights_only=True)
    saved["settings"]["scans"] = hash_labelled_cases(labelled)
    torch.save(saved, path := tmp_path / "checkpoint.pt")
    rows = run_training(labelled, tmp_path, steps=4, resume=True, **TINY)
    resumed = torch.load(path, weights_only=True)
    assert list(rows) == ["1", "3", "4"]
    assert float(rows["3"]["loss"]) == pytest.approx(saved["history"]["rows"][-1]["loss"])
    step_counts = {int(s["step"]) for s in resumed["optimizer"]["state"].values() if "step" in s}
    assert max(step_counts) == 4
    weights = {name: old for name, old in saved["network"].items() if name.endswith("weight")}
    changes = [(resumed["network"][name] - old).abs().max() for name, old in weights.items()]
    assert 0 < max(changes) < 0.05


def test_fine_tuning_resumes_after_installed_weights_change(tmp_path, labelled):
    run_training(labelled, tmp_path, steps=1, weights=STORED / "model.pt")
    assert list(run_training(labelled, tmp_path, steps=2, finetune=True, resume=True)) == ["1", "2"]


def test_stored_cross_validation_keeps_its_folds(command, tmp_path, labelled):
    plan = json.loads((STORED / "crossval.json").read_text())
    plan["scans"] = hash_labelled_cases(labelled)
    (tmp_path / "crossval.json").write_text(json.dumps(plan))
    (tmp_path / "fold0").mkdir()
    shutil.copy(STORED / "checkpoint.pt", tmp_path / "fold0")
    output = command("crossval", labelled, "-o", tmp_path, "--folds", 3, "--steps", 2, code=2)
    assert "the started folds differ in steps (saved" in output


def test_stored_result_keeps_its_row_and_true_spacing(command, tmp_path):
    (case := tmp_path / "out/old").mkdir(parents=True)
    shutil.copy(STORED / "result.json", case)
    mask, affine = voxelise(make_ball(9), np.eye(4), 10)
    command("surface", write_image(tmp_path / "new.nrrd", mask, affine), "-o", case.parent)
    assert (
        float(read_table(case.parent / "results.csv")["old"]["volume_ml"])
        == read_result_json(STORED)["volume_ml"]
    )
    command("surface", write_image(case / "mask.nrrd", mask, affine), "-o", case.parent)
    assert read_result_json(case)["volume_ml"] == pytest.approx(mask.sum() * 2 * 2 * 3 / 1000)


@pytest.fixture
def study(tmp_path):
    """Four balls and their output directory: one mask is edited, and one also measured since."""
    shutil.unpack_archive(STORED / "study.zip", tmp_path)
    input_paths = json.loads((path := tmp_path / "out/inputs.json").read_text())
    moved = {
        case: str(tmp_path / input_path.removeprefix("/study/"))
        for case, input_path in input_paths.items()
    }
    path.write_text(json.dumps(moved))
    rows = read_table(tmp_path / "out/results.csv")
    return {case: float(row["volume_ml"]) for case, row in rows.items()}


def test_stored_output_directory_keeps_case_names(tmp_path, study):
    masks = {path: read_image(path)[0] for path in tmp_path.glob("out/*/mask.nrrd")}
    assert run_segment(tmp_path / "scans/visit2", tmp_path / "out") == study
    assert run_segment(tmp_path / "scans", tmp_path / "out") == study
    assert all(np.array_equal(read_image(path)[0], mask) for path, mask in masks.items())
    assert Code.MASK_EDITED in read_row_diagnostics(tmp_path / "out/edited")


def test_stored_cases_follow_scans_moved_before_upgrade(tmp_path, study):
    moved = (tmp_path / "scans").rename(tmp_path / "archive")
    assert run_segment(moved, tmp_path / "out") == study
    alone = (moved / "corrected.nrrd").rename(tmp_path / "renamed.nrrd")
    assert run_segment(alone, tmp_path / "out") == study


def test_stored_cases_are_not_taken_over_by_other_scans(tmp_path, study):
    image, affine = read_image(tmp_path / "scans/visit1/lge.nrrd")
    for name in ("edited", "corrected"):
        (tmp_path / f"scans/{name}.nrrd").unlink()
        write_image(tmp_path / f"B/{name}.nrrd", image, affine)
    added = dict.fromkeys(("B_corrected", "B_edited"), study["visit1_lge"])
    assert run_segment(tmp_path / "B", tmp_path / "out") == study | added


def test_reviewed_case_keeps_verdict_parts_and_flat_map(command, tmp_path):
    shutil.unpack_archive(STORED / "reviewed.zip", out := tmp_path / "out")
    stored = read_result_json(out / "a")
    command(
        "surface",
        write_image(tmp_path / "b.nrrd", *voxelise(make_ball(9), np.eye(4), 10)),
        "-o",
        out,
    )
    row = read_table(out / "results.csv")["a"]
    assert (row["verdict"], row["note"]) == ("accept", "fine")
    assert float(row["laa_volume_ml"]) == pytest.approx(stored["laa_volume_ml"])
    assert (out / "segments.csv").read_text().count("\na,") == 8
    assert (out / "flat_map_mean.png").exists()
    command("surface", out / "a/parts.nrrd", "-o", again := tmp_path / "again")
    assert read_result_json(again / "a")["laa_volume_ml"] == pytest.approx(stored["laa_volume_ml"])
