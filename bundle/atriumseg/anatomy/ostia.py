"""The contour between a labelled region and the rest of the surface, and its size."""

from dataclasses import dataclass

import numpy as np

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.mesh.graphs import apply_smoothing

FERET_ANGLES = np.radians(np.arange(0, 180, 3))


@dataclass(frozen=True)
class Ostium:
    """`contour` (n, 3) holds unordered points. `vector_area` (3,) points toward the region."""

    contour: np.ndarray
    vector_area: np.ndarray

    @classmethod
    def from_region(cls, mesh: CoarseMesh, region: np.ndarray) -> Ostium | None:
        """Return the ostium of the fine vertex mask `region`, or None if it has no boundary."""
        surface, (a, b) = mesh.fine, mesh.fine_half_edges
        level = apply_smoothing(mesh.fine_mean_operator, region.astype(np.float32), 3) - 0.5
        inside = level > 0
        if not len(crossing := np.flatnonzero(inside[a] & ~inside[b])):
            return None
        a, b = a[crossing], b[crossing]
        fraction = (level[a] / (level[a] - level[b]))[:, None]
        contour = (1 - fraction) * surface.points[a] + fraction * surface.points[b]
        return cls(contour, mesh.fine.point_area_vectors.compress(region, axis=0).sum(axis=0))

    @property
    def area_mm2(self) -> float:
        return float(np.linalg.norm(self.vector_area))

    @property
    def normal(self) -> np.ndarray:
        return self.vector_area / max(self.area_mm2, 1e-9)

    @property
    def centre_mm(self) -> np.ndarray:
        return np.asarray(self.contour.mean(axis=0))

    @property
    def diameters_mm(self) -> tuple[float, float]:
        """The maximum and minimum Feret diameters in the ostium's plane."""
        plane = np.linalg.svd(self.normal[None])[2][1:]
        widths = np.ptp(
            self.contour @ plane.T @ [np.cos(FERET_ANGLES), np.sin(FERET_ANGLES)], axis=0
        )
        return float(widths.max()), float(widths.min())

    def sample_cap(self, step_mm: float) -> np.ndarray:
        """Return points (n, 3) at most `step_mm` apart on the rays from centre to contour."""
        radius_mm = np.linalg.norm(self.contour - self.centre_mm, axis=1).max()
        sample_count = int(radius_mm / step_mm) + 2
        return np.linspace(self.centre_mm, self.contour, sample_count).reshape(-1, 3)
