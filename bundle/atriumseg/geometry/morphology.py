"""Morphological operations on 3D boolean masks."""

import numpy as np
from scipy import ndimage

from atriumseg.geometry.components import Components
from atriumseg.geometry.image import compute_bounding_box


def keep_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest connected component of the non-empty `mask`."""
    box = compute_bounding_box(mask)
    components = Components(mask[box])
    largest = np.zeros_like(mask)
    largest[box] = components.build_mask(components.is_largest)
    return largest


def find_boundary_voxels(mask: np.ndarray) -> np.ndarray:
    """Return the indices (n, 3) of the voxels of `mask` that share a face with the background."""
    return np.argwhere(mask & ~ndimage.binary_erosion(mask))
