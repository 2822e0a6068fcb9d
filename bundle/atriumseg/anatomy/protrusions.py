"""Detect the atrium's protrusions, and the contour at which each widens into the body.

The solution of Poisson's equation with a source at a tip has isolines that encircle the vein, and
falls by ds/P over a length ds of perimeter P. In a cone of half-angle α, the log of the isoline's
radius therefore grows by 2π·sin α per unit decrease.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.mesh.surface import compute_norms

# A peak's minimum height above its saddle. A tube adds 1 per radius of its length.
MIN_PERSISTENCE = 0.35
MAX_TIPS = 16
# A peak with this persistence is a separate vein or branch.
BRANCH_PERSISTENCE = 1.0
# A rounded tip also widens quickly, so a contour must enclose at least this bulge.
HEMISPHERE_BULGE = 2.0
SETBACK_CELLS = 0.6
# Cone half-angles: the first defines an ostium, and the second merges a vein's branches.
OSTIUM_ANGLE, BRANCH_MERGE_ANGLE = np.radians([32, 40])
# Fractions of the surface's area: an ostium's cross-section, and the region distal to it.
SECTION_FRACTION_RANGE, MAX_AREA_FRACTION = (0.002, 0.055), 0.25


@dataclass(frozen=True, eq=False)
class Protrusion:
    """`height` is per coarse vertex, and positive distal to the contour.

    `tip` is a vertex index. `is_whole` is False for a branch that ends at a bifurcation.
    """

    coarse_mesh: CoarseMesh
    tip: int
    persistence: float
    height: np.ndarray
    is_whole: bool = True

    @cached_property
    def inside(self) -> np.ndarray:
        return self.height > 0

    @cached_property
    def distal_half(self) -> np.ndarray:
        return np.asarray(self.height >= np.median(self.height[self.inside]))

    @cached_property
    def area_mm2(self) -> float:
        return float(self.coarse_mesh.areas_mm2[self.inside].sum())

    @cached_property
    def vector_area(self) -> np.ndarray:
        """The outward vector area (3,) that the contour spans, in mm²."""
        return np.asarray(self.coarse_mesh.area_vectors[self.inside].sum(axis=0))

    @cached_property
    def section_mm2(self) -> float:
        return float(np.linalg.norm(self.vector_area))

    @cached_property
    def bulge(self) -> float:
        """The ratio of area to cross-section: 1 for a plane, and 2 for a hemisphere."""
        return self.area_mm2 / max(self.section_mm2, 1e-9)

    @cached_property
    def perimeter_mm(self) -> float:
        return float(np.sqrt(4 * np.pi * self.section_mm2))

    @cached_property
    def height_over_ostium(self) -> np.ndarray:
        """`height`, offset distally because the coarse mesh rounds the corner at an ostium."""
        setback = SETBACK_CELLS * self.coarse_mesh.cell_mm / max(self.perimeter_mm, 1e-9)
        return np.asarray(self.height - min(setback, self.height.max() / 2))

    @cached_property
    def base_mm(self) -> np.ndarray:
        """The contour's centroid."""
        a, b = self.coarse_mesh.half_edges
        return np.asarray(self.coarse_mesh.points[a[self.inside[a] != self.inside[b]]].mean(axis=0))

    @cached_property
    def centroid_mm(self) -> np.ndarray:
        return np.average(self.coarse_mesh.points, 0, self.coarse_mesh.areas_mm2 * self.inside)


def compute_persistence(mesh: CoarseMesh, field: np.ndarray) -> dict[int, float]:
    """Return the persistence of each local maximum of `field`, by vertex index."""
    a, b = mesh.half_edges
    order = field.argsort()
    rank = order.argsort()
    highest = rank.copy()
    np.maximum.at(highest, a, rank[b])
    basin = order[highest]
    while (basin != basin[basin]).any():
        basin = basin[basin]
    a, b = a[basin[a] < basin[b]], b[basin[a] < basin[b]]
    saddles = np.minimum(field[a], field[b])
    descending = (-saddles).argsort()
    pairs = np.column_stack([basin[a], basin[b]])[descending]
    root, persistences = np.arange(mesh.vertex_count), {int(order[-1]): float(np.ptp(field))}
    for first in np.sort(np.unique(pairs @ [mesh.vertex_count, 1], return_index=True)[1]):
        lower, higher = sorted(root[pairs[first]], key=rank.__getitem__)
        if lower != higher:
            root[root == lower] = higher
            persistences[int(lower)] = float(field[lower] - saddles[descending[first]])
    return persistences


def find_tips(mesh: CoarseMesh) -> dict[int, float]:
    """Return the most persistent maxima of the conformal factor of the map to a sphere."""
    persistences = compute_persistence(mesh, mesh.solve_poisson(mesh.curvature))
    persistent = sorted(
        (tip for tip in persistences if persistences[tip] > MIN_PERSISTENCE),
        key=lambda tip: -persistences[tip],
    )
    return {tip: persistences[tip] for tip in persistent[:MAX_TIPS]}


def compute_contour_height(
    mesh: CoarseMesh, sources: np.ndarray, excluded: np.ndarray, half_angle: float = OSTIUM_ANGLE
) -> np.ndarray:
    """Return a field that is 0 on the contour beyond which the wall widens by over `half_angle`.

    It solves Poisson's equation for the vertex mask `sources`. The contour encloses no vertex of
    `excluded`.
    """
    inflow = mesh.areas_mm2 * sources
    solution = mesh.solve_poisson(inflow / inflow.sum())
    order = (-solution).argsort()
    area_fractions = mesh.areas_mm2[order].cumsum() / mesh.areas_mm2.sum()
    sections = compute_norms(mesh.area_vectors.take(order, axis=0).cumsum(axis=0))
    sections = (sections / mesh.areas_mm2.sum()).clip(min=SECTION_FRACTION_RANGE[0])
    is_invalid = (
        excluded[order]
        | (sections > SECTION_FRACTION_RANGE[1])
        | (area_fractions > MAX_AREA_FRACTION)
    )
    last = max(int(is_invalid.argmax()), 1)
    first = min(int(np.searchsorted(inflow[order].cumsum(), 0.95 * inflow.sum())), last - 1)
    costs = (np.log(sections) / 2 + 2 * np.pi * np.sin(half_angle) * solution[order])[first:last]
    bulges = (area_fractions / sections)[first:last]
    min_bulge = min(HEMISPHERE_BULGE, 0.97 * bulges.max())
    best = first + np.where(bulges >= min_bulge, costs, np.inf).argmin()
    return np.asarray(solution - solution[order[best : best + 2]].mean())


def find_protrusions(mesh: CoarseMesh) -> list[Protrusion]:
    """Return one protrusion per tip, and one per branch where several tips have a common stem."""
    persistences, vertices = find_tips(mesh), np.arange(mesh.vertex_count)
    detected: list[Protrusion] = []
    for tip, persistence in persistences.items():
        threshold = min(persistence, BRANCH_PERSISTENCE)
        branch_tips = [t for t in persistences if t != tip and persistences[t] > threshold]
        other_tips = np.isin(vertices, branch_tips)
        height = compute_contour_height(
            mesh, vertices == tip, np.zeros(mesh.vertex_count, bool), BRANCH_MERGE_ANGLE
        )
        if not any(
            protrusion.is_whole and protrusion.inside[tip] and height[protrusion.tip] > 0
            for protrusion in detected
        ):
            highest = max(persistences[t] for t in persistences if height[t] > 0 or t == tip)
            detected.append(Protrusion(mesh, tip, highest, height))
        if (height[other_tips] > 0).any():
            height = compute_contour_height(mesh, vertices == tip, other_tips, BRANCH_MERGE_ANGLE)
            detected.append(Protrusion(mesh, tip, persistence, height, is_whole=False))
    return detected


def compute_union(regions: Iterable[Protrusion], mesh: CoarseMesh) -> np.ndarray:
    """Return the mask of the vertices of `mesh` that are inside any of `regions`."""
    return np.any(
        [np.zeros(mesh.vertex_count, bool), *(protrusion.inside for protrusion in regions)], axis=0
    )


def refine_contour(protrusion: Protrusion, neighbours: Iterable[Protrusion]) -> Protrusion:
    """Recompute the contour from the distal half of `protrusion`, excluding its `neighbours`'."""
    sources = protrusion.distal_half
    excluded = (
        np.any([sources, *(neighbour.distal_half for neighbour in neighbours)], axis=0) & ~sources
    )
    return replace(
        protrusion, height=compute_contour_height(protrusion.coarse_mesh, sources, excluded)
    )
