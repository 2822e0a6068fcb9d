"""What the configs declare is what runs, with MONAI's own transforms and handlers added."""

import re

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.engines import IterationEvents

from atriumseg.app.api import get_model
from atriumseg.geometry.image import Image
from atriumseg.inference.pipeline import predict_mask
from atriumseg.support import workflow
from helpers import ROOT, compute_dice, read_image, read_table, write_image
from training_runs import SMALL

STEPS = "preprocessing::transforms"
SMOOTH = {"_target_": "monai.transforms.GaussianSmoothd", "keys": "image", "sigma": 1.2}
INVERT = {"_target_": "monai.transforms.ScaleIntensityd", "keys": "image", "minv": 1, "maxv": 0}


def load_changed_config(change):
    parser = workflow.load_config("inference", {})
    change(parser[STEPS])
    return parser


def predict_with_config(parser, path):
    preprocessing, *rest = map(
        parser.get_parsed_content, ("preprocessing", "inferer", "postprocessing")
    )
    output = predict_mask(preprocessing({"image": path}), get_model().network, *rest)
    return output["pred"].numpy()[0] > 0


def test_image_is_meta_tensor_after_every_step(phantom):
    data = {"image": phantom.path}
    for step in (
        workflow.load_config("inference", {}).get_parsed_content("preprocessing").transforms
    ):
        data = step(data)
        assert type(data["image"]) is MetaTensor
        assert not any(isinstance(value, Image) for value in data["image"].meta.values())
    assert data["image"].shape == (1, 256, 256, 86)
    assert torch.std_mean(data["image"].as_tensor()) == pytest.approx((1, 0), abs=1e-3)


@pytest.mark.parametrize("index", range(1, 6))
def test_stock_transform_takes_effect_after_any_step(phantom, clean, index):
    parser = load_changed_config(lambda steps: steps.insert(index, SMOOTH))
    assert 0.85 < compute_dice(predict_with_config(parser, phantom.path), clean.mask) < 0.995


def test_transform_that_changes_grid_preserves_mask_position(phantom, clean):
    spacing = {"_target_": "monai.transforms.Spacingd", "keys": "image", "pixdim": [2.5, 2, 2.2]}
    parser = load_changed_config(lambda steps: steps.insert(2, spacing))
    assert compute_dice(predict_with_config(parser, phantom.path), clean.mask) > 0.95


def test_stock_transform_applies_to_search_crops(tmp_path, phantom, clean):
    """Dark blood shows no atrium unless it is inverted, and these axes take a search to find."""
    image, expected = (a[::-1, ::-1].transpose(1, 2, 0) for a in (255 - phantom.array, clean.mask))
    path = write_image(tmp_path / "a.nrrd", image, np.diag([-1.8, -3, 1.8, 1]))
    assert (
        compute_dice(
            predict_with_config(load_changed_config(lambda steps: steps.insert(1, INVERT)), path),
            expected,
        )
        > 0.97
    )


def test_each_setting_of_the_papers_steps_does_what_it_says(phantom, clean):
    small = load_changed_config(lambda steps: steps[3].update(size=128))
    field = small.get_parsed_content("preprocessing")({"image": phantom.path})["image"]
    assert field.shape[1:3] == (128, 128)
    assert field.pixdim[:2].tolist() == pytest.approx([250 / 128] * 2, rel=0.01)
    assert 0.9 < compute_dice(predict_with_config(small, phantom.path), clean.mask) < 1
    narrow = load_changed_config(lambda steps: steps[2].update(size_mm=180))
    assert narrow.get_parsed_content("preprocessing")({"image": phantom.path}, end=3)[
        "image"
    ].shape[1:3] == (100, 100)


@pytest.mark.parametrize("change", [list.pop, lambda steps: steps[-1].update(divisor=1.0)])
def test_without_its_normalisation_the_segmenter_gets_other_values(phantom, clean, change):
    parser = load_changed_config(change)
    parser["postprocessing::transforms"].pop()  # the checks, which might refuse the mask
    assert compute_dice(predict_with_config(parser, phantom.path), clean.mask) < 0.95


def run_documented_overlay(config, directory, name, **settings):
    """Run a config under the overlay that docs/python.md gives for that file name."""
    text = (ROOT / "docs/python.md").read_text("utf-8")
    (directory / name).write_text(re.search(rf"```yaml\n(# {name}\n.*?)```", text, re.DOTALL)[1])
    parser = ConfigParser()
    parser.read_config([ROOT / f"configs/{config}.json", directory / name])
    parser.update(settings)
    for step in range(len(parser["run"])):
        parser.get_parsed_content(f"run::{step}")


def test_documented_transform_invalidates_finished_case(command, tmp_path, phantom, clean):
    command("segment", phantom.path, "-o", tmp_path)
    run_documented_overlay(
        "inference", tmp_path, "smooth.yaml", dataset_dir=phantom.path, output_dir=tmp_path
    )
    assert 0.9 < compute_dice(read_image(tmp_path / "chest/mask.nrrd")[0], clean.mask) < 0.999


def test_documented_handler_saves_snapshots(tmp_path, labelled):
    settings = SMALL | {"steps": 2, "train::trainer::epoch_length": 1}
    folders = {"dataset_dir": labelled, "output_dir": str(tmp_path)}
    run_documented_overlay("train", tmp_path, "snapshots.yaml", **settings, **folders)
    first, last = (torch.load(p, weights_only=True) for p in sorted(tmp_path.glob("snapshots/*")))
    final = torch.load(tmp_path / "model.pt", weights_only=True)
    torch.testing.assert_close(dict(last), final)
    assert not torch.equal(next(iter(first.values())), next(iter(final.values())))


def test_trainer_fires_monai_events_around_weighted_objective(tmp_path, labelled):
    settings = {"output_weights::level1": 0, "output_weights::final": 3, "l2": 0.01, "steps": 1}
    folders = {"dataset_dir": labelled, "output_dir": tmp_path}
    parser = workflow.load_config("train", SMALL | settings | folders)
    trainer, seen = parser.get_parsed_content("train::trainer"), {}
    kernel = next(trainer.network.parameters())
    kernels = [p.detach().clone() for p in trainer.network.segmenter.parameters() if p.ndim == 4]

    def look(engine, event):
        moved = not torch.equal(kernel, kernels[0])
        seen[event.name] = "loss" in engine.state.output, kernel.grad is not None or moved, moved

    for event in IterationEvents:
        trainer.add_event_handler(event, look, event)
    outputs = []
    trainer.add_event_handler(
        IterationEvents.MODEL_COMPLETED, lambda e: outputs.append(e.state.output)
    )
    trainer.run()
    assert list(seen.items()) == [
        ("FORWARD_COMPLETED", (False, False, False)),
        ("LOSS_COMPLETED", (True, False, False)),
        ("BACKWARD_COMPLETED", (True, True, False)),
        ("MODEL_COMPLETED", (True, True, True)),
    ]
    (output,), row = outputs, read_table(tmp_path / "history.csv")["1"]
    final = parser.get_parsed_content("loss")(output["pred"], output["label"]).sum()
    assert (float(row["level1"]), float(row["final"])) == (0, pytest.approx(3 * float(final)))
    assert float(row["l2"]) == pytest.approx(0.01 * sum(float((k**2).sum()) for k in kernels), 1e-5)


def test_paper_preset_l2_term_has_gradient():
    parser = workflow.load_config("train", {"segmenter::widths": [4] * 5}, "paper")
    network = parser.get_parsed_content("segmenter")
    parser.get_parsed_content("objective").compute_l2_penalty(network).backward()
    kernel = next(network.parameters())
    torch.testing.assert_close(kernel.grad, 2 * 0.0005 * kernel.detach())
    assert parser["weight_decay"] == 0
