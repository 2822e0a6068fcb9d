"""Training examples for the pose model: augmented and truncated atria, and negative shapes."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from atriumseg.geometry.patient_grid import resample_to_patient_axes
from atriumseg.qc.shape import Shape, compute_shape

GRID_SIZE = 40
CELL_MM = np.array([3.8, 3.0, 3.4])
POINTS_MM = (
    ((np.indices((GRID_SIZE,) * 3).T - (GRID_SIZE - 1) / 2) * CELL_MM).swapaxes(0, 2).astype("f4")
)
# The radius of a morphological opening, and the length of vein that is retained beyond it.
VEIN_SHORTENINGS_MM = ((6, 6), (9, 6), (10, 2.5))
VERSION_PROBABILITIES = (0.55, 0.2, 0.15, 0.1)
# A grid with room for a large atrium in any rotation, and for a leak beside it.
WIDE_GRID_SIZE, WIDE_CELL_MM = 52, 3.2
WIDE_POINTS_MM = WIDE_CELL_MM * (
    np.moveaxis(np.indices((WIDE_GRID_SIZE,) * 3, "f4"), 0, -1) - (WIDE_GRID_SIZE - 1) / 2
)
LEAK_PROBABILITY = 0.4


@dataclass(frozen=True)
class SourceMask:
    """Occupancies on the patient's axes: the original mask, then ones with shorter veins."""

    versions: list[np.ndarray]
    cell_mm: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray, affine: np.ndarray) -> SourceMask:
        occupancy, grid = resample_to_patient_axes(mask, affine)
        versions, depth_mm = (
            [occupancy],
            ndimage.distance_transform_edt(occupancy > 0.5, grid[0, 0]),
        )
        for ball_mm, retained_mm in VEIN_SHORTENINGS_MM:
            radius_mm = min(ball_mm, 0.8 * depth_mm.max())
            distance_mm = ndimage.distance_transform_edt(depth_mm < radius_mm, grid[0, 0])
            versions.append(occupancy * (distance_mm < radius_mm + retained_mm))
        return cls(versions, np.diag(grid)[:3])

    def get_original_shape(self, version: int = 0) -> Shape:
        return compute_shape(self.versions[version], self.cell_mm)

    def sample_occupancy(self, version: int, points_mm: np.ndarray) -> np.ndarray:
        """Interpolate a version at `points_mm` (..., 3), which are relative to its centre."""
        occupancy = self.versions[version]
        grid = (points_mm / (self.cell_mm * occupancy.shape / 2)).astype("f4")
        return F.grid_sample(
            torch.from_numpy(occupancy)[None, None],
            torch.from_numpy(grid).flip(-1)[None],
            align_corners=False,
        )[0, 0].numpy()

    def sample_true_scale_shape(self, rng: Generator) -> tuple[Shape, bool]:
        """Return the shape at its true scale, rotated by up to 40°, and whether it has a leak."""
        rotation = Rotation.from_rotvec(sample_direction(rng) * rng.uniform(0, 40), degrees=True)
        points_mm = WIDE_POINTS_MM @ rotation.as_matrix().astype("f4")
        values = self.sample_occupancy(
            rng.choice(len(self.versions), p=VERSION_PROBABILITIES), points_mm
        )
        if has_leak := rng.random() < LEAK_PROBABILITY:
            values = add_leak(values, rng)
        return compute_shape(values, np.full(3, WIDE_CELL_MM)), has_leak

    def sample_augmented_shape(self, rng: Generator) -> Shape:
        """Return the shape rotated by up to 35° and warped, and at random roughened or cut."""
        version = rng.choice(len(self.versions), p=VERSION_PROBABILITIES)
        angles = rng.triangular(-1, 0, 1, 3) * (28, 28, 35)
        matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        matrix = matrix + 0.12 * rng.triangular(-1, 0, 1, (3, 3))
        points_mm = POINTS_MM + rng.uniform(0, 7) * sample_smooth_noise(rng, 5, 3)
        values = self.sample_occupancy(version, points_mm @ matrix.astype("f4"))
        if rng.random() < 0.3:  # perturb the outline, as in an inaccurate mask
            blurred = ndimage.gaussian_filter(values, rng.uniform(0.5, 1.3))
            noise = sample_smooth_noise(rng, 9, 1)[..., 0]
            values = (3 * (blurred - 0.5 + 0.15 * noise) + 0.5).clip(0, 1) * (blurred > 0.1)
        if rng.random() < 0.2:
            height = POINTS_MM[..., rng.choice(3, p=[0.2, 0.2, 0.6])] * rng.choice([-1, 1])
            values = values * (height <= np.quantile(height[values > 0.5], rng.uniform(0.6, 1)))
        return compute_shape(values, CELL_MM)


def sample_direction(rng: Generator) -> np.ndarray:
    direction = rng.standard_normal(3, "f4")
    return np.asarray(direction / np.linalg.norm(direction))


def add_leak(values: np.ndarray, rng: Generator) -> np.ndarray:
    """Attach a capsule, from a ball to a tube, to the wall of `values` on the wide grid."""
    inside_mm, direction = WIDE_POINTS_MM[values > 0.5], sample_direction(rng)
    offsets_mm = inside_mm - inside_mm.mean(axis=0)
    along_mm = offsets_mm @ direction
    off_axis_mm = np.linalg.norm(offsets_mm - along_mm[:, None] * direction, axis=1)
    wall_mm = inside_mm[(along_mm - 2 * off_axis_mm).argmax()]
    radius_mm = rng.uniform(7, 23)
    offsets_mm = WIDE_POINTS_MM - (wall_mm + rng.uniform(0, 0.8) * radius_mm * direction)
    along_mm = (offsets_mm @ direction).clip(0, rng.uniform(0, 2.5) * (24 - radius_mm))
    distance_mm = np.linalg.norm(offsets_mm - along_mm[..., None] * direction, axis=-1)
    return np.maximum(values, (0.5 + (radius_mm - distance_mm) / WIDE_CELL_MM).clip(0, 1))


def sample_smooth_noise(rng: Generator, knot_count: int, channels: int) -> np.ndarray:
    """Return noise (GRID_SIZE³, `channels`), interpolated from `knot_count` knots per axis."""
    coarse = torch.from_numpy(
        rng.standard_normal((1, channels, knot_count, knot_count, knot_count), "f4")
    )
    fine = F.interpolate(coarse, (GRID_SIZE,) * 3, mode="trilinear", align_corners=True)
    return fine[0].permute(1, 2, 3, 0).numpy()


def sample_negative_shape(rng: Generator) -> Shape:
    """Return an ellipsoid, a cylinder or a box, at random warped or crossed by rods."""
    points_mm = POINTS_MM + rng.choice([0, 0, 3, 6]) * sample_smooth_noise(rng, 4, 3)
    rotation = Rotation.random(random_state=rng).as_matrix() if rng.random() < 0.6 else np.eye(3)
    x, y, z = abs(points_mm @ (rotation / rng.uniform(18, 34, 3)).astype("f4")).transpose(
        3, 0, 1, 2
    )
    radial = np.hypot(x, y)
    radius = [np.hypot(radial, z), np.maximum(radial, z), np.maximum(np.maximum(x, y), z)]
    inside = radius[rng.choice(3, p=[0.6, 0.2, 0.2])] < 1
    for _ in range(rng.choice([0, 0, 1, 2, 4])):
        direction = np.eye(3)[rng.integers(3)] if rng.random() < 0.3 else rng.normal(size=3)
        along = points_mm @ (direction / np.linalg.norm(direction)).astype("f4")
        rod = (points_mm**2).sum(axis=-1) - along**2 < rng.uniform(5, 9) ** 2
        inside |= rod & (along > -rng.choice([0, 48])) & (along < 48)
    return compute_shape(inside.astype("f4"), CELL_MM)
