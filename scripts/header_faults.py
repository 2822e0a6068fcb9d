"""Labelled scans with a wrong voxel size or wrong axes in their header, or with missing anatomy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import variations
from nibabel import orientations
from nibabel.affines import from_matvec, voxel_sizes
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from variations import Pair

from atriumseg.geometry.image import AXIS_ORDERS, compute_bounding_box
from atriumseg.geometry.morphology import find_boundary_voxels


@dataclass(frozen=True)
class FaultyPair:
    """`pair` has the stored header. `true_affine` is None if no header can correct the fault."""

    pair: Pair
    true_affine: np.ndarray | None


Fault = Callable[[Pair, Generator], FaultyPair]


def apply_valid_transform(
    transform: variations.Transform, pair: Pair, rng: Generator
) -> FaultyPair:
    return FaultyPair(pair := transform(pair, rng), pair.affine)


def resample_isotropic(pair: Pair, voxel_mm: float) -> Pair:
    zoom = voxel_mm / voxel_sizes(pair.affine)
    shape = tuple((pair.image.shape / zoom).astype(int))
    return variations.resample_pair(pair, np.diag([*zoom, 1]), shape)


def resample_to_one_millimetre(pair: Pair, rng: Generator) -> Pair:
    """Resample to 1 mm voxels, so that the correct header equals the placeholder."""
    return replace(resample_isotropic(pair, 1), affine=np.eye(4))


def enlarge_heart(pair: Pair, rng: Generator) -> Pair:
    """Scale each axis by 1.2, which takes the median atrium to 170 mL and a large one to 280."""
    return replace(pair, affine=pair.affine @ np.diag([1.2, 1.2, 1.2, 1]))


def rotate_heart(pair: Pair, rng: Generator) -> Pair:
    """Rotate the anatomy by 25° about a random axis, through the header."""
    axis = rng.normal(size=3)
    rotation = Rotation.from_rotvec(25 * axis / np.linalg.norm(axis), degrees=True)
    return replace(pair, affine=from_matvec(rotation.as_matrix()) @ pair.affine)


def add_leak(pair: Pair, rng: Generator) -> FaultyPair:
    """Attach a ball of blood, 14 to 22 mm in radius, to the label at a random border voxel."""
    spacing_mm, radius_mm = voxel_sizes(pair.affine), rng.uniform(14, 22)
    border_mm = find_boundary_voxels(pair.label) * spacing_mm
    wall_mm = rng.choice(border_mm)
    outward = wall_mm - border_mm.mean(axis=0)
    centre_mm = wall_mm + 0.7 * radius_mm * outward / np.linalg.norm(outward)
    axes_mm = np.ix_(*map(np.multiply, map(np.arange, pair.label.shape), spacing_mm, strict=True))
    leak = sum((a - c) ** 2 for a, c in zip(axes_mm, centre_mm, strict=True)) < radius_mm**2
    image = np.where(leak & ~pair.label, pair.image[pair.label].mean(), pair.image)
    return FaultyPair(Pair(image, pair.label | leak, pair.affine), None)


def scale_header(in_plane: float, through_plane: float, pair: Pair, rng: Generator) -> FaultyPair:
    """Multiply the header's voxel size by the factors `in_plane` and `through_plane`."""
    header_affine = pair.affine @ np.diag([in_plane, in_plane, through_plane, 1])
    return FaultyPair(replace(pair, affine=header_affine), pair.affine)


def scale_header_randomly(pair: Pair, rng: Generator) -> FaultyPair:
    """Scale the header by up to 3 in plane, up to 4 between slices, or both."""
    signs = np.array([(1, 0), (0, 1), (1, 1)][rng.integers(3)]) * rng.choice([-1, 1], 2)
    in_plane, through_plane = np.exp(rng.uniform(np.log([1.6, 2]), np.log([3, 4])) * signs)
    return scale_header(in_plane, through_plane, pair, rng)


def use_placeholder_header(pair: Pair, rng: Generator) -> FaultyPair:
    """Use the challenge's header, then crop or subsample, translate and permute the axes."""
    boxes = [(slice(None),) * 3, compute_bounding_box(pair.label, 5), (slice(None, None, 2),) * 3]
    box = boxes[rng.integers(3)]
    steps = from_matvec(
        np.diag([axis_slice.step or 1 for axis_slice in box]), rng.uniform(-90, 90, 3)
    )
    order = orientations.io_orientation(from_matvec(AXIS_ORDERS[rng.integers(48)]))
    index_transform = steps @ orientations.inv_ornt_aff(order, pair.label[box].shape)
    image, label = (orientations.apply_orientation(a[box], order) for a in (pair.image, pair.label))
    return FaultyPair(Pair(image, label, index_transform), pair.affine @ index_transform)


def discard_geometry(pair: Pair, rng: Generator) -> FaultyPair:
    """Resample to 1.25 mm voxels, and store the identity as the header."""
    resampled = resample_isotropic(pair, 1.25)
    return FaultyPair(replace(resampled, affine=np.eye(4)), resampled.affine)


def flip_axis(axis: int, pair: Pair, rng: Generator) -> FaultyPair:
    flip = np.diag(np.where(np.arange(4) == axis, -1.0, 1))
    image, label = np.flip(pair.image, axis), np.flip(pair.label, axis)
    return FaultyPair(Pair(image, label, pair.affine), pair.affine @ flip)


def permute_axes_randomly(pair: Pair, rng: Generator) -> FaultyPair:
    permutation = from_matvec(AXIS_ORDERS[rng.integers(1, 48)])
    return FaultyPair(replace(pair, affine=permutation @ pair.affine), pair.affine)


def erase_quarter(tilt: float, pair: Pair, rng: Generator) -> FaultyPair:
    """Zero a quarter of the atrium beyond a plane. `tilt` is the SD of its normal's noise."""
    normal = np.eye(3)[rng.choice(3, p=[0.2, 0.2, 0.6])] + tilt * rng.normal(size=3)
    slopes = rng.choice([-1, 1]) * normal * voxel_sizes(pair.affine)
    index = np.ix_(*map(np.arange, pair.label.shape))
    height = sum(i * slope for i, slope in zip(index, slopes, strict=True))
    is_retained = height < np.quantile(np.asarray(height)[pair.label], 0.75)
    return FaultyPair(Pair(pair.image * is_retained, pair.label & is_retained, pair.affine), None)


def erase_two_slices(pair: Pair, rng: Generator) -> FaultyPair:
    first_index = int(np.quantile(np.nonzero(pair.label)[2], rng.uniform(0.2, 0.8)))
    is_retained = ~np.isin(np.arange(pair.label.shape[2]), (first_index, first_index + 1))
    return FaultyPair(Pair(pair.image * is_retained, pair.label & is_retained, pair.affine), None)


VALID_HEADERS: dict[str, Fault] = {
    "unchanged": partial(apply_valid_transform, lambda pair, rng: pair),
    "resampled to 1 mm": partial(apply_valid_transform, resample_to_one_millimetre),
    "an atrium 1.2 times as large all round": partial(apply_valid_transform, enlarge_heart),
    "a heart rotated by 25°": partial(apply_valid_transform, rotate_heart),
}
FAULTS: dict[str, Fault] = {
    "the challenge's placeholder": use_placeholder_header,
    "a 1 mm header on 1.25 mm voxels": discard_geometry,
    "1.6 times too large in plane": partial(scale_header, 1.6, 1),
    "1.6 times too small in plane": partial(scale_header, 1 / 1.6, 1),
    "slices twice too far apart": partial(scale_header, 1, 2),
    "slices twice too close": partial(scale_header, 1, 0.5),
    "1.6 times too large all round": partial(scale_header, 1.6, 1.6),
    "1.6 times too small all round": partial(scale_header, 1 / 1.6, 1 / 1.6),
    "a larger error of size": scale_header_randomly,
    "slices in reverse": partial(flip_axis, 2),
    "left and right swapped": partial(flip_axis, 0),
    "front and back swapped": partial(flip_axis, 1),
    "any other axis order": permute_axes_randomly,
    "a quarter cut off, padded": partial(erase_quarter, 0),
    "the same, obliquely": partial(erase_quarter, 0.3),
    "two slices blank": erase_two_slices,
    "a leak": add_leak,
}
