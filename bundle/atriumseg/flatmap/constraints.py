"""Position constraints that map the annulus, holes and segment borders to the standard layout."""

import numpy as np
from scipy.spatial import KDTree

from atriumseg.anatomy.antra import ANTRUM_VEINS
from atriumseg.anatomy.names import Segment
from atriumseg.flatmap import layout
from atriumseg.flatmap.contours import (
    Contour,
    find_cyclic_range,
    find_cyclic_runs,
    select_border_triangles,
    trace_contours,
)
from atriumseg.io.parts import Part
from atriumseg.mesh.surface import Surface
from atriumseg.support.errors import AtriumsegError

VALVE = len(Segment)
CURVED_REGIONS = (Segment.LEFT_ANTRUM, Segment.RIGHT_ANTRUM, Segment.APPENDAGE, VALVE)
# Every straight border belongs to one of these segments.
STRAIGHT_SEGMENTS = (Segment.POSTERIOR, Segment.SEPTAL, Segment.LATERAL)
# A hole with no standard position shrinks to MAX_HOLE_SCALE of its unconstrained size, or to its
# true size in a disc of DISC_RADIUS_MM if that is smaller.
MAX_HOLE_SCALE, DISC_RADIUS_MM = 0.8, 100.0
PHASES = np.arange(72) / 72

Anchors = list[tuple[int, float]]


def warp_fractions(fractions: np.ndarray, anchors: Anchors) -> np.ndarray:
    """Warp a contour's arc `fractions` piecewise linearly through `anchors` (edge, fraction)."""
    edges, targets = map(np.array, zip(*anchors, strict=True))
    fractions = (fractions - fractions[edges[0]]) % 1
    source_knots = np.append(fractions[edges], 1)
    target_knots = np.append((targets - targets[0]) % 1, 1)
    if (np.diff(source_knots) <= 0).any():
        raise AtriumsegError("its segments are not in the standard cyclic order")
    return np.asarray(targets[0] + np.interp(fractions, source_knots, target_knots))


def warp_with_optional_anchors(
    fractions: np.ndarray, anchors: Anchors, optional: Anchors
) -> np.ndarray:
    """Warp `fractions`, and ignore the `optional` anchors if they are out of cyclic order."""
    try:
        return warp_fractions(fractions, anchors + optional)
    except AtriumsegError:
        return warp_fractions(fractions, anchors)


def align_to_outline(
    outline: layout.Outline, fractions: np.ndarray, unconstrained_uv: np.ndarray
) -> np.ndarray:
    """Return the coordinates on `outline`, with the phase that best fits `unconstrained_uv`."""
    candidates = outline.interpolate(fractions[::4] + PHASES[:, None]) - outline.centre
    centred_uv = unconstrained_uv[::4] - unconstrained_uv.mean()
    scores = (candidates * centred_uv.conj()).real.sum(axis=1)
    return outline.interpolate(fractions + PHASES[scores.argmax()])


def fit_inner_ellipse(contour_uv: np.ndarray, contour_mm: np.ndarray) -> layout.Outline:
    """Return an ellipse inside the hole at `contour_uv` (n,). `contour_mm` is (n, 3)."""
    true_scale = np.sqrt(contour_mm.var(axis=0).sum() / (contour_uv.var() + 1e-12)) / DISC_RADIUS_MM
    scale = np.sqrt(2) * min(MAX_HOLE_SCALE, true_scale)
    return layout.build_ellipse(
        contour_uv.mean(),
        scale * contour_uv.real.std() + 1e-4,
        scale * contour_uv.imag.std() + 1e-4,
    )


class PositionConstraints:
    """The target coordinates `uv` of the surface's vertices, which are NaN if unconstrained.

    `straight_uv` has only the straight borders. `annulus_uv` has one value for each edge of the
    `annulus` contour.
    """

    def __init__(self, surface: Surface, annulus: Contour) -> None:
        data, self.points = surface.point_data, surface.points
        self.part, self.segment = data["part"], data["segment"]
        self.region = np.where(data["mitral"] > 0, VALVE, self.segment)
        for antrum, veins in ANTRUM_VEINS.items():
            self.region[(self.part == veins[0]) | (self.part == veins[1])] = antrum
        self.region[self.part == Part.LCPV] = Segment.LEFT_ANTRUM
        self.border_triangles = select_border_triangles(surface.triangles, self.region)
        self.uv = np.full(len(self.points), np.nan, complex)
        self.straight_uv = self.uv.copy()
        self.annulus_uv = self.map_annulus(annulus)
        self.uv[annulus.outside] = self.annulus_uv
        self.constrain_antra_and_neck()
        for index, segment in enumerate(STRAIGHT_SEGMENTS):
            self.constrain_straight_borders(
                self.find_segment_contour(segment), (*CURVED_REGIONS, *STRAIGHT_SEGMENTS[:index])
            )

    def find_segment_contour(self, segment: Segment) -> Contour:
        """Return the contour with the most wall on both sides. A fused part has several."""
        contours = trace_contours(self.border_triangles, self.region == segment)
        is_wall = self.segment > 0
        return max(
            contours, key=lambda contour: (is_wall[contour.inside] & is_wall[contour.outside]).sum()
        )

    def map_annulus(self, annulus: Contour) -> np.ndarray:
        """Return the coordinates of the `annulus` contour's edges on the unit circle."""
        labels = self.segment[annulus.inside]
        anchors = [
            (find_cyclic_range(labels == segment)[0], start)
            for segment, start in layout.ANNULUS_STARTS.items()
            if segment in labels
        ]
        fractions = warp_fractions(annulus.compute_arc_fractions(self.points), anchors)
        return np.asarray(np.exp(2j * np.pi * fractions))

    def find_nearest_edge(self, contour: Contour, vertex_indices: np.ndarray) -> int:
        """Return the central edge of the part of `contour` that is nearest to `vertex_indices`."""
        distances_mm = KDTree(self.points[vertex_indices]).query(self.points[contour.inside])[0]
        phasors = np.exp(2j * np.pi * np.arange(len(contour)) / len(contour))
        return int((phasors.conj() * (phasors * np.exp(-distances_mm / 3)).sum()).real.argmax())

    def constrain_antra_and_neck(self) -> None:
        """Set `uv` on the contours of both antra, and of the appendage's neck if there is one."""
        neck = (
            self.find_segment_contour(Segment.APPENDAGE) if (self.part == Part.LAA).any() else None
        )
        for antrum, outline in layout.ANTRA.items():
            contour, ridge = self.find_segment_contour(antrum), []
            if not (posterior := self.region[contour.outside] == Segment.POSTERIOR).any():
                raise AtriumsegError("its posterior wall does not adjoin both antra")
            ends = list(
                zip(find_cyclic_range(posterior), layout.POSTERIOR_RANGES[antrum], strict=True)
            )
            if neck and antrum == Segment.LEFT_ANTRUM:
                self.constrain_neck(neck, contour)
                ridge = [(self.find_nearest_edge(contour, neck.inside), layout.RIDGE_ON_ANTRUM)]
            fractions = warp_with_optional_anchors(
                contour.compute_arc_fractions(self.points), ends, ridge
            )
            self.uv[contour.inside] = outline.interpolate(fractions)

    def constrain_neck(self, neck: Contour, antrum: Contour) -> None:
        """Set `uv` on `neck`, anchored at its points nearest the left `antrum` and the valve."""
        ridge, valve = [(self.find_nearest_edge(neck, antrum.inside), layout.RIDGE_ON_NECK)], []
        if (anterior := self.region[neck.outside] == Segment.ANTERIOR).any():
            valve = [(find_cyclic_range(anterior)[1], layout.VALVE_ON_NECK)]
        fractions = warp_with_optional_anchors(
            neck.compute_arc_fractions(self.points), ridge, valve
        )
        self.uv[neck.inside] = layout.NECK.interpolate(fractions)

    def constrain_straight_borders(self, contour: Contour, fixed_regions: tuple[int, ...]) -> None:
        """Map each part of `contour` between two of the `fixed_regions` to a straight line."""
        fractions = contour.compute_arc_fractions(self.points)
        for run in find_cyclic_runs(~np.isin(self.region[contour.outside], fixed_regions)):
            start, end = self.uv[contour.outside[run[[0, -1]]]]
            offsets = (fractions[run] - fractions[run[0]]) % 1
            line = start + (end - start) * offsets / max(offsets[-1], 1e-9)
            self.straight_uv[[contour.inside[run[1:-1]], contour.outside[run[1:-1]]]] = line[1:-1]
        self.uv = np.where(np.isnan(self.uv), self.straight_uv, self.uv)

    def map_holes(
        self, holes: list[Contour], unconstrained_uv: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the target coordinates of each clockwise contour in `holes`."""
        outlines = [
            fit_inner_ellipse(unconstrained_uv[index], self.points[hole.inside])
            for index, hole in enumerate(holes)
        ]
        merged_uv = {}
        for antrum, (upper, lower) in ANTRUM_VEINS.items():
            has_trunk = antrum == Segment.LEFT_ANTRUM and (self.part == Part.LCPV).any()
            if has_trunk:
                outlines[self.find_ostium(holes, antrum, Part.LCPV)] = layout.OSTIA[Part.LCPV]
                continue
            first, second = (self.find_ostium(holes, antrum, vein) for vein in (upper, lower))
            outlines[first], outlines[second] = layout.OSTIA[upper], layout.OSTIA[lower]
            if first == second:
                begin, end = find_cyclic_range(self.part[holes[first].outside] == upper)
                fractions = warp_fractions(
                    holes[first].compute_arc_fractions(self.points), [(begin, 0.5), (end, 1.0)]
                )
                merged_uv[first] = layout.MERGED_OSTIA[antrum].interpolate(-fractions)
        return [
            merged_uv[index]
            if index in merged_uv
            else align_to_outline(
                outlines[index], -hole.compute_arc_fractions(self.points), unconstrained_uv[index]
            )
            for index, hole in enumerate(holes)
        ]

    def find_ostium(self, holes: list[Contour], antrum: Segment, vein: Part) -> int:
        """Return the index of the hole with the most edges between `antrum` and `vein`."""
        contact_counts = [
            ((self.segment[hole.inside] == antrum) & (self.part[hole.outside] == vein)).sum()
            for hole in holes
        ]
        if not any(contact_counts):
            raise AtriumsegError(f"its {vein.title.lower()} does not adjoin its antrum")
        return int(np.argmax(contact_counts))
