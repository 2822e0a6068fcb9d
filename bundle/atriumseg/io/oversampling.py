"""Downsample a segmentation that was drawn on a finer grid than its scan's."""

import numpy as np
from nibabel.affines import from_matvec

from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.scan import Volume
from atriumseg.io.segments import get_label_values

RATIO_TOLERANCE = 1e-3
# Resolves a coverage of exactly one half, which an even oversampling factor often gives.
TIE_BREAK = 1e-4


def compute_overlaps(scale: float, offset: float, size: int) -> tuple[np.ndarray, int]:
    """Return the fraction (coarse, fine) of each coarse cell in each fine one, and the first index.

    Fine cell `i` of `size` is centred on the coarse coordinate `offset + scale * i`.
    """
    edges = offset + scale * (np.arange(size + 1) - 0.5)
    centres = np.arange(np.floor(edges[0] + 0.501), np.ceil(edges[-1] + 0.499))[:, None]
    overlaps = np.diff(np.clip(edges, centres - 0.5, centres + 0.5), axis=1)
    return overlaps.astype(np.float32), int(centres[0, 0])


def downsample_to_grid[V: Volume](mask: V, affine: np.ndarray) -> V:
    """Return `mask` as a crop of the grid `affine`, or unchanged unless it is parallel and finer.

    `mask` has the axis order of `affine`. A voxel is foreground if over half of it is covered, and
    it takes the label that covers the most.
    """
    transform = np.linalg.inv(affine) @ mask.header_affine
    scales = np.diag(transform)[:3]
    skew_voxels = abs(transform[:3, :3] - np.diag(scales)) @ mask.shape
    is_finer = 0 < scales.min() < 1 - RATIO_TOLERANCE and scales.max() < 1 + RATIO_TOLERANCE
    if not is_finer or skew_voxels.max() > 0.25:
        return mask
    box = compute_bounding_box(mask.array, 1) if mask.array.any() else (slice(0, 1),) * 3
    mask = mask.crop(box)
    transform = np.linalg.inv(affine) @ mask.header_affine
    axes = map(compute_overlaps, scales, transform[:3, 3], mask.shape, strict=True)
    overlaps, start = zip(*axes, strict=True)

    def compute_coverage(selected: np.ndarray) -> np.ndarray:
        coverage = selected.astype(np.float32)
        for weights in overlaps:
            coverage = np.tensordot(coverage, weights, (0, 1))
        return coverage

    sample = mask.array[np.ix_(*(weights.argmax(axis=1) for weights in overlaps))] != 0
    array = compute_coverage(mask.array != 0) + np.where(sample, TIE_BREAK, -TIE_BREAK) > 0.5
    if mask.array.dtype != bool and len(values := get_label_values(mask.array)):
        coverages = [compute_coverage(mask.array == value) for value in values]
        array = array * values[np.argmax(coverages, axis=0)]
    return mask.replace_grid(array, np.linalg.inv(transform) @ from_matvec(np.eye(3), start))
