"""Resample a mask on a small grid along the patient's axes, independent of its storage."""

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike
from scipy import ndimage

from atriumseg.geometry.arrays import pad_array
from atriumseg.geometry.image import (
    build_centred_affine,
    compute_bounding_box,
    compute_box_affine,
    list_box_corners,
    shift_affine,
)
from atriumseg.geometry.separable import interpolate_separable, is_axis_aligned

CELLS_PER_SIDE = 56


def resample_to_patient_axes(
    mask: np.ndarray, affine: np.ndarray, cell_scale: ArrayLike = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the occupancy (0 to 1) of `mask` on a grid along the LPS axes, and its affine.

    The grid scales with the mask: a cell is about 1.4 mm for an atrium, times `cell_scale`.
    """
    box = compute_bounding_box(mask)
    values = pad_array(mask[box], 1).astype(np.float32)
    affine = shift_affine(compute_box_affine(affine, box), [-1, -1, -1])
    corners = apply_affine(affine, list_box_corners(0, np.array(values.shape) - 1))
    extents_mm = np.ptp(corners, axis=0)
    cell_mm = np.cbrt(np.prod(values.shape) * abs(np.linalg.det(affine))) / CELLS_PER_SIDE
    cell_mm = max(cell_mm, np.cbrt(extents_mm.prod()) / (2 * CELLS_PER_SIDE))
    cell_mm = cell_mm * np.broadcast_to(cell_scale, 3)
    shape = np.ceil(extents_mm / cell_mm).astype(int) + 1
    grid_affine = build_centred_affine(cell_mm, shape, corners.mean(axis=0))
    to_mask = np.linalg.inv(affine) @ grid_affine
    if is_axis_aligned(to_mask, shape):
        return interpolate_separable(values, to_mask, shape), grid_affine
    return ndimage.affine_transform(
        values, to_mask, output_shape=tuple(shape), order=1
    ), grid_affine
