"""The inputs of atrialmtk: the open surface with its region tags, and ten landmarks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atriumseg.io.parts import Part
from atriumseg.mesh.carp import compute_element_labels, write_carp
from atriumseg.mesh.formats import write_stl
from atriumseg.mesh.rims import MITRAL
from atriumseg.mesh.surface import Surface, compute_norms
from atriumseg.mesh.surface_graph import SurfaceGraph

FOUR_VEINS = (Part.RSPV, Part.RIPV, Part.LIPV, Part.LSPV)  # in atrialmtk's order
BODY_TAG = 11  # also for a common trunk and a closed accessory vein
PART_TAGS = {Part.LAA: 13, Part.LSPV: 21, Part.LIPV: 23, Part.RSPV: 25, Part.RIPV: 27}
# A mask doesn't show the fossa ovalis. This is its distance to the right veins over the valve's.
FOSSA_DISTANCE_RATIO = 2 / 3


@dataclass(frozen=True)
class AtrialmtkInputs:
    """The contents of `Clipped.stl`, `Regions.txt` (6, 3) and `Landmarks.txt` (4, 3).

    `element_tags` (m,) are the regions in `Labelled.elem`.
    """

    surface: Surface
    regions_mm: np.ndarray
    landmarks_mm: np.ndarray
    element_tags: np.ndarray


def select_tagged_regions(graph: SurfaceGraph) -> dict[Part, np.ndarray]:
    """Return the vertex mask of each part in PART_TAGS, as one component without holes.

    atrialmtk traces each ostium as the border between a vein's tag and the body's. Parts that
    touch are therefore separated by a strip of the body.
    """
    part, rim = graph.surface.point_data["part"], graph.surface.point_data["rim"]
    regions = {
        name: graph.fill_holes(graph.keep_largest_component((part == name) | (rim == name)))
        for name in PART_TAGS
    }
    is_contested = sum(graph.dilate_region(region, 2) for region in regions.values()) > 1
    return {
        name: graph.keep_largest_component((region & ~is_contested) | (rim == name))
        for name, region in regions.items()
    }


def compute_element_tags(opened: Surface, regions: dict[Part, np.ndarray]) -> np.ndarray:
    """Return the triangles' tags (m,) for the vertex masks `regions`.

    Every triangle at a vein's rim has that vein's tag, so a short sleeve is still a closed ring.
    """
    vertex_tags = np.select(list(regions.values()), [PART_TAGS[name] for name in regions], BODY_TAG)
    tags = compute_element_labels(vertex_tags, opened.triangles)
    corner_rims = opened.point_data["rim"][opened.triangles.T]
    for vein in FOUR_VEINS:
        tags[(corner_rims == vein).any(axis=0)] = PART_TAGS[vein]
    return tags


def build_atrialmtk_inputs(opened: Surface) -> AtrialmtkInputs:
    """Locate the landmarks. `opened` needs an appendage, four open veins and an open valve."""
    graph, points = SurfaceGraph(opened), opened.points
    part, rim = opened.point_data["part"], opened.point_data["rim"]
    parts = select_tagged_regions(graph)
    contours = {name: inside & graph.dilate_region(~inside) for name, inside in parts.items()}
    distance_to = {name: graph.compute_distances_mm(contour) for name, contour in contours.items()}
    from_valve = graph.compute_distances_mm(rim == MITRAL)

    def find_minimum(values: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Return the position of the minimum of `values` within the vertex mask `region`."""
        return np.asarray(points[region][values[region].argmin()])

    def find_vein_point(vein: Part) -> np.ndarray:
        """Return the point of the rim of `vein` that is farthest from the other veins' rims."""
        other_centres = [points[rim == other].mean(axis=0) for other in FOUR_VEINS if other != vein]
        return find_minimum(
            -np.min([compute_norms(points - other) for other in other_centres], axis=0), rim == vein
        )

    def find_minimax_point(*distances: np.ndarray) -> np.ndarray:
        """Return the point of the body that minimises the maximum of the per-vertex `distances`."""
        return find_minimum(np.max(distances, axis=0), (part == Part.BODY) & (rim == 0))

    def find_posterior_point(vein: Part, inferior: Part, contralateral: Part) -> np.ndarray:
        """Return the ostium's posterior point, halfway from the carina to the roof."""
        from_carina = compute_norms(points - find_minimum(distance_to[inferior], contours[vein]))
        from_roof = compute_norms(points - find_minimum(-from_carina, contours[vein]))
        return find_minimum(
            distance_to[contralateral] + 3 * abs(from_carina - from_roof), contours[vein]
        )

    # The tip maximises a random walk's expected exit time, even if the appendage bends back.
    tip = points[parts[Part.LAA]][
        graph.solve_poisson(parts[Part.LAA], graph.edges.valence).argmax()
    ]
    base = find_minimum(from_valve, contours[Part.LAA])
    landmarks = [
        find_minimax_point(distance_to[Part.LAA], distance_to[Part.LIPV], from_valve),
        find_minimax_point(
            distance_to[Part.RSPV], distance_to[Part.RIPV], FOSSA_DISTANCE_RATIO * from_valve
        ),
        find_posterior_point(Part.LSPV, Part.LIPV, Part.RIPV),
        find_posterior_point(Part.RSPV, Part.RIPV, Part.LIPV),
    ]
    region_points = [*map(find_vein_point, FOUR_VEINS), tip, base]
    element_tags = compute_element_tags(opened, parts)
    return AtrialmtkInputs(opened, np.array(region_points), np.array(landmarks), element_tags)


def write_atrialmtk_inputs(directory: Path, inputs: AtrialmtkInputs) -> None:
    """Write the files under the names that atrialmtk's scripts read."""
    write_stl(directory / "Clipped.stl", inputs.surface)
    write_carp(directory / "Labelled", inputs.surface, inputs.element_tags)
    for name, points_mm in (("Regions", inputs.regions_mm), ("Landmarks", inputs.landmarks_mm)):
        np.savetxt(directory / f"{name}.txt", points_mm, "%.6f", ",")
