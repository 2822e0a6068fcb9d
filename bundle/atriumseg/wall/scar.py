"""Focal scar, thresholded against the wall that pulmonary vein isolation usually spares.

scripts/scar_accuracy.py compares this threshold with its alternatives.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from atriumseg.anatomy.names import Segment
from atriumseg.mesh.graphs import (
    get_half_edges,
    label_components,
    select_ascending_edges,
    select_incident_triangles,
)
from atriumseg.mesh.surface import Surface
from atriumseg.wall.profiles import compute_depths_mm
from atriumseg.wall.protocol import WallProtocol

REFERENCE_SEGMENTS = (Segment.ANTERIOR, Segment.APPENDAGE, Segment.LATERAL, Segment.INFERIOR)
# If those segments have a smaller fraction of the wall, the whole wall is the reference.
MIN_REFERENCE_FRACTION = 0.25
# Samples further out add no contrast, and may be of fat or of another organ.
MAX_DEPTH_MM = 1.0
# The threshold is this percentile of the reference wall, but at most MAX_WALL_SD robust standard
# deviations above the median, so that scar within the reference cannot raise it far.
PERCENTILE, MAX_WALL_SD, IQR_PER_SD = 95, 3.0, 1.349
# So that noise is not scar, it is at least MIN_BLOOD_SD of the blood's standard deviations above
# the median, and MIN_SEED_MM2 of each component lie SEED_BLOOD_SD above (hysteresis thresholding).
MIN_BLOOD_SD, SEED_BLOOD_SD, MIN_SEED_MM2 = 1.0, 2.0, 10.0
# The least relative standard deviation of real blood, for denoised and synthetic scans.
MIN_RELATIVE_SD = 0.05


def project_inner_wall(profiles: np.ndarray) -> np.ndarray:
    """Return the maximum of each of the default protocol's `profiles`, up to MAX_DEPTH_MM."""
    return np.asarray(profiles[:, compute_depths_mm(WallProtocol()) <= MAX_DEPTH_MM].max(axis=1))


def compute_reference_weights(segments: np.ndarray, areas_mm2: np.ndarray) -> np.ndarray:
    """Return `areas_mm2` within the reference wall, and 0 elsewhere."""
    weights = areas_mm2 * np.isin(segments, REFERENCE_SEGMENTS)
    return weights if weights.sum() >= MIN_REFERENCE_FRACTION * areas_mm2.sum() else areas_mm2


def compute_percentiles(values: np.ndarray, weights: np.ndarray, *percents: float) -> list[float]:
    """Return the weighted percentiles of `values`. At least one of `weights` is positive."""
    values, weights = values[weights > 0], weights[weights > 0]
    return list(np.percentile(values, percents, method="inverted_cdf", weights=weights).tolist())


def select_seeded_components(surface: Surface, region: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected components of `region` that have MIN_SEED_MM2 in the mask `seeds`."""
    a, b = select_ascending_edges(
        *get_half_edges(select_incident_triangles(surface.triangles, region))
    )
    labels = label_components(a, b, region)
    seed_areas_mm2 = np.bincount(labels, surface.point_areas_mm2 * seeds)
    return np.asarray(region & (seed_areas_mm2 >= MIN_SEED_MM2)[labels])


@dataclass(frozen=True)
class ScarMap:
    """`ratios` (n,) on `surface` are from `project_inner_wall`, and apply where `valid` is true.

    Scar is where they exceed the reference wall's `median` by more than `excess`, in components
    that also exceed it by `seed_excess`.
    """

    surface: Surface
    ratios: np.ndarray
    valid: np.ndarray
    median: float
    excess: float
    seed_excess: float

    @classmethod
    def from_reference(
        cls,
        surface: Surface,
        ratios: np.ndarray,
        valid: np.ndarray,
        weights: np.ndarray,
        relative_sd: float,
    ) -> Self:
        """`weights` are from `compute_reference_weights`, and `relative_sd` is the blood's."""
        lower, median, upper, top = compute_percentiles(ratios, weights, 25, 50, 75, PERCENTILE)
        excess = min(top - median, MAX_WALL_SD * (upper - lower) / IQR_PER_SD)
        relative_sd = max(relative_sd, MIN_RELATIVE_SD)
        excesses = (max(excess, count * relative_sd) for count in (MIN_BLOOD_SD, SEED_BLOOD_SD))
        return cls(surface, ratios, valid, median, *excesses)

    @property
    def threshold(self) -> float:
        return self.median + self.excess

    @cached_property
    def scar(self) -> np.ndarray:
        """The vertex mask of scar."""
        return self.select_scar(1)

    def select_scar(self, excess_factor: float) -> np.ndarray:
        """Return the vertex mask of scar, with both excesses multiplied by `excess_factor`."""
        region, seeds = (
            self.valid & (self.ratios > self.median + excess_factor * excess)
            for excess in (self.excess, self.seed_excess)
        )
        return select_seeded_components(self.surface, region, seeds)
