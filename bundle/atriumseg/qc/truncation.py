"""Detect truncated masks and missing slices. A `box` is the mask's bounding box, if known."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import ConvexHull

from atriumseg.geometry.arrays import count_slice_voxels
from atriumseg.geometry.image import Box, compute_bounding_box, expand_box
from atriumseg.io.scan import Scan
from atriumseg.mesh.surface import Surface

# The mask's area on a face of the scan, as a fraction of its largest parallel cross-section.
MAX_EDGE_FRACTION = 0.3
# The same limit for a planar face anywhere. Labels end in a plane of up to 0.46 at the valve.
MAX_PLANAR_FRACTION = 0.5
MAX_FACETS = 24
# Surface fractions next to padding that mean truncation. More indicates a noise-free phantom.
PADDING_FRACTION_RANGE = (0.06, 0.7)
# The network stops a few millimetres short of padding.
PADDING_DEPTHS_MM = (6.0, 7.5, 9.0)
MARGIN_SLICES = 8


def is_truncated_by_edge(mask: np.ndarray, box: Box | None = None) -> bool:
    """Return whether over MAX_EDGE_FRACTION of a cross-section of `mask` is on its grid's face."""
    box = box or compute_bounding_box(mask)
    for axis, extent in enumerate(box):
        areas = count_slice_voxels(mask[box], axis)
        ends = areas[0] * (extent.start == 0), areas[-1] * (extent.stop == mask.shape[axis])
        if max(ends) > MAX_EDGE_FRACTION * areas.max():
            return True
    return False


def is_truncated_by_padding(surface: Surface, scan: Scan) -> bool:
    """Return whether part of `surface` faces constant-valued voxels of `scan`."""
    step = len(surface.points) // 4000 + 1
    depths_mm = np.array(PADDING_DEPTHS_MM)[:, None, None]
    positions_mm = surface.points[::step] + depths_mm * surface.normals[::step]
    index = apply_affine(np.linalg.inv(scan.affine), positions_mm).round().astype(int)
    neighbours = index[:, None] + np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])[:, None]
    voxels = np.moveaxis(neighbours.clip(0, np.array(scan.array.shape) - 1), -1, 0)
    values = scan.array[tuple(voxels)].reshape(-1, index.shape[1])
    is_constant = (values == values[0]).all(axis=0)
    fraction = np.average(is_constant, weights=surface.point_areas_mm2[::step])
    return bool(PADDING_FRACTION_RANGE[0] < fraction < PADDING_FRACTION_RANGE[1])


def find_truncation_plane(occupancy: np.ndarray, slice_step: np.ndarray) -> np.ndarray | None:
    """Return the normal of a plane that truncates the mask, from its `occupancy` of cubic cells.

    `slice_step` (3,) is the slice offset in cells, which sets the staircase on an oblique plane.
    """
    inside = occupancy >= 0.5 * occupancy.max()
    cells = np.argwhere(inside)
    if len(cells) < 1000 or np.ptp(cells, axis=0).min() < 4:
        return None
    hull = ConvexHull(np.argwhere(inside & ~ndimage.binary_erosion(inside)), qhull_options="QJ")
    a, b, c = hull.points[hull.simplices].swapaxes(0, 1)
    planes = hull.equations[np.linalg.norm(np.cross(b - a, c - a), axis=1).argsort()]
    fractions, coordinates = [], np.array(cells.T, np.float32, order="C")
    for plane in (planes := planes[-MAX_FACETS:]):
        depths = np.einsum("an,a->n", coordinates, -plane[:3].astype(np.float32))
        outlier_count = len(depths) // 500  # ignore a few cells beyond the plane
        depths -= np.partition(depths, outlier_count)[outlier_count]
        if (step_height := abs(plane[:3] @ slice_step)) < 0.999 * np.linalg.norm(slice_step):
            depths -= max(step_height - 1, 0) / 2
        histogram = np.bincount((0.5 + 2 * depths[depths > -0.25]).astype(int), minlength=4)
        areas = np.convolve(histogram, np.ones(4), "valid")
        fractions.append(areas[0] / areas.max())
    return planes[np.argmax(fractions), :3] if max(fractions) > MAX_PLANAR_FRACTION else None


def find_unlabelled_slices(mask: np.ndarray, box: Box | None = None) -> tuple[list[int], float]:
    """Return the slices with far less area than those on both sides, and the missing fraction."""
    box, candidates = box or compute_bounding_box(mask), []
    for axis, extent in enumerate(box):
        areas = count_slice_voxels(mask[box], axis)
        envelope = np.minimum(
            np.maximum.accumulate(areas), np.maximum.accumulate(areas[::-1])[::-1]
        )
        gaps = (areas < 0.3 * envelope) & (envelope > 0.15 * areas.max())
        # A neck between two lobes narrows gradually, whereas a gap starts abruptly.
        if not (abs(np.diff(areas)) > 0.5 * envelope[1:])[gaps[1:] != gaps[:-1]].any():
            gaps[:] = False
        missing_fraction = float((envelope - areas)[gaps].sum() / areas.sum())
        candidates.append(((extent.start + np.flatnonzero(gaps)).tolist(), missing_fraction))
    return max(candidates, key=lambda candidate: candidate[1])


def find_constant_slices(values: np.ndarray, mask: np.ndarray, box: Box | None = None) -> list[int]:
    """Return the constant slices of `values` in or near `mask` that lie between varying ones.

    The network may interpolate across them, or stop at them and miss the rest of the atrium.
    """
    box = expand_box(box or compute_bounding_box(mask), MARGIN_SLICES, mask.shape)
    for axis, extent in enumerate(box):
        planes, in_box = np.moveaxis(values, axis, 0), np.moveaxis(values[box], axis, 0)
        varying = extent.start + np.flatnonzero((in_box != in_box[:, :1, :1]).any(axis=(1, 2)))
        between = (
            np.setdiff1d(np.arange(varying[0], varying[-1]), varying) if len(varying) else varying
        )
        if constant := [int(k) for k in between if planes[k].min() == planes[k].max()]:
            return constant
    return []
