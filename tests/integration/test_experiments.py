"""Cross-validation and the ablation, on small balls and for a step or two."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch

from atriumseg.datasets.cases import build_dataset_items, find_labelled_cases
from atriumseg.support import workflow
from atriumseg.training.checkpoints import hash_cases
from helpers import make_affine, make_ball, read_table, voxelise, write_image

CODE = "$open('ran', 'w')"
TINY = {
    "precision": "float32",
    "batch_size": 2,
    "segmenter::widths": [4, 4],
    "locator::widths": [4],
    "locator::channels": 4,
    "locator::dual_path": False,
}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Balls in very small scans, since an untrained network's mask fills all that it is given."""
    directory, noise = tmp_path_factory.mktemp("balls"), np.random.default_rng(0).normal
    for radius in (11, 12, 13):
        label, affine = voxelise(make_ball(radius), make_affine((3, 3, 3)), 15)
        write_image(directory / f"p{radius}/lgemri.nrrd", noise(100.0 * label + 20), affine)
        write_image(directory / f"p{radius}/laendo.nrrd", label, affine)
    return directory


@pytest.fixture(autouse=True)
def tiny_networks(monkeypatch):
    """The commands have no options for the networks' size."""
    run = workflow.run_workflow

    def run_tiny(config, settings, preset=None, cases=None):
        tiny = TINY | ({"segmenter::channels": 2} if preset == "default" else {})
        run(config, settings | (tiny if config == "train" else {}), preset, cases)

    monkeypatch.setattr(workflow, "run_workflow", run_tiny)


def load_checkpoint(directory):
    return torch.load(directory / "checkpoint.pt", weights_only=True)


def test_each_scan_is_scored_once_out_of_fold(command, tmp_path, monkeypatch, labelled):
    monkeypatch.chdir(tmp_path)
    data, out = shutil.copytree(labelled, tmp_path / "data"), tmp_path / "out"
    (data / "p13").rename(data / CODE)
    (tmp_path / "groups.csv").write_text(f'p11,Ann\np12,Ann\n"{CODE}",Bo\n')
    arguments = "crossval", data, "-o", out, "--groups", "groups.csv", "--folds", 2, "--steps"
    command(*arguments, 0, code=2)
    assert "1 of 2 folds" in command(*arguments, 1, "--fold", 1)
    assert list(read_table(out / "metrics.csv")) == [CODE]
    assert "differ in steps (saved 1, requested 2)" in command(*arguments, 2, "--fold", 0, code=2)
    output = command(*arguments, 1)
    assert "Fold 1 is already done" in output
    rows = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))
    assert [(row["case"], row["fold"]) for row in rows] == [(CODE, "1"), ("p11", "0"), ("p12", "0")]
    cases = build_dataset_items(find_labelled_cases(data))
    first, second = (load_checkpoint(out / f"fold{fold}")["settings"] for fold in (0, 1))
    assert first["scans"] == hash_cases(cases[:1])
    assert second["scans"] in (hash_cases([case]) for case in cases[1:])  # the other validates
    assert first["starting weights"] is second["starting weights"] is None
    assert json.loads((out / "crossval.json").read_text())["fold_of_case"]["p12"] == 0
    assert "Dice in fold 1" in (out / "report.html").read_text("utf-8")
    assert "Ann" not in output + (out / "crossval.json").read_text()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "there are 3; lower --folds"), (["--fold", 5], "from 0 to 4"), (["--seed", -1], "seed")],
)
def test_wrong_usage_writes_nothing(command, tmp_path, labelled, options, cause):
    assert cause in command("crossval", labelled, "-o", tmp_path / "out", *options, code=2)
    assert not (tmp_path / "out").exists()


def test_the_baselines_are_trained_and_compared_without_the_test_scans(command, tmp_path, labelled):
    test = shutil.copytree(labelled / "p11", tmp_path / "test/twin")
    options = "-o", tmp_path / "out", "--steps", 1, "--presets", "unet_2d", "unet_3d"
    assert "a test scan's mask: p11" in command("ablation", labelled, test, *options)
    rows = read_table(tmp_path / "out/comparison.csv")
    assert list(rows) == ["unet_2d", "unet_3d", "unet_2d_seed1"]
    assert all(row["steps"] == "1" and float(row["minutes"]) > 0 for row in rows.values())
    saved = [load_checkpoint(tmp_path / "out" / name) for name in rows]
    assert [
        max(t.ndim for t in checkpoint_content["network"].values()) for checkpoint_content in saved
    ] == [4, 5, 4]
    assert [checkpoint_content["settings"]["seed"] for checkpoint_content in saved] == [0, 0, 1]
    others = [hash_cases([case.to_item()]) for case in find_labelled_cases(labelled)[1:]]
    assert all(checkpoint_content["settings"]["scans"] in others for checkpoint_content in saved)


def test_an_ablation_on_its_own_training_scans_is_refused(command, tmp_path, labelled):
    assert "must each hold" in command("ablation", labelled, labelled, "-o", tmp_path, code=2)
