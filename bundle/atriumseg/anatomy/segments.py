"""The wall's eight segments, after the EHRA and EACVI consensus (Althoff et al., 2025)."""

import numpy as np

from atriumseg.anatomy.antra import label_antra
from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.geodesics import Geodesics
from atriumseg.anatomy.names import Segment
from atriumseg.anatomy.ostia import Ostium
from atriumseg.anatomy.parts import Parts
from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import get_half_edges, label_components
from atriumseg.mesh.surface import Surface

SUPERIOR = np.array([0.0, 0.0, 1.0])
# Clock positions on the mitral annulus, seen from the ventricle.
ANNULUS_HOURS = {"E": 9, "F": 1, "H": 4, "I": 7}
ANTRUM_LANDMARKS = {Segment.LEFT_ANTRUM: ("A", "B"), Segment.RIGHT_ANTRUM: ("C", "D")}
# From one landmark to another: the segments on the left and on the right, seen from outside.
# N is the appendage's neck.
BORDERS = {
    ("A", "C"): (Segment.ANTERIOR, Segment.POSTERIOR),
    ("B", "D"): (Segment.POSTERIOR, Segment.INFERIOR),
    ("C", "E"): (Segment.ANTERIOR, Segment.SEPTAL),
    ("D", "I"): (Segment.SEPTAL, Segment.INFERIOR),
    ("B", "H"): (Segment.INFERIOR, Segment.LATERAL),
    ("A", "N"): (Segment.LATERAL, Segment.ANTERIOR),
    ("F", "N"): (Segment.ANTERIOR, Segment.LATERAL),
    ("A", "F"): (Segment.LATERAL, Segment.ANTERIOR),
}
# A contour's extreme point is a softmax-weighted mean with this scale.
SOFTMAX_SCALE_MM = 2.0
SMOOTHING_STEPS = 5  # on the coarse mesh

Landmarks = dict[str, np.ndarray]


def find_extreme_vertex(mesh: CoarseMesh, contour: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return the vertex index (1,) of `contour` at its soft maximum along `direction`."""
    heights_mm = mesh.points[contour] @ direction
    weights = np.exp((heights_mm - heights_mm.max()) / SOFTMAX_SCALE_MM)
    offsets_mm = mesh.points[contour] - np.average(mesh.points[contour], 0, weights)
    return contour[[np.linalg.norm(offsets_mm, axis=1).argmin()]]


def find_annulus_landmarks(mesh: CoarseMesh, contour: np.ndarray, valve: Ostium) -> Landmarks:
    """Return the vertices of `contour` at ANNULUS_HOURS. Twelve o'clock is superior."""
    three_oclock = np.cross(SUPERIOR, valve.normal)
    offsets_mm = mesh.points[contour] - valve.centre_mm
    angles = np.arctan2(
        offsets_mm @ three_oclock, offsets_mm @ np.cross(valve.normal, three_oclock)
    )
    return {
        name: contour[[np.cos(angles - hour * np.pi / 6).argmax()]]
        for name, hour in ANNULUS_HOURS.items()
    }


def find_landmarks(
    parts: Parts, labels: np.ndarray, mitral: np.ndarray, unassigned: np.ndarray
) -> Landmarks:
    """Return the `unassigned` vertex indices of each landmark that this atrium has."""
    mesh = parts.coarse_mesh
    vertices: Landmarks = {}
    for antrum, (top, bottom) in ANTRUM_LANDMARKS.items():
        if len(contour := mesh.find_adjacent_vertices(unassigned, labels == antrum)):
            vertices |= {
                top: find_extreme_vertex(mesh, contour, SUPERIOR),
                bottom: find_extreme_vertex(mesh, contour, -SUPERIOR),
            }
    if parts.valve and len(contour := mesh.find_adjacent_vertices(unassigned, mitral)):
        vertices |= find_annulus_landmarks(mesh, contour, parts.valve)
    if len(contour := mesh.find_adjacent_vertices(unassigned, labels == Segment.APPENDAGE)):
        vertices["N"] = contour
    return vertices


def label_between_borders(
    mesh: CoarseMesh, geodesics: Geodesics, unassigned: np.ndarray, landmark_vertices: Landmarks
) -> np.ndarray:
    """Label the regions between the geodesic BORDERS: 0 if one is missing, and -1 on a border."""
    (a, b), (starts, ends) = mesh.half_edges, get_half_edges(mesh.surface.triangles)
    opposite = mesh.surface.triangles[:, [2, 0, 1]].ravel()
    uncut, incomplete, border_sides = unassigned.copy(), set(), []
    for (first, last), segment_pair in BORDERS.items():
        if first + last in (("AF",) if "N" in landmark_vertices else ("AN", "FN")):
            continue
        start_vertices, end_vertices = (
            landmark_vertices.get(name, np.zeros(0, int)) for name in (first, last)
        )
        if not len(path := geodesics.find_shortest_path(start_vertices, end_vertices)):
            incomplete |= set(segment_pair)
            continue
        uncut[path] = False
        path_index = np.full(mesh.vertex_count, -2)
        path_index[path] = np.arange(len(path))
        steps = path_index[ends] - path_index[starts]
        border_sides += [
            (segment_pair[0], opposite[steps == 1]),
            (segment_pair[1], opposite[steps == -1]),
        ]
    component = label_components(a, b, uncut)
    votes = np.zeros((component.max() + 1, len(Segment)))
    for segment, vertices in border_sides:
        np.add.at(votes[:, segment], component[vertices[uncut[vertices]]], 1)
    labels = votes.argmax(axis=1)[component]
    return np.where(uncut, np.where(np.isin(labels, list(incomplete)), 0, labels), -1)


def merge_islands(
    edges: tuple[np.ndarray, np.ndarray], labels: np.ndarray, areas_mm2: np.ndarray
) -> np.ndarray:
    """Merge all but each segment's largest component into the neighbour with the longest border.

    `edges` has each edge once. Negative `labels` are not wall.
    """
    a, b = edges
    component = label_components(a, b, labels)
    sizes, component_label = np.bincount(component, areas_mm2), np.zeros(component.max() + 1, int)
    component_label[component] = labels
    largest = [np.where(component_label == segment, sizes, -1).argmax() for segment in Segment]
    islands = np.setdiff1d(np.flatnonzero(component_label > 0), largest)
    is_final = (component_label >= 0) & ~np.isin(np.arange(len(component_label)), islands)
    crossing = np.flatnonzero(labels[a] != labels[b])
    starts, ends = component[a[crossing]], component[b[crossing]]
    inner, outer = np.append(starts, ends), np.append(ends, starts)
    for island in islands[(-sizes[islands]).argsort()]:
        neighbour_labels = component_label[outer[(inner == island) & is_final[outer]]]
        component_label[island] = np.bincount(neighbour_labels, minlength=1).argmax()
        is_final[island] = len(neighbour_labels) > 0
    return np.asarray(component_label[component])


def label_segments(surface: Surface, parts: Parts) -> np.ndarray:
    """Return the `segment` label of each vertex of `surface`, the fine mesh of `parts`."""
    mesh = parts.coarse_mesh
    part = mesh.restrict_labels(parts.point_labels)
    mitral = mesh.restrict_values(parts.mitral) > mesh.restrict_values(~parts.mitral)
    allowed = (part != Part.LAA) & ~mitral
    geodesics = Geodesics(mesh, allowed)
    labels = np.where(
        part == Part.LAA, Segment.APPENDAGE, label_antra(mesh, geodesics, part, mitral)
    )
    unassigned = allowed & (labels == 0)
    geodesics.exclude_vertices(~unassigned)
    landmark_vertices = find_landmarks(parts, labels, mitral, unassigned)
    labels = np.where(
        unassigned,
        label_between_borders(mesh, geodesics, unassigned, landmark_vertices),
        np.where(allowed, labels, -1),
    )
    present = np.unique(labels[labels >= 0])
    if not len(present):
        return np.where(parts.point_labels == Part.LAA, Segment.APPENDAGE, Segment.NONE)
    votes = mesh.prolong_values(mesh.smooth_values(labels[:, None] == present, SMOOTHING_STEPS))
    is_wall = (parts.point_labels == Part.BODY) & ~parts.mitral & mesh.in_main_component
    fine_labels = np.where(is_wall, present[votes.argmax(axis=1)], -1)
    fine_labels = merge_islands(mesh.fine_edges, fine_labels, mesh.fine_areas_mm2).clip(min=0)
    return np.where(parts.point_labels == Part.LAA, Segment.APPENDAGE, fine_labels)
