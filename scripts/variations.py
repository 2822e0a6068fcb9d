"""Transforms of labelled scans that simulate other acquisitions. Each keeps the label valid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.random import Generator
from scipy import ndimage

from atriumseg.datasets.cases import LabelledCase
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.read import read_scan

CHEST_SIZE = 640
FEATHER_VOXELS = 6


@dataclass(frozen=True)
class Pair:
    """A scan and its boolean label on one grid. `affine` maps indices to LPS millimetres."""

    image: np.ndarray
    label: np.ndarray
    affine: np.ndarray


def read_pair(case: LabelledCase) -> Pair:
    scan = read_scan(case.image).orient_to_lps()
    return Pair(
        scan.array.astype(np.float32), align_to_grid(read_mask(case.label), scan), scan.affine
    )


def build_whole_scan_header(crop: Pair) -> np.ndarray:
    """Return the challenge's placeholder affine if `crop` has its 88 slices, or else its own."""
    return np.eye(4) if crop.image.shape[2] == 88 else crop.affine


def embed_in_chest(crop: Pair, chest: Pair, rng: Generator) -> Pair:
    """Blend `crop` into the slice `chest` at a random offset, with their atria aligned."""
    size, depth = np.array(crop.image.shape[:2]), crop.image.shape[2]
    start = (CHEST_SIZE - size) // 2 + rng.integers(-60, 61, 2)
    zoom = voxel_sizes(crop.affine)[:2] / voxel_sizes(chest.affine)[:2]
    centre = start + np.array(ndimage.center_of_mass(crop.label)[:2])
    offset = np.array(ndimage.center_of_mass(chest.label)[:2]) - zoom * centre
    plane = ndimage.affine_transform(chest.image[..., 0], zoom, offset, (CHEST_SIZE,) * 2, order=1)
    plane *= crop.image[crop.label].mean() / chest.image[chest.label].mean()
    image = np.repeat(plane[..., None], depth, axis=2)
    label, box = np.zeros(image.shape, bool), tuple(map(slice, start, start + size, strict=True))
    x, y = (np.minimum(np.arange(n), np.arange(n)[::-1]) / FEATHER_VOXELS for n in size)
    image[box] += np.minimum.outer(x, y).clip(max=1)[..., None] * (crop.image - image[box])
    label[box] = crop.label
    return Pair(image, label, build_whole_scan_header(crop))


def embed_in_chests(crops: list[Pair], chests: list[Pair], rng: Generator) -> Iterator[Pair]:
    return (embed_in_chest(crop, chests[i % len(chests)], rng) for i, crop in enumerate(crops))


def pad_with_zeros(crop: Pair) -> Pair:
    """Pad the slices of `crop` to CHEST_SIZE."""
    pad_widths = CHEST_SIZE - np.array(crop.image.shape[:2])
    padding = [*zip(pad_widths // 2, pad_widths - pad_widths // 2, strict=True), (0, 0)]
    return Pair(
        np.pad(crop.image, padding), np.pad(crop.label, padding), build_whole_scan_header(crop)
    )


def use_decathlon_header(pair: Pair, rng: Generator) -> Pair:
    """Store `pair` as the original Decathlon files do, whose headers give the wrong axes."""
    image, label = (array[::-1, ::-1].transpose(1, 2, 0) for array in (pair.image, pair.label))
    x, y, z = voxel_sizes(pair.affine)
    return Pair(image, label, np.diag([-y, -z, x, 1]))


def randomise_header(pair: Pair, rng: Generator) -> Pair:
    matrix = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    return replace(pair, affine=from_matvec(matrix) @ pair.affine)


def resample_pair(
    pair: Pair, index_transform: np.ndarray, shape: tuple[int, ...], slice_sigma: float = 0
) -> Pair:
    """Resample to `shape`. `index_transform` (4, 4) maps the new indices to the old ones."""
    image, label = (
        ndimage.affine_transform(
            ndimage.gaussian_filter(array.astype(np.float32), (0, 0, slice_sigma)),
            index_transform,
            0,
            shape,
            order=1,
            mode="nearest",
        )
        for array in (pair.image, pair.label)
    )
    return Pair(image, label > 0.5, pair.affine @ index_transform)


def set_slice_thickness(slice_mm: float, pair: Pair, rng: Generator) -> Pair:
    zoom = slice_mm / voxel_sizes(pair.affine)[2]
    index_transform = from_matvec(np.diag([1, 1, zoom]), [0, 0, (zoom - 1) / 2])
    shape = (*pair.image.shape[:2], round(pair.image.shape[2] / zoom))
    return resample_pair(pair, index_transform, shape, np.sqrt(max(zoom**2 - 1, 0) / 12))


def rotate_in_plane(pair: Pair, rng: Generator) -> Pair:
    """Rotate the slices by ±20° in their plane."""
    angle = np.radians(20) * rng.choice([-1, 1])
    matrix = np.array(
        [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    )
    centre = apply_affine(pair.affine, (np.array(pair.image.shape) - 1) / 2)
    index_transform = (
        np.linalg.inv(pair.affine) @ from_matvec(matrix, centre - matrix @ centre) @ pair.affine
    )
    return resample_pair(pair, index_transform, pair.image.shape)


def add_bias_field(pair: Pair, rng: Generator) -> Pair:
    """Apply a gain that doubles every 80 mm in a random direction."""
    direction = rng.normal(size=3)
    slopes = direction / np.linalg.norm(direction) * voxel_sizes(pair.affine) / 80
    index = np.ix_(*map(np.arange, pair.image.shape))
    return replace(
        pair, image=pair.image * 2 ** sum(i * s for i, s in zip(index, slopes, strict=True))
    )


def add_noise(fraction: float, pair: Pair, rng: Generator) -> Pair:
    """Add Rician noise, correlated over about 1.5 mm, at `fraction` of the blood pool's mean."""
    noise = ndimage.gaussian_filter(
        rng.normal(size=(2, *pair.image.shape)), (0, *(0.6 / voxel_sizes(pair.affine)))
    )
    real, imaginary = noise * fraction * pair.image[pair.label].mean() / noise.std()
    return replace(pair, image=np.hypot(pair.image + real, imaginary))


def apply_blur(sigma_mm: float, pair: Pair, rng: Generator) -> Pair:
    return replace(
        pair, image=ndimage.gaussian_filter(pair.image, sigma_mm / voxel_sizes(pair.affine))
    )


def invert_contrast(pair: Pair, rng: Generator) -> Pair:
    return replace(pair, image=pair.image.max() - pair.image)


def crop_outside_atrium(pair: Pair, rng: Generator) -> Pair:
    """Keep only the slices below the atrium or those above it, whichever are more."""
    atrium_indices = np.flatnonzero(pair.label.any(axis=(0, 1)))
    z_range = (
        slice(0, atrium_indices[0])
        if atrium_indices[0] > pair.label.shape[2] - atrium_indices[-1]
        else slice(atrium_indices[-1] + 1, None)
    )
    return replace(pair, image=pair.image[..., z_range], label=pair.label[..., z_range])


Transform = Callable[[Pair, Generator], Pair]
MILD_VARIATIONS: dict[str, Transform] = {
    "0.6 mm slices": partial(set_slice_thickness, 0.6),
    "2.5 mm slices": partial(set_slice_thickness, 2.5),
    "4 mm slices": partial(set_slice_thickness, 4),
    "bias field": add_bias_field,
    "turned 20°": rotate_in_plane,
    "axes wrong at random": randomise_header,
}
DEGRADATIONS: dict[str, Transform] = {
    "noise 30%": partial(add_noise, 0.3),
    "noise 60%": partial(add_noise, 0.6),
    "blur 4 mm": partial(apply_blur, 4),
    "contrast inverted": invert_contrast,
}
