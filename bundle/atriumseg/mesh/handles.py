"""Remove a mask's handles, such as an appendage that is fused to the adjacent vein."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from atriumseg.geometry.components import Components, fill_cavities
from atriumseg.geometry.image import Box, compute_bounding_box
from atriumseg.mesh.topology import compute_euler_number, deform_homotopically

RANK_COUNT = 12
# A cut that removes a larger fraction of the mask passes through the body, as beside a pinhole.
MAX_CUT_FRACTION = 0.003
MAX_PLUG_FRACTION = 0.1  # a plug's maximum size, as a fraction of such a cut
FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)


def find_confident_core(solid: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return the largest superlevel component around the `confidence` maximum with no handle."""
    seed = np.unravel_index(np.where(solid, confidence, -np.inf).argmax(), solid.shape)
    for level in np.quantile(confidence[solid], [0.02, 0.06, 0.15, 0.3, 0.6, 0.9]):
        labels, _ = ndimage.label(solid & (confidence >= level))
        if compute_euler_number(core := fill_cavities(labels == labels[seed])) == 1:
            return core
    core = np.zeros_like(solid)
    core[seed] = True
    return core


def grow_from_core(solid: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Grow the core within `solid` by descending `confidence`, preserving its topology."""
    core = find_confident_core(solid, confidence)
    remainder, rank = solid & ~core, np.zeros(solid.shape, np.uint8)
    bin_edges = np.quantile(confidence[remainder], np.linspace(1, 0, RANK_COUNT + 1)[1:-1] ** 2)
    rank[remainder] = np.digitize(confidence[remainder], bin_edges)
    return deform_homotopically(core, solid, rank)


def find_tunnel_plugs(solid: np.ndarray, max_voxel_count: float) -> np.ndarray:
    """Return the voxels that close each tunnel at its narrowest, up to `max_voxel_count` each."""
    rank = -ndimage.distance_transform_cdt(~solid, "taxicab").clip(max=RANK_COUNT)
    labels, _ = ndimage.label(
        deform_homotopically(np.ones_like(solid), solid, rank) & ~solid, FULL_CONNECTIVITY
    )
    return np.asarray(
        (np.bincount(labels.ravel()) <= max_voxel_count)[labels] & ~solid & (labels > 0)
    )


def cut_handles(solid: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Cut or plug the handles of `solid`, a single component with no cavity."""
    grown = grow_from_core(solid, confidence)
    if (removed_count := np.count_nonzero(solid & ~grown)) > MAX_CUT_FRACTION * np.count_nonzero(
        solid
    ):
        solid = fill_cavities(solid | find_tunnel_plugs(solid, MAX_PLUG_FRACTION * removed_count))
        grown = solid if compute_euler_number(solid) == 1 else grow_from_core(solid, confidence)
    if not (cut := solid & ~grown).any():
        return grown
    # Widen the cut, or its sides would touch at voxel corners and fuse again under smoothing.
    gap = ndimage.binary_dilation(cut) & (confidence <= confidence[cut].max())
    return deform_homotopically(grown, grown & ~gap)


def remove_handles(mask: np.ndarray, get_confidence: Callable[[Box], np.ndarray]) -> np.ndarray:
    """Fill the cavities of `mask`, and cut each handle where its confidence is lowest.

    `get_confidence(box)` returns per-voxel values on any scale. It is called only if there is a
    handle.
    """
    solid = fill_cavities(mask)
    if compute_euler_number(solid) == len(Components(solid).sizes):
        return solid
    labels, count = ndimage.label(solid)
    for label in range(1, count + 1):
        box = compute_bounding_box(labels == label)
        if compute_euler_number(component := np.ascontiguousarray(labels[box] == label)) < 1:
            solid[box] = solid[box] & ~component | cut_handles(component, get_confidence(box))
    return fill_cavities(solid, 2)  # the connectivity under which marching cubes sees cavities
