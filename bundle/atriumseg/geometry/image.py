"""An array with its geometry. Arrays end in the axes (i, j, k); affines map to LPS millimetres."""

from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any, Self

import numpy as np
from nibabel import orientations
from nibabel.affines import from_matvec, voxel_sizes
from numpy.typing import ArrayLike

Box = tuple[slice, ...]
# The 48 signed permutations of three axes, starting with the identity.
AXIS_ORDERS = [
    np.eye(3)[:, order] * signs
    for order in permutations(range(3))
    for signs in product((1, -1), repeat=3)
]


def swap_lps_ras(affine: np.ndarray) -> np.ndarray:
    """Convert `affine` between LPS (ITK, DICOM, surfaces) and RAS (NIfTI, MONAI)."""
    return np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine


def rescale_to_spacing(affine: np.ndarray, spacing_mm: Any) -> np.ndarray:
    """Return `affine` with the same origin and directions, and the voxel size `spacing_mm`."""
    return affine @ np.diag([*(np.asarray(spacing_mm, float) / voxel_sizes(affine)), 1.0])


def convert_affine_to_mm(affine: np.ndarray, unit_mm: float) -> np.ndarray:
    """Return `affine` in millimetres, given that its length unit is `unit_mm`."""
    return np.diag([unit_mm] * 3 + [1]) @ affine


def shift_affine(affine: np.ndarray, start: ArrayLike) -> np.ndarray:
    """Return the affine of the grid whose first voxel is at the index `start` (3,) of `affine`."""
    return np.asarray(affine @ from_matvec(np.eye(3), start))


def build_centred_affine(spacing_mm: np.ndarray, shape: np.ndarray, centre_mm: Any) -> np.ndarray:
    """Return the affine of a grid of `shape` along the LPS axes, centred on `centre_mm` (3,)."""
    return np.asarray(from_matvec(np.diag(spacing_mm), centre_mm - (shape - 1) / 2 * spacing_mm))


def get_box_start(box: Box) -> np.ndarray:
    return np.array([axis_slice.start for axis_slice in box])


def compute_box_affine(affine: np.ndarray, box: Box) -> np.ndarray:
    """Return the affine of `array[box]`, given the `affine` of `array`."""
    return shift_affine(affine, get_box_start(box))


def compute_bounding_box(mask: np.ndarray, margin: Any = 0) -> Box:
    """Return the bounding box of the non-empty 3D `mask`, plus `margin` voxels within bounds."""
    projection = np.asarray(mask.any(axis=2))
    i, j = np.flatnonzero(projection.any(axis=1)), np.flatnonzero(projection.any(axis=0))
    k = np.flatnonzero(mask[i[0] : i[-1] + 1, j[0] : j[-1] + 1].any(axis=(0, 1)))
    box = tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in (i, j, k))
    return expand_box(box, margin, mask.shape)


def expand_box(box: Box, margin: Any, shape: tuple[int, ...]) -> Box:
    """Return `box` plus `margin` voxels (one, or one for each axis), within `shape`."""
    return tuple(
        slice(int(max(extent.start - padding, 0)), int(min(extent.stop + padding, size)))
        for extent, padding, size in zip(box, np.broadcast_to(margin, 3), shape, strict=True)
    )


def list_box_corners(low: Any, high: Any) -> np.ndarray:
    """Return the corners (8, 3) of the axis-aligned box from `low` to `high`."""
    return np.array(list(product(*np.column_stack(np.broadcast_arrays(low, high)))))


def compute_voxel_ml(affine: np.ndarray) -> float:
    """Return the volume of one voxel of `affine` in millilitres."""
    return abs(float(np.linalg.det(affine[:3, :3]))) / 1000


def format_sizes(values: Any) -> str:
    """Return `values` as text, such as "1 × 2 × 3"."""
    return " × ".join(f"{value:.6g}" for value in values)


@dataclass(frozen=True)
class Image:
    """`array` is a NumPy array or a tensor. A tensor may have channels first."""

    array: Any
    affine: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[-3:])

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.asarray(voxel_sizes(self.affine))

    @property
    def origin_mm(self) -> np.ndarray:
        """The position of the first voxel."""
        return self.affine[:3, 3]

    @property
    def end_mm(self) -> np.ndarray:
        """The position of the last voxel."""
        return np.asarray(self.origin_mm + self.affine[:3, :3] @ (np.array(self.shape) - 1))

    def replace_grid(self, array: Any, index_transform: np.ndarray) -> Self:
        """Return a copy with `array`. `index_transform` (4, 4) maps its indices to the old ones."""
        return replace(self, array=array, affine=self.affine @ index_transform)

    def crop(self, box: Box) -> Self:
        """Return a view of `box`, whose voxels keep their positions."""
        return self.replace_grid(self.array[(..., *box)], compute_box_affine(np.eye(4), box))

    def reorder_axes(self, order: np.ndarray) -> Self:
        """Apply the nibabel orientation `order` (3, 2), keeping each voxel's position."""
        array = orientations.apply_orientation(self.array, order)
        return self.replace_grid(array, orientations.inv_ornt_aff(order, self.shape))

    def orient_to_lps(self) -> Self:
        """Return a view whose axes are permuted and flipped to be closest to LPS."""
        return self.reorder_axes(orientations.io_orientation(self.affine))
