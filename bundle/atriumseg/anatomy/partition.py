"""Partition the surface into the body, the named veins and the appendage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atriumseg.anatomy.atlas import (
    SIDES,
    Assignment,
    compute_features,
    enumerate_assignments,
    load_atlas,
)
from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.names import LEFT_VEINS
from atriumseg.anatomy.protrusions import (
    HEMISPHERE_BULGE,
    Protrusion,
    find_protrusions,
    refine_contour,
)
from atriumseg.anatomy.variants import (
    assign_outer_right_veins,
    find_accessory_veins,
    find_common_trunk,
    find_stems,
    is_between,
    refine_contours,
    resolve_left_veins,
)
from atriumseg.io.parts import Part

# The margin required over the best conflicting assignment.
MIN_LOG_ODDS_MARGIN = 2.0
# The bulge below which a protrusion is too shallow to have an ostium. The body has convex corners
# at the superior parts, where a contour cuts off up to a hemisphere if the part is absent.
MIN_BULGE = 1.8
MIN_SUPERIOR_BULGE = HEMISPHERE_BULGE + 0.05
SUPERIOR_PARTS = (Part.LAA, Part.LSPV, Part.RSPV)
MIN_VEIN_HEIGHT = -0.8  # of a vein's base above the centroid, in standard deviations
# Fractions of the surface's area: a part's area, then the cross-sections of ostia.
MIN_PART_FRACTION, MIN_TRUNK_FRACTION, MAX_VEIN_FRACTION = 0.009, 0.012, 0.042


@dataclass(frozen=True)
class Partition:
    """Labelled protrusions. Where `regions` overlap, the greater height over the ostium wins."""

    regions: list[tuple[Part, Protrusion]]
    uncertain: frozenset[Part]


def find_ambiguous_parts(
    best: Assignment, alternatives: Sequence[Assignment], accessory: Sequence[Protrusion]
) -> set[Part]:
    """Return the parts that any of `alternatives` assigns differently from `best`.

    Another tip of the same vein, of the same trunk or of a middle vein is not a conflict.
    """
    compatible = {part: protrusion.inside for part, protrusion in best.items()}
    if Part.LCPV in best:
        compatible |= dict.fromkeys(LEFT_VEINS, best[Part.LCPV].inside)
    if all(part in best for part in SIDES["right"]):
        ends = [best[part].base_mm for part in SIDES["right"]]
        for vein in accessory:
            if is_between(vein.base_mm, *ends):
                compatible |= {part: compatible[part] | vein.inside for part in SIDES["right"]}
    exempt = {Part.LCPV, *(LEFT_VEINS if Part.LCPV in best else ())}
    return {
        part
        for alternative in alternatives
        for part in compatible
        if (
            not compatible[part][alternative[part].tip]
            if part in alternative
            else part not in exempt
        )
    }


def is_shallow(part: Part, protrusion: Protrusion) -> bool:
    """Return whether the bulge of `protrusion` is too small for `part` to have an ostium."""
    return protrusion.bulge < (MIN_SUPERIOR_BULGE if part in SUPERIOR_PARTS else MIN_BULGE)


def find_atypical_parts(assignment: Assignment, had_both_left_veins: bool) -> set[Part]:
    """Return parts that are too small, include their antrum, or may be one forked vein.

    `had_both_left_veins` means that the atlas itself assigned both left veins.
    """
    atypical = set()
    for part, protrusion in assignment.items():
        area_fraction, section_fraction = (
            np.array([protrusion.area_mm2, protrusion.section_mm2])
            / protrusion.coarse_mesh.areas_mm2.sum()
        )
        is_antrum = section_fraction > MAX_VEIN_FRACTION and part not in (Part.LAA, Part.LCPV)
        if is_shallow(part, protrusion) or area_fraction < MIN_PART_FRACTION or is_antrum:
            atypical.add(part)
        if part == Part.LCPV and section_fraction < MIN_TRUNK_FRACTION and not had_both_left_veins:
            atypical |= {part, *LEFT_VEINS}
    return atypical


def partition_surface(mesh: CoarseMesh) -> Partition:
    """Detect the protrusions of `mesh`, and assign them to parts with the atlas."""
    candidates = find_protrusions(mesh)
    if not candidates:
        return Partition([], frozenset())
    features = compute_features(candidates, np.eye(3))
    left, right = (
        sorted(
            enumerate_assignments(candidates, features, side, load_atlas()),
            key=lambda pair: -pair[0],
        )
        for side in SIDES
    )
    best = left[0][1] | right[0][1]
    alternatives = [
        assignment | opposite[0][1]
        for ranked, opposite in ((left, right), (right, left))
        for log_odds, assignment in ranked
        if log_odds > ranked[0][0] - MIN_LOG_ODDS_MARGIN
    ]
    superior = [
        candidate
        for candidate, height in zip(candidates, features[:, 2], strict=True)
        if height > MIN_VEIN_HEIGHT
    ]
    best, accessory = assign_outer_right_veins(
        best, find_accessory_veins(superior, best, find_stems(candidates, best))
    )
    had_both_left_veins = all(part in best for part in LEFT_VEINS)
    best = resolve_left_veins(refine_contours(best, accessory), candidates)
    if trunk := find_common_trunk(best):
        best[Part.LCPV] = trunk
    # Add the branches that leave before the ostium.
    accessory += find_accessory_veins(superior, best, accessory)
    accessory = [refine_contour(candidate, [*best.values(), *accessory]) for candidate in accessory]
    # A shallow vein keeps its label, since the antrum and the opening are placed by it.
    if Part.LAA in best and is_shallow(Part.LAA, best[Part.LAA]):
        del best[Part.LAA]
    regions = [*best.items(), *((Part.ACCESSORY_VEIN, candidate) for candidate in accessory)]
    uncertain = find_atypical_parts(best, had_both_left_veins)
    uncertain |= find_ambiguous_parts(best, alternatives, accessory)
    return Partition(regions, frozenset(uncertain))


def compute_part_labels(mesh: CoarseMesh, partition: Partition) -> np.ndarray:
    """Return the `part` label of each fine vertex."""
    heights = np.column_stack(
        [
            np.zeros(mesh.vertex_count),
            *(protrusion.height_over_ostium for _, protrusion in partition.regions),
        ]
    )
    parts = np.array([Part.BODY, *(part for part, _ in partition.regions)], np.int32)
    heights = mesh.prolong_values(heights)
    # The trunk's branches take precedence over it.
    heights[:, parts == Part.LCPV] = heights[:, parts == Part.LCPV].clip(max=1e-9)
    return np.asarray(parts[heights.argmax(axis=1)])
