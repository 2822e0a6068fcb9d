"""The bundle as MONAI and the Model Zoo use it."""

import json
import logging
import os
import runpy
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import bundle
from onnx.reference import ReferenceEvaluator
from packaging.requirements import Requirement

from atriumseg.app.api import get_model
from atriumseg.support import workflow
from helpers import ROOT, read_image, unzip_release

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
FILES = {
    "config_file": str(ROOT / "configs/inference.json"),
    "meta_file": str(ROOT / "configs/metadata.json"),
}
SIZES = ((1, 1, 64, 96, 7), (1, 1, 128, 32, 3))


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    return unzip_release(tmp_path_factory.mktemp("zoo"))


@pytest.fixture(scope="module")
def shipped():
    return get_model("cpu").network


def run_bundle(config, *options, python=(sys.executable,), **settings):
    word = {"train": "training"}.get(config.stem, config.stem)
    command = [*python, "-m", "monai.bundle", "run", word, "--config_file", config, *options]
    return subprocess.run(command, capture_output=True, text=True, **settings)


@pytest.mark.parametrize(("name", "kind"), [("inference", "infer"), ("train", "train")])
def test_check_properties(name, kind):
    config = bundle.ConfigWorkflow(
        str(ROOT / f"configs/{name}.json"), workflow_type=kind, logging_file=False
    )
    config.initialize()
    assert config.check_properties() == []


def test_inference_and_training_configs_agree():
    inference, train = (
        json.loads((ROOT / f"configs/{n}.json").read_text()) for n in ("inference", "train")
    )
    for key in ("field_mm", "crop_centre", "weights_crop_centre"):
        assert inference[key] == train[key]
    locators = (
        workflow.load_config(c, {}).get_parsed_content("locator") for c in ("inference", "train")
    )
    assert next(locators).settings == next(locators).settings
    validate = train["validate"]
    assert (
        inference["preprocessing"]["transforms"][1:] == validate["preprocessing"]["transforms"][1:]
    )
    assert (
        inference["postprocessing"]["transforms"][:-1] == validate["postprocessing"]["transforms"]
    )


def test_metadata_lists_every_dependency():
    metadata = json.loads((ROOT / "configs/metadata.json").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = metadata["required_packages_version"] | {
        "monai": metadata["monai_version"],
        "torch": metadata["pytorch_version"],
        "numpy": metadata["numpy_version"],
    }
    needs = [Requirement(text) for text in project["dependencies"]]
    assert {need.name for need in needs} == set(versions)
    assert [need.name for need in needs if versions[need.name] not in need.specifier] == []
    assert metadata["version"] in metadata["changelog"]


def test_verify_net_in_out():
    bundle.verify_net_in_out("network_def", device="cpu", n=2, any=3, **FILES)
    wrong = {"_meta_::network_data_format::outputs::pred::num_channels": 2}
    with pytest.raises(ValueError, match="channel"):
        bundle.verify_net_in_out("network_def", device="cpu", n=2, any=3, **FILES, **wrong)


@pytest.mark.parametrize("kind", ["inference", "train"])
def test_load_gives_the_shipped_weights(unzipped, kind):
    network = bundle.load(
        unzipped.name, bundle_dir=unzipped.parent, workflow_type=kind, device="cpu"
    )
    expected = torch.load(ROOT / "models/model.pt", weights_only=True)
    torch.testing.assert_close(dict(network.state_dict()), expected, atol=0, rtol=0)


@torch.no_grad()
def test_torchscript_export_matches_at_two_sizes(tmp_path, shipped):
    bundle.ckpt_export(
        "network_def", str(tmp_path / "model.ts"), str(ROOT / "models/model.pt"), **FILES
    )
    exported = torch.jit.load(tmp_path / "model.ts")
    for image in map(torch.randn, SIZES):
        torch.testing.assert_close(exported(image), shipped(image), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_onnx_export_matches_at_two_sizes(tmp_path, shipped):
    path = str(tmp_path / "model.onnx")
    bundle.onnx_export(
        "network_def",
        path,
        str(ROOT / "models/model.pt"),
        args_file=str(ROOT / "configs/onnx_args.json"),
        **FILES,
    )
    evaluator = ReferenceEvaluator(path)
    for image in map(torch.randn, SIZES):
        (logits,) = evaluator.run(None, {"image": image.numpy()})
        np.testing.assert_allclose(logits, shipped(image), atol=1e-3, rtol=1e-3)


def test_unzipped_bundle_runs_with_only_its_dependencies(tmp_path, unzipped, phantom, clean):
    for name in ("LICENSE", "docs/README.md", "docs/data_license.txt"):
        assert (unzipped / name).stat().st_size > 100
    assert (unzipped / "models/model.pt").stat().st_size < 25e6
    others = tmp_path / "site"
    others.mkdir()
    for package in os.scandir(sysconfig.get_path("purelib")):
        if "atriumseg" not in package.name:
            (others / package.name).symlink_to(package.path)
    bare = {"python": (sys.executable, "-S"), "env": os.environ | {"PYTHONPATH": str(others)}}
    options = "--dataset_dir", phantom.path.parent, "--output_dir", "out"
    run = run_bundle(unzipped / "configs/inference.json", *options, cwd=tmp_path, **bare)
    assert run.returncode == 0, run.stderr
    assert phantom.path.parent.name not in run.stdout + run.stderr
    assert np.array_equal(read_image(tmp_path / "out/chest/mask.nrrd")[0], clean.mask)


@pytest.mark.parametrize(
    ("config", "options", "line"),
    [
        (
            "inference",
            ["--dataset_dir", ".", "--ouput_dir", "o"],
            "unknown option --ouput_dir; try --output_dir",
        ),
        (
            "inference",
            ["--dataset_dir", "2018_01", "--output_dir", "o"],
            "--dataset_dir was read as 201801, not as a path; write it as ./name",
        ),
        ("train", ["--output_dir", "o"], "--dataset_dir is required"),
    ],
)
def test_monai_command_validates_options(tmp_path, monkeypatch, capfd, config, options, line):
    monkeypatch.delenv("ATRIUMSEG_DEBUG", raising=False)
    monkeypatch.chdir(tmp_path)
    word, file = {"train": "training"}.get(config, config), str(ROOT / f"configs/{config}.json")
    if "--ouput_dir" in options:  # once in a process of its own, to see the hook take effect
        run = run_bundle(Path(file), *options)
        code, said = run.returncode, run.stderr
    else:
        monkeypatch.setattr(sys, "argv", ["", "run", word, "--config_file", file, *options])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        monkeypatch.setattr(logging.getLogger(), "handlers", [])
        with pytest.raises(Exception) as raised:
            runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        with pytest.raises(SystemExit) as ended:
            sys.excepthook(raised.type, raised.value, None)
        code, said = ended.value.code, capfd.readouterr().err
    assert (code, said.splitlines()[-1]) == (2, f"error: {line}")
    assert "Traceback" not in said
    assert list(tmp_path.iterdir()) == []
