"""Find the region of the mask with the highest uncertainty."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from atriumseg.geometry.image import Image, compute_bounding_box, compute_box_affine
from atriumseg.geometry.morphology import find_boundary_voxels, keep_largest_component

SAMPLE_MM, WINDOW_MM = 2.5, 12.5


def find_max_uncertainty_mm(probabilities: Image) -> np.ndarray | None:
    """Return the LPS position on the outline with the most expected errors within WINDOW_MM.

    Every boundary has probabilities near 0.5, so a window is needed to find where they cluster.
    """
    step = np.maximum(np.round(SAMPLE_MM / probabilities.spacing_mm), 1).astype(int)
    sample = probabilities.array[:: step[0], :: step[1], :: step[2]]
    if not (sample > 0.5).any():
        return None
    radius = np.round(WINDOW_MM / 2 / (step * probabilities.spacing_mm) - 0.5).astype(int)
    box = compute_bounding_box(sample > 0.5, radius)
    values = sample[box]
    error_density = ndimage.uniform_filter(
        np.minimum(values, 1 - values), 2 * radius + 1, mode="constant"
    )
    # A window that spans two walls has its maximum between them, so only the outline competes.
    outline = find_boundary_voxels(keep_largest_component(values > 0.5))
    index = outline[error_density[*outline.T].argmax()]
    return np.asarray(
        apply_affine(compute_box_affine(probabilities.affine @ np.diag([*step, 1]), box), index)
    )
