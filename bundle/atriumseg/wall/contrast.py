"""Whether the wall has the contrast of late gadolinium enhancement (LGE).

In LGE the wall is about as bright as the blood, or a thin layer that is brighter. In bright-blood
scans and angiograms it is dark, and high ratios come from uneven blood or from adjacent tissue.
"""

import numpy as np

from atriumseg.geometry.filters import interpolate_trilinear
from atriumseg.geometry.image import Image
from atriumseg.mesh.surface import Surface
from atriumseg.wall.profiles import STEP_MM, compute_sample_coordinates
from atriumseg.wall.protocol import STANDARD_RATIOS

MIN_BORDER_RATIO, MIN_LAYER_PERCENT = 0.91, 2.0
POINT_STRIDE = 4
BLOOD_DEPTH_MM = -4.0
DEPTHS_MM = np.arange(BLOOD_DEPTH_MM, 6.1, STEP_MM)
# A layer peaks within these depths. Between it and the blood, no sample is below MIN_PATH_RATIO.
PEAK_DEPTHS_MM, MIN_PATH_RATIO = (-1.0, 0.5), 0.85


def sample_profiles(surface: Surface, scan: Image, vertex_indices: np.ndarray) -> np.ndarray:
    """Return the intensities (vertices, DEPTHS_MM) along the normals at `vertex_indices`."""
    coordinates = compute_sample_coordinates(
        scan, surface.points[vertex_indices], surface.normals[vertex_indices], DEPTHS_MM
    )
    return interpolate_trilinear(scan.array, coordinates)


def compute_border_ratio(profiles: np.ndarray) -> float:
    """Return the median of the intensity on the outline divided by that of the adjacent blood."""
    blood, border = profiles[:, 0], profiles[:, np.searchsorted(DEPTHS_MM, 0)]
    return float(np.median(border / np.where(blood > 0, blood, np.inf)))


def find_enhanced_layers(profiles: np.ndarray) -> np.ndarray:
    """Return which profiles rise from the blood to a peak, with no dark gap, and fall again."""
    first, last = np.searchsorted(DEPTHS_MM, PEAK_DEPTHS_MM)
    peak_index = first + profiles[:, first : last + 1].argmax(axis=1)
    is_inner = np.arange(len(DEPTHS_MM)) <= peak_index[:, None]
    peak = profiles[np.arange(len(profiles)), peak_index]
    blood = profiles[:, : first // 2].mean(axis=1)
    has_no_gap = profiles.min(axis=1, where=is_inner, initial=np.inf) > MIN_PATH_RATIO * blood
    falls = profiles.min(axis=1, where=~is_inner, initial=np.inf) < blood
    return np.asarray((peak > STANDARD_RATIOS[0] * blood) & has_no_gap & falls)


def measure_contrast(
    surface: Surface, scan: Image, counted: np.ndarray, iir: np.ndarray
) -> tuple[float, float]:
    """Return the border ratio, and the percentage of the `counted` area with an enhanced layer.

    One profile is noisy, so a layer counts only where the denoised ratio `iir` confirms it.
    """
    vertex_indices = np.flatnonzero(counted)[::POINT_STRIDE]
    profiles = sample_profiles(surface, scan, vertex_indices)
    layers = find_enhanced_layers(profiles) & (iir[vertex_indices] > STANDARD_RATIOS[0])
    layer_fraction = np.average(layers, weights=surface.point_areas_mm2[vertex_indices])
    return compute_border_ratio(profiles), 100 * float(layer_fraction)


def has_lge_contrast(surface: Surface, scan: Image, counted: np.ndarray, iir: np.ndarray) -> bool:
    """Return whether the `counted` wall is about as bright as blood, or has an enhanced layer."""
    border_ratio, layer_percent = measure_contrast(surface, scan, counted, iir)
    return border_ratio >= MIN_BORDER_RATIO or layer_percent >= MIN_LAYER_PERCENT
