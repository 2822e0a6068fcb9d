"""Label the antra: the band of wall around all of one side's veins."""

import numpy as np

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.geodesics import Geodesics
from atriumseg.anatomy.mitral import reduce_to_disc
from atriumseg.anatomy.names import VEINS, Segment
from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import label_components

ANTRUM_WIDTH_MM = 8.0
SMOOTHING_STEPS = 8  # on the coarse mesh
ANTRUM_VEINS = {
    Segment.LEFT_ANTRUM: (Part.LSPV, Part.LIPV),
    Segment.RIGHT_ANTRUM: (Part.RSPV, Part.RIPV),
}


def get_antrum_veins(antrum: Segment, part: np.ndarray) -> list[np.ndarray]:
    """Return the vertex masks of the antrum's two veins or their trunk, or [] if one is missing."""
    veins = [part == name for name in ANTRUM_VEINS[antrum]]
    if antrum == Segment.LEFT_ANTRUM and (trunk := part == Part.LCPV).any():
        return [np.any([trunk, *veins], axis=0)]
    return veins if all(vein.any() for vein in veins) else []


def compute_vein_distances_mm(
    mesh: CoarseMesh, geodesics: Geodesics, veins: list[np.ndarray], accessory: np.ndarray
) -> np.ndarray:
    """Return geodesic distances from `veins`, their carina, and adjacent `accessory` veins."""
    sources = np.any(veins, axis=0)
    if len(veins) > 1:
        sources[geodesics.find_shortest_path(*(np.flatnonzero(vein) for vein in veins))] = True
    distances = geodesics.compute_distances_mm(sources, 2 * ANTRUM_WIDTH_MM)
    if (is_adjacent := accessory & (distances < 1.5 * ANTRUM_WIDTH_MM)).any():
        a, b = mesh.half_edges
        component = label_components(a, b, accessory)
        sources |= np.isin(component, component[is_adjacent])
        distances = geodesics.compute_distances_mm(sources, 2 * ANTRUM_WIDTH_MM)
    # The ostium lies half a cell beyond the vein's last vertices.
    return distances.clip(max=2 * ANTRUM_WIDTH_MM) - mesh.cell_mm / 2


def label_antra(
    mesh: CoarseMesh, geodesics: Geodesics, part: np.ndarray, mitral: np.ndarray
) -> np.ndarray:
    """Return each coarse vertex's antrum (veins included), or 0.

    An antrum extends at most halfway to the other one, and stops short of the valve.
    """
    distances = {
        antrum: compute_vein_distances_mm(mesh, geodesics, veins, part == Part.ACCESSORY_VEIN)
        for antrum in ANTRUM_VEINS
        if (veins := get_antrum_veins(antrum, part))
    }
    labels, annulus = np.zeros(mesh.vertex_count, int), np.zeros(mesh.vertex_count, bool)
    annulus[mesh.find_adjacent_vertices(~mitral, mitral)] = True
    widths_mm = geodesics.compute_distances_mm(annulus, ANTRUM_WIDTH_MM).clip(max=ANTRUM_WIDTH_MM)
    for antrum, distance_mm in distances.items():
        opposite_mm = [
            distance - mesh.cell_mm for name, distance in distances.items() if name != antrum
        ]
        near = distance_mm < np.minimum(widths_mm, opposite_mm[0] if opposite_mm else np.inf)
        # The appendage and the valve don't vote, so that they don't displace the boundary.
        allowed = (part != Part.LAA) & ~mitral
        votes = mesh.smooth_values(
            np.column_stack([near, ~near]) * allowed[:, None], SMOOTHING_STEPS
        )
        band = (votes[:, 0] > votes[:, 1]) | np.isin(part, VEINS) & (distance_mm < 0)
        labels[reduce_to_disc(mesh, band & allowed) & allowed] = antrum
    return labels
