"""Intensity profiles across the wall, and their projection to one value per vertex.

Profiles have shape (vertices, depths). The last depth is one step beyond the protocol's range.
"""

import numpy as np
from nibabel.affines import apply_affine

from atriumseg.geometry.image import Image
from atriumseg.wall.protocol import WallProtocol

STEP_MM = 0.5
# From this depth outward, a ratio below GAP_RATIO is fat or pericardium outside the wall.
GAP_FROM_MM, GAP_RATIO = 1.0, 0.9
# From this depth outward, a monotonic rise belongs to an adjacent structure.
FLANK_FROM_MM = 1.5


def compute_depths_mm(protocol: WallProtocol) -> np.ndarray:
    """Return the sample depths in mm, positive outward."""
    inner, outer = protocol.depth_mm
    step_count = int(np.ceil((outer - inner) / STEP_MM))
    return np.append(np.linspace(inner, outer, step_count + 1), outer + STEP_MM)


def compute_sample_coordinates(
    image: Image, points_mm: np.ndarray, normals: np.ndarray, depths_mm: np.ndarray
) -> np.ndarray:
    """Return the voxel coordinates (3, n, depths) along `normals` (n, 3) from `points_mm`."""
    to_index = np.linalg.inv(image.affine)
    starts, steps = apply_affine(to_index, points_mm).T, to_index[:3, :3] @ normals.T
    return np.asarray(starts[..., None] + steps[..., None] * depths_mm)


def suppress_adjacent_tissue(profiles: np.ndarray, depths_mm: np.ndarray) -> np.ndarray:
    """Clip each profile beyond the wall's end, to exclude structures such as the aortic wall."""
    rows = profiles.T.copy()
    rising = np.ones(rows.shape, bool)
    for k in reversed(range(len(depths_mm) - 1)):
        rising[k] = rising[k + 1] & (rows[k + 1] > rows[k])
    upper_bound = np.full(len(profiles), np.inf, rows.dtype)
    for k in range(np.searchsorted(depths_mm, GAP_FROM_MM), len(depths_mm)):
        is_wall_end = (rows[k] < GAP_RATIO) | (rising[k] & (depths_mm[k] >= FLANK_FROM_MM))
        rows[k] = np.minimum(rows[k], upper_bound)
        upper_bound = np.where(is_wall_end, rows[k], upper_bound)
    return rows.T


def project_profiles(profiles: np.ndarray, protocol: WallProtocol) -> np.ndarray:
    """Return the maximum or the mean of each profile, as the protocol specifies."""
    if "neighbours" in protocol.corrections:
        profiles = suppress_adjacent_tissue(profiles, compute_depths_mm(protocol))
    wall_samples = profiles[:, :-1]
    return np.asarray(
        wall_samples.max(axis=1) if protocol.projection == "max" else wall_samples.mean(axis=1)
    )
