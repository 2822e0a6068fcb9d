"""Weights that don't fit are refused, and nothing that comes with them is ever run."""

import shutil

import pytest
import torch

from atriumseg.network import AtriumNet, TwoPass
from atriumseg.support import workflow
from atriumseg.weights.storage import load_network, save_weights
from helpers import ROOT, read_result_json

SHIPPED = ROOT / "models/model.pt"


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("fault", ["text", "nested", "partial", "extra", "narrow", "nan", "code"])
def test_invalid_weights_are_rejected(command, tmp_path, phantom, fault):
    state = torch.load(SHIPPED, weights_only=True)
    first = next(iter(state))
    content = {
        "text": "no weights",
        "nested": {"model": state},
        "partial": {name: tensor for name, tensor in state.items() if name != first},
        "extra": state | {"more": torch.zeros(())},
        "narrow": state | {first: state[first][:1]},
        "nan": state | {first: state[first] * float("nan")},
        "code": {first: Payload(tmp_path / "ran")},
    }[fault]
    torch.save(content, weights := tmp_path / "w.pt")
    output = command("segment", phantom.path, "-o", tmp_path / "out", "--weights", weights, code=2)
    assert output.startswith(f"error: {weights}: ")
    assert output.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["w.pt"]


@pytest.mark.parametrize(
    "overlay",
    [
        "{segmenter: {slices: \"$open('ran', 'w')\"}, locator: null, crop_centre: body}",
        "{segmenter: {_target_: io.open, file: ran, mode: w}, locator: null, crop_centre: body}",
        "{segmenter: {}, locator: null, crop_centre: \"$open('ran', 'w')\"}",
        "{segmenter: {}, locator: null, crop_centre: body, run: \"$open('ran', 'w')\"}",
        "segmenter: !!python/object/apply:builtins.open [ran, w]",
        "{segmenter: {widths: [99999, 99999]}, locator: null, crop_centre: body}",
    ],
)
def test_an_overlay_is_never_evaluated(command, tmp_path, monkeypatch, phantom, overlay):
    monkeypatch.chdir(tmp_path)
    save_weights(tmp_path / "model.pt", TwoPass(AtriumNet()), "body")
    (tmp_path / "model.yaml").write_text(overlay)
    command("segment", phantom.path, "-o", "out", "--weights", "model.pt", code=2)
    assert not (tmp_path / "ran").exists()


def test_a_mistyped_overlay_names_its_line(command, tmp_path, phantom):
    shutil.copy(SHIPPED, tmp_path)
    (tmp_path / "model.yaml").write_text("segmenter:\n\tslices: 5\n")
    assert "line 2" in command(
        "segment", phantom.path, "-o", tmp_path, "--weights", tmp_path, code=2
    )


@pytest.mark.parametrize("name", ["$x", "@y", "[1]", "%z", "2018_01"])
def test_a_path_is_never_evaluated(command, tmp_path, monkeypatch, phantom, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    shutil.copy(phantom.path, f"{name}/{name}.nrrd")
    shutil.copy(SHIPPED, name)
    command("segment", name, "-o", f"{name}_out", "--weights", f"{name}/model.pt")
    assert read_result_json(tmp_path / f"{name}_out" / name)["model"]["version"] == "custom"


@pytest.mark.parametrize(
    "segmenter",
    [
        AtriumNet(5, (32, 48, 64, 96, 128), 16),
        AtriumNet(5, (48, 64, 96, 128, 192), 32, subpixel=True),
        AtriumNet(5, (48, 64, 96, 128, 192), 32, subpixel=True, context_channels=16),
    ],
    ids=["0.2.0", "0.4.0", "0.5.0"],
)
def test_earlier_weights_load_without_overlay(tmp_path, segmenter):
    """MONAI Label keeps its backups without an overlay."""
    locator = workflow.load_config("train", {}).get_parsed_content("locator")
    state = TwoPass(segmenter, locator).state_dict()
    torch.save(state, path := tmp_path / "model_before.pt")
    for config in ("train", "inference"):
        network_def = workflow.load_config(config, {}).get_parsed_content("network_def")
        torch.testing.assert_close(load_network(path, network_def).state_dict(), state)


def test_installed_overlay_matches_saved_overlay(tmp_path):
    for name in ("model.pt", "model.yaml"):
        shutil.copy(SHIPPED.with_name(name), tmp_path)
    network = load_network(tmp_path / "model.pt", TwoPass(AtriumNet(widths=[4])))
    torch.testing.assert_close(dict(network.state_dict()), torch.load(SHIPPED, weights_only=True))


def test_fine_tuning_keeps_requested_network(command, tmp_path, labelled):
    options = "--finetune", "--preset", "ablation_basic", "--steps", 1
    assert "don't fit" in command("train", labelled, "-o", tmp_path / "run", *options, code=2)
