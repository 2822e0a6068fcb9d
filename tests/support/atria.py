"""A left atrium phantom with known veins, ostia and valve, and its common variants."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec

RADII = np.array([33.0, 21.0, 28.0])


def normalise_vector(*vector):
    return np.array(vector) / np.linalg.norm(vector)


class Tube(NamedTuple):
    """A cylinder with round ends, in LPS millimetres."""

    start: np.ndarray
    end: np.ndarray
    radius: float

    def contains(self, points):
        axis = self.end - self.start
        fraction = ((points - self.start) @ axis / (axis @ axis)).clip(0, 1)
        return np.linalg.norm(points - self.start - fraction[:, None] * axis, axis=1) < self.radius


def make_tube(base_direction, direction, radius, length=18):
    """Return a tube that starts just inside the wall, at `base_direction` from the centre."""
    wall_mm = normalise_vector(*base_direction) / np.linalg.norm(
        normalise_vector(*base_direction) / RADII
    )
    return Tube(
        wall_mm - 7 * normalise_vector(*direction),
        wall_mm + length * normalise_vector(*direction),
        radius,
    )


DEFAULT_TUBES = {
    "lspv": make_tube((0.55, 0.25, 0.8), (0.7, 0.05, 0.7), 7.0),
    "lipv": make_tube((0.75, 0.55, 0.2), (0.75, 0.65, 0), 6.0),
    "rspv": make_tube((-0.85, -0.1, 0.5), (-0.85, -0.25, 0.45), 8.0),
    "ripv": make_tube((-0.85, 0.45, -0.25), (-0.75, 0.6, -0.2), 6.5),
    "laa": make_tube((0.7, -0.45, 0.5), (0.55, -0.7, 0.45), 7.5),
}
VALVE_NORMAL = normalise_vector(0.7, -0.55, -0.45)
# The valve plane's offset, as a fraction of that of the parallel tangent plane.
VALVE_DEPTH = 0.8
VALVE_MM = VALVE_DEPTH * np.linalg.norm(RADII * VALVE_NORMAL)
VALVE_MM2 = np.pi * RADII.prod() / np.linalg.norm(RADII * VALVE_NORMAL) * (1 - VALVE_DEPTH**2)


def make_trunk_variant(length):
    """Return tubes whose left veins branch from a common trunk of `length` mm."""
    trunk = make_tube((0.7, 0.42, 0.5), (0.78, 0.45, 0.4), 10.0, length)
    upper, lower = (
        trunk.end + 24 * normalise_vector(0.55, -0.1, 0.8),
        trunk.end + 24 * normalise_vector(0.65, 0.7, -0.3),
    )
    branches = {"lspv": Tube(trunk.end, upper, 6.0), "lipv": Tube(trunk.end, lower, 5.5)}
    return DEFAULT_TUBES | branches | {"lcpv": trunk}


VARIANTS = {
    "usual": DEFAULT_TUBES,
    "trunk": make_trunk_variant(10),
    "middle": DEFAULT_TUBES
    | {
        "rspv": make_tube((-0.75, -0.15, 0.65), (-0.75, -0.3, 0.6), 7.0),
        "rmpv": make_tube((-1, 0.15, 0.12), (-1, 0.15, 0.1), 4.0),
        "ripv": make_tube((-0.8, 0.45, -0.4), (-0.7, 0.6, -0.35), 6.0),
    },
}


def make_atrium(tubes=DEFAULT_TUBES, spacing=(0.9, 0.9, 1.25), axes=None, rotation=None):
    """Return a mask and its affine. The columns of `axes` are the grid's directions.

    `rotation` (3, 3) rotates the anatomy.
    """
    shape = np.ceil(140 / np.array(spacing)).astype(int)
    matrix = (np.eye(3) if axes is None else axes) * spacing
    affine = from_matvec(matrix, -matrix @ (shape - 1) / 2)
    points = apply_affine(affine, np.indices(shape).reshape(3, -1).T)
    points = points if rotation is None else points @ rotation
    candidates = np.flatnonzero((abs(points) < (68, 50, 56)).all(axis=1))
    points, mask = points[candidates], np.zeros(shape, bool)
    is_in_body = (((points / RADII) ** 2).sum(axis=1) < 1) & (points @ VALVE_NORMAL < VALVE_MM)
    mask.flat[candidates] = np.any(
        [is_in_body, *(tube.contains(points) for tube in tubes.values())], axis=0
    )
    return mask, affine
