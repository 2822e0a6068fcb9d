"""The bands around the pulmonary veins, within which loops are searched."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import dijkstra

from atriumseg.anatomy.antra import ANTRUM_VEINS, get_antrum_veins
from atriumseg.anatomy.names import VEINS, Segment
from atriumseg.io.parts import Part
from atriumseg.mesh.edges import Edges
from atriumseg.mesh.graphs import (
    compute_path_lengths,
    count_corners,
    get_half_edges,
    label_components,
    select_largest_component,
    trace_path,
)
from atriumseg.mesh.surface import Surface
from atriumseg.wall.loops import LoopSearch, find_cut

SIDES = {"left": Segment.LEFT_ANTRUM, "right": Segment.RIGHT_ANTRUM}
# Geodesic distances from the ostia that a loop may reach: on the wall, and in a vein.
# A sleeve is at most half of its vein's length, since the vein's end cap is not wall.
BAND_WIDTH_MM, SLEEVE_LENGTH_MM = 20.0, 10.0
# One vein's band extends this fraction of the way to the next vein's distal part.
CARINA_FRACTION = 0.75


@dataclass(frozen=True)
class SideBand:
    """One side's veins and the wall around them. The masks are over the vertices of `patch`.

    `indices` maps those vertices to the whole surface. A loop stays in `band`, and encloses
    `distal`, which is the veins beyond their sleeves.
    """

    patch: Surface
    indices: np.ndarray
    band: np.ndarray
    distal: np.ndarray

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.patch)

    @cached_property
    def distal_distances_mm(self) -> dict[int, np.ndarray]:
        """Each vertex's distance from the distal part of each vein, by `part`."""
        part = self.patch.point_data["part"]
        return {
            vein: compute_path_lengths(self.edges.length_graph, self.distal & (part == vein))
            for vein in np.unique(part[self.distal]).tolist()
        }

    def label_vertices(self, region: np.ndarray) -> np.ndarray:
        """Return the connected components of `region`. Every other vertex has a unique label."""
        is_inside = region[self.edges.a]
        a, b = self.edges.a.compress(is_inside), self.edges.b.compress(is_inside)
        return label_components(a, b, region)

    def connect_components(self, region: np.ndarray) -> np.ndarray:
        """Return `region` with shortest paths that join all of its connected components."""
        labels = self.label_vertices(region)
        joined = labels == labels[region.argmax()]
        while len(remaining := np.flatnonzero(region & ~joined)):
            distances, predecessors, _ = dijkstra(
                self.edges.length_graph,
                indices=np.flatnonzero(joined),
                return_predecessors=True,
                min_only=True,
            )
            nearest = remaining[distances[remaining].argmin()]
            joined |= labels == labels[nearest]
            joined[trace_path(predecessors, nearest)] = True
        return np.asarray(joined)

    def build_search(self, vein: Part | None = None) -> LoopSearch | None:
        """Return the search for loops around `vein`, or around all of the side's veins.

        Returns None if the band does not separate them from the rest of the atrium.
        """
        part, band = self.patch.point_data["part"], self.band
        enclosed = self.distal if vein is None else self.distal & (part == vein)
        if not enclosed.any():
            return None
        if vein is not None and (other_veins := self.distal & ~enclosed).any():
            distances_mm = self.distal_distances_mm.copy()
            vein_mm, others_mm = distances_mm.pop(vein), np.min(list(distances_mm.values()), axis=0)
            band = band & (
                vein_mm < others_mm + (2 * CARINA_FRACTION - 1) * vein_mm[other_veins].min()
            )
        inner = self.connect_components(enclosed)
        band, outer = band & ~inner, ~band & ~inner
        if not outer.any():
            return None
        outer[outer] = select_largest_component(self.label_vertices(outer)[outer])
        # The cut avoids the appendage, which a mask may fuse with a vein to form a handle.
        is_appendage = part == Part.LAA
        outer &= ~is_appendage
        cut = find_cut(self.edges, band & ~is_appendage, inner, outer)
        return cut and LoopSearch(self.edges, band, cut, inner, outer)


class VeinBands:
    """The sleeves and bands of `surface`, which has the point data `part`, `mitral`, `segment`."""

    def __init__(self, surface: Surface) -> None:
        self.surface, self.part = surface, surface.point_data["part"]
        self.graph = Edges(surface).length_graph
        self.is_vein = np.isin(self.part, VEINS)

    def select_adjacent(self, region: np.ndarray) -> np.ndarray:
        """Return the mask of vertices that have a neighbour in `region`."""
        return np.asarray(self.graph @ region > 0)

    @cached_property
    def sleeves(self) -> np.ndarray:
        """The mask of each vein's proximal part, and of a common trunk up to its branches."""
        trunk = self.part == Part.LCPV
        veins = [self.part == vein for vein in VEINS]
        if trunk.any() and not all(vein in self.part for vein in ANTRUM_VEINS[SIDES["left"]]):
            left_veins = np.isin(self.part, (Part.LCPV, *ANTRUM_VEINS[SIDES["left"]]))
            veins = [left_veins, *(vein & ~left_veins for vein in veins)]
            trunk = np.zeros_like(trunk)
        branches = self.is_vein & ~trunk
        rims = ((self.part == Part.BODY) | trunk) & self.select_adjacent(branches)
        depths_mm = compute_path_lengths(self.graph, rims, 2 * SLEEVE_LENGTH_MM)
        sleeves = trunk.copy()
        for vein in filter(np.any, veins):
            sleeves |= vein & (depths_mm < min(SLEEVE_LENGTH_MM, depths_mm[vein].max() / 2))
        return np.asarray(sleeves)

    @cached_property
    def handle_borders(self) -> np.ndarray:
        """The mask of each border between two veins, or a vein and the appendage, on a handle.

        Unlike the carina of two adjacent veins, such a border reaches neither body nor trunk.
        """
        if 2 * len(self.surface.points) - len(self.surface.triangles) == 4:  # genus 0
            return np.zeros_like(self.is_vein)
        triangles = self.surface.triangles[np.ptp(self.part[self.surface.triangles.T], axis=0) > 0]
        is_proximal = np.isin(self.part, (Part.BODY, Part.LCPV))
        a, b = get_half_edges(triangles)
        labels, is_border = (
            label_components(a, b, np.zeros_like(is_proximal)),
            np.zeros_like(is_proximal),
        )
        is_border[a] = True
        return np.asarray(is_border & ~np.isin(labels, labels[is_proximal & is_border]))

    def select_side_veins(self, antrum: Segment) -> np.ndarray:
        """Return the mask of the veins in `antrum`, with any accessory vein that it surrounds."""
        veins = np.any(get_antrum_veins(antrum, self.part), axis=0)
        if (accessory := self.part == Part.ACCESSORY_VEIN).any():
            a, b = self.graph.nonzero()
            labels = label_components(a, b, accessory)
            segment = self.surface.point_data["segment"]
            inside = self.select_adjacent(veins | (segment == antrum))
            outside = self.select_adjacent(~np.isin(segment, (Segment.NONE, antrum)))
            votes = np.bincount(labels, inside.astype(int) - outside)
            veins |= accessory & (votes[labels] > 0)
        return np.asarray(veins)

    def build_side(self, antrum: Segment) -> SideBand | None:
        """Return the band around the veins of `antrum`, or None if one of them is missing."""
        if not get_antrum_veins(antrum, self.part):
            return None
        veins, is_body = self.select_side_veins(antrum), self.part == Part.BODY
        ostia = veins & self.select_adjacent(is_body)
        distances_mm = compute_path_lengths(self.graph, ostia, BAND_WIDTH_MM)
        band = np.where(
            self.is_vein,
            veins & self.sleeves,
            (distances_mm < BAND_WIDTH_MM) & (self.surface.point_data["mitral"] == 0),
        )
        band &= ~self.handle_borders
        triangles = self.surface.triangles
        data = {key: self.surface.point_data[key] for key in ("part", "segment")}
        data["index"] = np.arange(len(band))
        patch = replace(self.surface, point_data=data).select_triangles(
            (count_corners(band, triangles) > 0)
            & (count_corners(self.handle_borders, triangles) == 0)
        )
        indices = patch.point_data["index"]
        # A vein that is fused with the appendage also adjoins the band there.
        distal = veins & ~band & self.select_adjacent(veins & band)
        return SideBand(patch, indices, band[indices], distal[indices])
