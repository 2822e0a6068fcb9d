"""The training batches: where they are sampled, and what augmentation does to them."""

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from scipy import ndimage

from atriumseg.geometry.image import Image
from atriumseg.support import workflow
from atriumseg.training import augment
from atriumseg.training.batch_random import BatchRandom
from atriumseg.training.poses import build_control_grids, sample_poses
from atriumseg.training.sampling import Sampler
from atriumseg.training.stacks import StackGrids, sample_stacks, sample_with_background
from atriumseg.training.subjects import downsample_subject
from helpers import make_affine, write_image

PIXEL_MM = np.array([2.5, 1, 1])
MIDDLE = slice(2, 3)


def make_random(count, seed=0, device="cpu"):
    return BatchRandom(np.random.default_rng(seed), count, torch.device(device))


def load_subjects(data):
    parser = workflow.load_config("train", {"dataset_dir": data, "val_fraction": 0})
    return [case["subject"] for case in parser.get_parsed_content("train::dataset")]


@pytest.fixture(scope="module")
def crop_and_chest(tmp_path_factory, phantom):
    directory = tmp_path_factory.mktemp("crop_and_chest")
    for name, box in (("a_crop", np.s_[62:114, 58:92]), ("chest", np.s_[:])):
        write_image(directory / f"{name}.nrrd", phantom.array[box], phantom.affine)
        write_image(directory / f"{name}_label.nrrd", phantom.label[box], phantom.affine)
    return load_subjects(directory)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_stacks_match_scipy(seed):
    """Stacks overhang the volumes' sides, which are black, but not their end slices."""
    random, size, voxel_mm = make_random(3, seed), (20, 14), np.array([1, 1.5, 1.25])
    volumes = [
        Image(torch.rand(2, *shape), make_affine(spacing, origin=(-8, -9, -30)))
        for shape, spacing in [((18, 15, 40), (1, 1.2, 1.5)), ((9, 30, 60), (2, 1, 1))] * 2
    ][:3]
    pose, centre_mm = (
        sample_poses(random, *np.repeat([[40], [20], [1.3]], 3, axis=1)),
        random.normal(3),
    )
    control_points_mm = build_control_grids(pose, voxel_mm, centre_mm, 5, size)
    images, labels = sample_stacks(
        random, volumes, StackGrids(control_points_mm, np.full(3, 2), size, MIDDLE)
    )
    z, x, y = np.indices((5, *size))
    in_stack_mm = np.stack([x - 9.5, y - 6.5, 2 * (z - 2)], axis=-1) * voxel_mm
    for n, volume in enumerate(volumes):
        index = apply_affine(np.linalg.inv(volume.affine), in_stack_mm @ pose[n].T + centre_mm[n])
        image, label = (
            ndimage.map_coordinates(
                channel, np.moveaxis(index, -1, 0), order=1, mode="grid-constant"
            )
            for channel in volume.array.numpy()
        )
        assert (image == 0).any()
        np.testing.assert_allclose(images[n], image, atol=1e-4)
        np.testing.assert_allclose(labels[n], label[MIDDLE], atol=1e-4)


def test_a_single_slice_fills_a_whole_stack():
    volume = Image(torch.rand(2, 9, 9, 1), make_affine(origin=(-4, -4, 0)))
    control_points_mm = build_control_grids(
        np.eye(3)[None], np.ones(3), np.zeros((1, 3)), 5, (9, 9)
    )
    images, _ = sample_stacks(
        make_random(1), [volume], StackGrids(control_points_mm, np.array([2]), (9, 9), MIDDLE)
    )
    torch.testing.assert_close(images[0], volume.array[0, ..., 0].expand(5, 9, 9))


def test_crop_is_blended_into_background():
    """The chest's own atrium must not show through, or count as label, outside the crop."""

    def block(half_mm, value):
        values = torch.stack([torch.full((2 * half_mm + 1,) * 3, v) for v in (value, 1.0)])
        return [Image(values, make_affine(origin=(-half_mm,) * 3))] * 2

    control_points_mm = build_control_grids(
        np.eye(3)[None], np.ones(3), np.array([[15.0, 0, 0]] * 2), 1, (31, 1)
    )
    grids, selected = (
        StackGrids(control_points_mm, np.full(2, 2), (31, 1), slice(None)),
        np.array([False, True]),
    )
    (alone, image), (_, label) = sample_with_background(
        make_random(2), block(20, 5.0), block(40, 1.0), grids, selected
    )
    gain = float(image[0, -1])
    assert 0.7 <= gain <= 1.2
    expected = np.interp(np.arange(31), [15, 20], [5, gain])
    assert image.flatten().tolist() == pytest.approx(expected, abs=1e-4)
    assert label.flatten().tolist() == pytest.approx([1] * 20 + [0] * 11, abs=1e-4)
    assert alone.flatten().tolist() == pytest.approx([5] * 21 + [0] * 10, abs=1e-4)


def test_backgrounds_require_whole_chest_scans(crop_and_chest):
    def compute_blank_edge_fraction(subjects):
        sampler = Sampler(subjects)
        sampler.weights = ~sampler.wide / 1.0
        patches, _ = sampler.sample_patches(make_random(60), 5, MIDDLE)
        return float((patches[:, 2, :4].std(dim=(1, 2)) < 1e-4).float().mean())

    alone = compute_blank_edge_fraction(crop_and_chest[:1])
    assert compute_blank_edge_fraction(crop_and_chest) < 0.7 * alone


def test_labels_stay_aligned_with_stacks(monkeypatch, crop_and_chest):
    monkeypatch.setattr(augment, "darken_blood", lambda random, stacks, pixel_mm: stacks)
    sampler = Sampler(crop_and_chest, strong=True)
    patches, overviews = (
        sampler.sample_patches(make_random(40), 5, MIDDLE),
        sampler.sample_overviews(make_random(40), 5, False),
    )
    for images, labels in (patches, overviews):
        pairs = [(x[2], y[0] > 0.5) for x, y in zip(images, labels, strict=True) if y.sum() > 50]
        assert len(pairs) > 10
        assert all(image[inside].mean() > image.median() for image, inside in pairs)


def test_fifth_of_locator_examples_are_negatives(crop_and_chest):
    plain, negatives = (
        Sampler(crop_and_chest)
        .sample_overviews(make_random(600), 1, with_negatives)[1]
        .flatten(1)
        .any(dim=1)
        for with_negatives in (False, True)
    )
    assert negatives.sum() / plain.sum() == pytest.approx(0.8, abs=0.08)


def test_no_value_is_read_back_from_the_device(crop_and_chest):
    """That would make a GPU wait. torch's `meta` device has no values, so any such read fails."""
    sampler, random = Sampler(crop_and_chest, 0.05, True), make_random(150, device="meta")
    for images, labels in (
        sampler.sample_patches(random, 5, MIDDLE),
        sampler.sample_overviews(random, 5, with_negatives=True),
        sampler.sample_whole_slices(random, 5, MIDDLE),
    ):
        assert images.is_meta and labels.is_meta
        assert (images.shape[:2], labels.shape[:2]) == ((150, 5), (150, 1))


def test_per_stack_blur_matches_scipy():
    stacks, sigmas = torch.rand(2, 11, 30, 24), np.array([[0.8, 0, 0], [0, 1.5, 0.7]])
    blurred = augment.blur_stacks(make_random(2), stacks, sigmas)
    for stack, actual, sigma in zip(stacks, blurred, sigmas, strict=True):
        inner = np.s_[4:-4, 7:-7, 4:-4]
        np.testing.assert_allclose(
            actual[inner], ndimage.gaussian_filter(stack, sigma)[inner], atol=1e-3
        )


def test_noise_is_standard_normal_and_uncorrelated():
    noise = make_random(6).sample_noise((5, 64, 64)).flatten(1)
    np.testing.assert_allclose(noise.cov(), np.eye(6), atol=0.04)
    np.testing.assert_allclose(noise.mean(dim=1), 0, atol=0.03)


def test_heavy_degradation_keeps_edge_position():
    """A sharp edge in the middle must stay there, under whichever of the two is drawn."""
    stacks, rough = torch.ones(8, 5, 64, 64), set()
    stacks[:, :, :32] = 0.2
    for spoiled in augment.degrade_heavily(make_random(8), stacks, PIXEL_MM):
        profile = spoiled.mean(dim=(0, 2))
        assert abs(int((profile < (profile[:9].mean() + profile[-9:].mean()) / 2).sum()) - 32) <= 1
        rough.add(noisy := bool(spoiled[:, 56:].std() > 0.1))
        assert noisy or profile.diff().max() < 0.4
    assert rough == {True, False}


def test_darkened_blood_is_between_air_and_tissue():
    stacks = torch.tensor([0.05, 0.5, 1.0]).repeat_interleave(20).repeat(30, 5, 8, 1)
    darkened = augment.darken_blood(make_random(30), stacks, PIXEL_MM)
    air, tissue, blood = darkened[:, 2, 4, 10::20].median(dim=0).values
    assert 3 * air < blood < 0.8 * tissue


@pytest.mark.parametrize("option", ["spoil", "strong"])
def test_each_augmentation_option_changes_batches(labelled, option):
    def patches(on):
        parser = workflow.load_config(
            "train", {"dataset_dir": labelled, "batch_size": 48, option: on}
        )
        return next(iter(parser.get_parsed_content("train::dataloader")))["segmenter"][0]

    plain = patches(False)
    assert torch.equal(plain, patches(False))
    assert not torch.equal(plain, patches(True))


def test_coarse_volume_is_aligned_with_fine_volume():
    """Each voxel holds its own position, and a mean of positions is the position of the mean."""
    affine = make_affine((1, 2, 3))
    positions_mm = apply_affine(affine, np.indices((9, 12, 10)).transpose(1, 2, 3, 0))
    coarse = downsample_subject(Image(torch.tensor(positions_mm).permute(3, 0, 1, 2), affine))
    assert coarse.array[:, 0, 0, 0].tolist() == pytest.approx(coarse.origin_mm)
    assert coarse.array[:, -1, -1, -1].tolist() == pytest.approx(coarse.end_mm)
