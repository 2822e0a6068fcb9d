"""Training on small phantoms: budgets, logs, resuming, fine-tuning and bad data."""

import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from atriumseg.network import PARTS
from atriumseg.support import workflow
from atriumseg.support.errors import format_error
from atriumseg.support.paths import get_installed_weights
from atriumseg.training.schedule import compute_rate_factor
from helpers import ROOT, read_image, read_result_json, read_table, write_image
from training_runs import SMALL, run_training

OUTPUTS = ["level1", "level2", "level3", "level4", "level5", "integrated", "final"]
RANDOM = {"segmenter::dropout": 15, "strong": True}


def load_weights(directory):
    return torch.load(directory / "model.pt", weights_only=True)


def test_schedule_warms_up_then_decays_to_zero():
    rates = [compute_rate_factor(progress) for progress in (0, 0.03, 0.515, 1, 1.2)]
    assert rates == pytest.approx([0.05, 1, 0.5, 0, 0])


def test_run_reduces_loss_and_writes_history_and_overlay(command, tmp_path, labelled):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/history.csv").write_text("my own")
    rows = run_training(labelled, tmp_path / "run", steps=60)
    assert [path.read_text() for path in tmp_path.glob("run/*.kept*")] == ["my own"]
    first, last = (
        {key: float(value or "nan") for key, value in rows[step].items()} for step in ("1", "60")
    )
    assert last["loss"] < 0.7 * first["loss"]
    assert sum(last[name] for name in OUTPUTS) == pytest.approx(last["loss"])
    assert sum(last[name] for name in PARTS) == pytest.approx(last["loss"])
    assert last["val_dice"] > 0.5
    assert (tmp_path / "run/curves.png").read_bytes().startswith(b"\x89PNG")
    command(
        "segment", labelled / "p11", "-o", tmp_path / "out", "--weights", tmp_path / "run/model.pt"
    )
    assert read_result_json(tmp_path / "out/p11")["model"]["version"] == "custom"


def test_the_paper_preset_trains_on_whole_single_slices(tmp_path, labelled):
    narrow = {
        "precision": "float32",
        "segmenter::channels": 4,
        "segmenter::widths": [4] * 5,
        "locator::widths": None,
    }
    parser = workflow.load_config(
        "train",
        {"dataset_dir": labelled, "output_dir": tmp_path, "steps": 1, **narrow},
        "paper",
    )
    ((images, labels),) = next(iter(parser.get_parsed_content("train::dataloader"))).values()
    assert images.shape == labels.shape == (4, 1, 256, 256)
    parser.get_parsed_content("train::trainer").run()
    assert float(read_table(tmp_path / "history.csv")["1"]["learning_rate"]) == 1e-6
    model = workflow.load_config("inference", {"weights": tmp_path})
    assert model.get_parsed_content("network").locator is None
    assert model.get_parsed_content("weights_crop_centre") == "image"


def test_run_stops_after_minutes(tmp_path, labelled):
    minutes = [
        float(row["minutes"]) for row in run_training(labelled, tmp_path, minutes=0.01).values()
    ]
    assert minutes[-1] >= 0.01 > max(minutes[:-1], default=0)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_killed_run_resumes_to_identical_weights(tmp_path, labelled):
    settings = SMALL | {
        "steps": 12,
        **RANDOM,
        "checkpoint_seconds": 0,
        "dataset_dir": labelled,
        "output_dir": tmp_path / "killed",
    }
    command = [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        "training",
        "--config_file",
        ROOT / "configs/train.json",
    ]
    with subprocess.Popen([*command, *(f"--{k}={v}" for k, v in settings.items())]) as process:
        while process.poll() is None and not (tmp_path / "killed/checkpoint.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert (
        0 < torch.load(tmp_path / "killed/checkpoint.pt", weights_only=True)["budget"]["step"] < 12
    )
    for directory in ("killed", "whole"):
        run_training(labelled, tmp_path / directory, steps=12, **RANDOM)
    torch.testing.assert_close(load_weights(tmp_path / "killed"), load_weights(tmp_path / "whole"))


def test_a_finished_run_is_never_overwritten_by_another(command, tmp_path, labelled):
    arguments = "train", labelled, "-o", tmp_path
    assert "no checkpoint" in command(*arguments, "--resume", code=2)
    assert "before fine-tuning" not in command(*arguments, "--steps", 1)
    content = (tmp_path / "model.pt").read_bytes()
    assert "already finished" in command(*arguments, "--steps", 1)
    assert "already finished" in command(*arguments, "--resume")
    assert "differs in steps (saved 1, requested 2);" in command(*arguments, "--steps", 2, code=2)
    assert "differs in seed (saved 0, requested 1)" in command(
        *arguments, "--seed", 1, "--resume", code=2
    )
    assert (tmp_path / "model.pt").read_bytes() == content
    assert "Resuming after step 1" in command(*arguments, "--steps", 2, "--resume")
    assert list(read_table(tmp_path / "history.csv")) == ["1", "2"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, labelled):
    run_training(labelled, directory := tmp_path_factory.mktemp("finished"), steps=1)
    return directory


@pytest.mark.parametrize(
    ("setting", "value", "key"),
    [
        ("muon", False, "muon"),
        ("strong", True, "strong"),
        ("spoil", True, "spoil"),
        ("spoil_share", 0.5, "spoil_share"),
        ("precision", "bfloat16", "precision"),
        ("l2", 0.1, "objective"),
        ("output_weights::final", 2, "objective"),
        ("field_mm", 200, "preprocessing"),
    ],
)
def test_changed_setting_is_rejected_without_resume(labelled, finished, setting, value, key):
    with pytest.raises(RuntimeError) as raised:
        run_training(labelled, finished, steps=1, **{setting: value})
    assert re.search(rf"differs in {key}( \([^)]*\))?;", format_error(raised.value))


def test_fine_tuning_starts_from_the_installed_weights_and_leaves_them(command, tmp_path, labelled):
    shipped = get_installed_weights().read_bytes()
    assert "before fine-tuning" in command(
        "train", labelled, "-o", tmp_path, "--finetune", "--steps", 2
    )
    assert float(read_table(tmp_path / "history.csv")["2"]["val_dice"]) > 0.8
    assert "never writes over" in command(
        "train", labelled, "-o", get_installed_weights().parent, code=2
    )
    assert get_installed_weights().read_bytes() == shipped


def test_every_invalid_case_is_reported_before_training(command, tmp_path, labelled):
    data = shutil.copytree(labelled, tmp_path / "data")
    label, affine = read_image(data / "p11/laendo.nrrd")
    write_image(data / "p11/laendo.nrrd", label[1:], affine)
    (data / "p12/lgemri.nrrd").write_text("damaged")
    output = command("train", data, "-o", tmp_path / "run", code=1)
    assert re.search("p11: .*laendo.nrrd: is on another grid", output)
    assert re.search("p12: .*lgemri.nrrd: can't be read", output)
    assert not (tmp_path / "run").exists()


def test_identical_masks_are_never_split(tmp_path, labelled):
    data = shutil.copytree(labelled, tmp_path / "data")
    shutil.copytree(data / "p11", data / "twin")
    validated = set()
    for seed in range(8):
        split = workflow.load_config(
            "train", {"dataset_dir": data, "seed": seed}
        ).get_parsed_content("split")
        assert len(split["train"]) + len(split["validate"]) == 4
        validated.add(tuple(case["case"] for case in split["validate"]))
    assert validated == {("p11", "twin"), ("p12",), ("p13",)}


def test_training_corrects_decathlon_axes(tmp_path, phantom):
    def subject(directory, turn, affine):
        for key, array in (("image", phantom.array), ("label", phantom.label)):
            write_image(directory / f"{key}sTr/la_1.nii.gz", turn(array), affine)
        dataset = workflow.load_config("train", {"dataset_dir": directory}).get_parsed_content(
            "train::dataset"
        )
        return dataset[0]["subject"].fine.array

    right = subject(tmp_path / "right", lambda a: a, phantom.affine)
    wrong = subject(
        tmp_path / "wrong", lambda a: a[::-1, ::-1].transpose(1, 2, 0), np.diag([-1.8, -3, 1.8, 1])
    )
    torch.testing.assert_close(wrong, right, atol=0.01, rtol=0.01)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, labelled):
    with pytest.raises(RuntimeError) as raised:
        run_training(labelled, tmp_path, steps=9, learning_rate=1e37)
    assert "not finite" in str(raised.value.__cause__)
    assert not (tmp_path / "model.pt").exists()


def test_no_patient_is_in_both_training_and_validation(tmp_path, labelled):
    (groups := tmp_path / "patients.csv").write_text("scan,patient\np11,A\np12,B\np13,a\n")

    def validated(**settings):
        parser = workflow.load_config("train", {"dataset_dir": labelled, **settings})
        split = parser.get_parsed_content("split")
        assert len(split["train"]) + len(split["validate"]) == 3
        return tuple(case["case"] for case in split["validate"])

    assert {validated(seed=n, groups=groups) for n in range(6)} == {("p11", "p13"), ("p12",)}
    assert len({validated(seed=n, val_seed=1) for n in range(6)}) == 1
