"""The common variants of the veins: a left common trunk, and accessory veins."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product

import numpy as np

from atriumseg.anatomy.atlas import SIDES, Assignment
from atriumseg.anatomy.names import LEFT_VEINS
from atriumseg.anatomy.protrusions import (
    Protrusion,
    compute_contour_height,
    compute_union,
    refine_contour,
)
from atriumseg.io.parts import Part

# A trunk's undivided length, and an unbranched one's cross-section over the surface's area.
MIN_TRUNK_LENGTH_MM, MIN_UNBRANCHED_TRUNK_FRACTION = 5.0, 0.018
# The direction in which the left veins diverge, and their tips' separation and persistence.
FORK_DIRECTION, MIN_FORK_SEPARATION_MM, MIN_FORK_PERSISTENCE = np.array([0, -0.7, 0.7]), 12.0, 0.6
# The persistence and the bulge above which an unassigned protrusion is an accessory vein.
MIDDLE_VEIN_THRESHOLDS, ACCESSORY_VEIN_THRESHOLDS = (1.2, 2.4), (1.8, 3.2)


def refine_contours(assignment: Assignment, accessory: Sequence[Protrusion] = ()) -> Assignment:
    """Apply `refine_contour` to each part, with the rest and `accessory` as its neighbours."""
    return {
        part: refine_contour(candidate, [*assignment.values(), *accessory])
        for part, candidate in assignment.items()
    }


def split_left_vein(stem: Protrusion, candidates: Sequence[Protrusion]) -> Assignment:
    """Return the two branches of `stem` as the left veins, or {} if they diverge too little."""
    mesh, vertices = stem.coarse_mesh, np.arange(stem.coarse_mesh.vertex_count)
    ends = [
        candidate
        for candidate in candidates
        if stem.inside[candidate.tip] and candidate.persistence > MIN_FORK_PERSISTENCE
    ]
    lower, *_, upper = sorted(
        [stem, stem, *ends], key=lambda candidate: mesh.points[candidate.tip] @ FORK_DIRECTION
    )
    if (mesh.points[upper.tip] - mesh.points[lower.tip]) @ FORK_DIRECTION < MIN_FORK_SEPARATION_MM:
        return {}
    return {
        part: replace(
            candidate,
            height=compute_contour_height(mesh, vertices == candidate.tip, vertices == other.tip),
        )
        for part, candidate, other in ((Part.LSPV, upper, lower), (Part.LIPV, lower, upper))
    }


def find_common_trunk(assignment: Assignment) -> Protrusion | None:
    """Return the left veins' stem if it has its own ostium, well proximal to the bifurcation."""
    if Part.LSPV not in assignment or Part.LIPV not in assignment:
        return None
    upper, lower = assignment[Part.LSPV], assignment[Part.LIPV]
    mesh, both = upper.coarse_mesh, upper.inside | lower.inside
    excluded = compute_union(assignment.values(), mesh)
    trunk = replace(upper, height=compute_contour_height(mesh, both, excluded & ~both))
    is_long = mesh.areas_mm2[trunk.inside & ~both].sum() > MIN_TRUNK_LENGTH_MM * trunk.perimeter_mm
    return trunk if is_long and trunk.inside[both].all() else None


def resolve_left_veins(assignment: Assignment, candidates: Sequence[Protrusion]) -> Assignment:
    """Relabel a single left vein as two branches if it forks, or as a trunk if it is wide."""
    assigned = [part for part in LEFT_VEINS if part in assignment]
    if len(assigned) != 1:
        return assignment
    remaining = assignment.copy()
    stem = remaining.pop(assigned[0])
    if branches := split_left_vein(stem, candidates):
        return refine_contours(remaining | branches)
    is_wide = stem.section_mm2 > MIN_UNBRANCHED_TRUNK_FRACTION * stem.coarse_mesh.areas_mm2.sum()
    return remaining | {Part.LCPV: stem} if is_wide else assignment


def is_between(point: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether `point` is near the middle 80% of the segment from `first` to `second`."""
    direction = second - first
    fraction = (point - first) @ direction / max(direction @ direction, 1e-9)
    return bool(
        0.1 < fraction < 0.9
        and np.linalg.norm(point - first - fraction * direction) < np.linalg.norm(direction)
    )


def find_stems(candidates: Sequence[Protrusion], assignment: Assignment) -> list[Protrusion]:
    """Return the `candidates` that contain an assigned part with all its branches."""
    right = [assignment[part] for part in SIDES["right"] if part in assignment]
    return [
        candidate
        for candidate in candidates
        if candidate.is_whole and any(candidate.inside[part.tip] for part in assignment.values())
        if sum(candidate.inside[vein.tip] for vein in right) < 2
    ]


def find_accessory_veins(
    candidates: Sequence[Protrusion], assignment: Assignment, excluded: Sequence[Protrusion]
) -> list[Protrusion]:
    """Return the prominent `candidates` that lie outside `assignment` and `excluded`."""
    ends = [assignment[part].base_mm for part in SIDES["right"] if part in assignment]
    veins: list[Protrusion] = []
    for candidate in candidates:
        occupied = compute_union([*assignment.values(), *excluded, *veins], candidate.coarse_mesh)
        is_middle = len(ends) == 2 and is_between(candidate.base_mm, *ends)
        persistence, bulge = MIDDLE_VEIN_THRESHOLDS if is_middle else ACCESSORY_VEIN_THRESHOLDS
        if (
            candidate.persistence > persistence
            and candidate.bulge > bulge
            and occupied[candidate.inside].mean() < 0.2
        ):
            veins.append(candidate)
    return veins


def assign_outer_right_veins(
    assignment: Assignment, accessory: list[Protrusion]
) -> tuple[Assignment, list[Protrusion]]:
    """Make the middle one of three right veins the accessory vein, unless it is much larger."""
    for (part, other), candidate in product(permutations(SIDES["right"]), accessory):
        if part not in assignment or other not in assignment:
            break
        is_middle = is_between(
            assignment[part].base_mm, candidate.base_mm, assignment[other].base_mm
        )
        if is_middle and candidate.section_mm2 > 0.7 * assignment[part].section_mm2:
            return assignment | {part: candidate}, [
                assignment[part] if vein is candidate else vein for vein in accessory
            ]
    return assignment, accessory
