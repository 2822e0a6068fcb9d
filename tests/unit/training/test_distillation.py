"""Teachers, and the pruning that starts a student from one."""

import math

import pytest
import torch

from atriumseg.network import AtriumNet, TwoPass, UNet2D, UNet3D
from atriumseg.support import workflow
from atriumseg.support.errors import format_error
from atriumseg.training.distillation import Teachers, predict_slice_logits
from atriumseg.weights.storage import save_weights
from helpers import ROOT, read_table

NARROW = [16] * 3


def save_run(directory, segmenter, locator=True):
    directory.mkdir()
    network = TwoPass(segmenter, AtriumNet(widths=NARROW) if locator else None)
    save_weights(directory / "model.pt", network, "body")
    return directory


def make_constant_network(logit):
    network = AtriumNet(widths=NARROW)
    torch.nn.init.zeros_(network.head[1].weight)
    torch.nn.init.constant_(network.head[1].bias, logit)
    return network


def train(data, out, **settings):
    small = {"precision": "float32", "batch_size": 2, "segmenter::widths": NARROW}
    workflow.run_workflow("train", {"dataset_dir": data, "output_dir": out, **small, **settings})
    return read_table(out / "history.csv")


def test_divergence_uses_mean_logit_at_temperature_two(tmp_path):
    """At that temperature, teacher logits 1 and 3 give odds of e, and the student's 0 gives 1."""
    runs = [save_run(tmp_path / str(logit), make_constant_network(logit)) for logit in (1, 3)]
    teachers = Teachers(
        runs, TwoPass(make_constant_network(0), make_constant_network(0)), "cpu", weight=5
    )
    p, given = math.e / (1 + math.e), (torch.rand(2, 5, 16, 16), torch.tensor([2]))
    by_hand = 5 * 2**2 * (p * math.log(2 * p) + (1 - p) * math.log(2 * (1 - p)))
    for logit, expected in ((0.0, by_hand), (2.0, 0)):
        divergence = teachers.compute_divergence(torch.full((2, 1, 16, 16), logit), *given)
        assert float(divergence) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", [AtriumNet, UNet2D, UNet3D])
def test_teacher_slab_logits_match_inference(kind):
    network, volumes = kind(widths=NARROW).eval(), torch.rand(32, 2, 16, 16)
    centres = torch.tensor([2, 5, 11])
    with torch.no_grad():
        in_slab = predict_slice_logits(network, volumes[::2].transpose(0, 1), centres)
        in_volume = network.predict_volumes(volumes)[2 * centres].transpose(0, 1)
    torch.testing.assert_close(in_slab, in_volume, atol=1e-4, rtol=1e-4)


def test_examples_are_slices_of_3d_teacher_slab(tmp_path, labelled):
    teacher = save_run(tmp_path / "teacher", UNet3D(widths=NARROW))
    parser = workflow.load_config("train", {"dataset_dir": labelled, "teachers": teacher})
    batch = next(iter(parser.get_parsed_content("train::dataloader")))
    (images, labels), (slabs, centres) = batch["segmenter"], batch["teachers"]
    assert (images.shape, labels.shape) == ((16, 5, 128, 96), (16, 1, 128, 96))
    assert (slabs.shape[:2], centres.tolist()) == ((4, 16), [2, 5, 8, 11])
    assert torch.equal(images[6], slabs[1, 6:11])
    assert images[:, 2:3][labels > 0.5].mean() > images[:, 2:3][labels < 0.5].mean() + 0.5


def test_student_fits_teacher_that_contradicts_labels(tmp_path, labelled):
    teacher = save_run(tmp_path / "teacher", make_constant_network(3))
    baseline, distilled = (
        train(labelled, tmp_path / name, steps=40, teachers=teacher, teacher_weight=weight)["40"]
        for name, weight in (("baseline", 0), ("run", 100))
    )
    # Marking every pixel, as this teacher does, costs over 1 more in cross-entropy and Dice.
    assert float(distilled["final"]) > float(baseline["final"]) + 1
    assert float(distilled["teachers"]) > float(baseline["teachers"]) == 0
    for changed, message in (({}, "differs in teachers;"), ({"resume": True}, "with --teachers")):
        with pytest.raises(RuntimeError) as raised:
            train(labelled, tmp_path / "run", steps=40, **changed)
        assert message in format_error(raised.value)


def test_whole_slice_teacher_is_rejected(command, tmp_path, labelled):
    teacher = save_run(tmp_path / "teacher", make_constant_network(0), locator=False)
    output = command("train", labelled, "-o", tmp_path / "run", "--teachers", teacher, code=2)
    assert "can't teach this network" in output


def test_the_student_preset_prunes_keeps_the_locator_and_resumes(command, tmp_path, labelled):
    teacher = save_run(tmp_path / "teacher", AtriumNet(widths=NARROW, channels=32))
    arguments = "train", labelled, "-o", tmp_path / "run", "--preset", "student"
    assert "need weights to start from" in command(*arguments, code=2)
    unet = save_run(tmp_path / "unet", UNet2D(widths=NARROW))
    assert "can't be pruned" in command(*arguments, "--weights", unet, code=2)
    arguments += "--weights", teacher, "--teachers", teacher, unet
    command(*arguments, "--steps", 1)
    assert "Resuming after step 1" in command(*arguments, "--steps", 2, "--resume")
    before, after = (torch.load(run / "model.pt") for run in (teacher, tmp_path / "run"))
    assert after["segmenter.context.0.branches.0.0.weight"].shape[0] == 16
    assert all(torch.equal(after[name], before[name]) for name in before if "locator" in name)


def test_pruned_run_starts_near_its_teacher(tmp_path, labelled):
    settings = {"weights": ROOT / "models", "teachers": ROOT / "models", "steps": 1}
    parser = workflow.load_config(
        "train", {"dataset_dir": labelled, "output_dir": tmp_path, **settings}
    )
    parser["prune"] = {"context_channels": 12, "channels": 12}
    batches, teachers = map(parser.get_parsed_content, ("train::dataloader", "distillation"))
    student = parser.get_parsed_content("train::trainer").network.segmenter.eval()
    images = batches.sample_batch(100)["segmenter"][0]
    with torch.no_grad():
        actual, expected = student(images) > 0, teachers.segmenters[0](images) > 0
    assert student.settings["channels"] == 12
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.9


def test_fresh_student_keeps_installed_locator(tmp_path, labelled):
    train(labelled, tmp_path, steps=2, train_locator=False)
    installed, trained = torch.load(ROOT / "models/model.pt"), torch.load(tmp_path / "model.pt")
    locator_keys = [key for key in installed if key.startswith("locator.")]
    assert locator_keys
    assert all(torch.equal(trained[key], installed[key]) for key in locator_keys)
    assert trained["segmenter.plain_path.first.0.weight"].shape[0] == NARROW[0]
