"""Rule-based fibres from Laplace solutions on an open surface, after Piersanti et al. (2021).

A rule is a scalar potential, and a region in which that potential directs the fibres.
The rules are solved and blended on a coarse mesh, so they hardly depend on the edge length.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve

from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.names import LEFT_VEINS, Segment
from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import build_adjacency, label_components
from atriumseg.mesh.rims import MITRAL, find_rims
from atriumseg.mesh.surface import FIBRES_KEY, Surface, compute_norms, normalise_vectors
from atriumseg.meshing.line_fields import (
    build_frames,
    build_transport_operator,
    convert_lines_to_vectors,
    convert_vectors_to_lines,
    scale_to_unit,
)

LEFT_LABELS, RIGHT_LABELS = (*LEFT_VEINS, Part.LCPV), (Part.RSPV, Part.RIPV)
# Fibres encircle a vein, the appendage or the valve up to this distance onto the body.
COLLAR_MM = 5.0
# The length over which rules are blended: on the body, and on the annulus and protrusions.
BODY_BLEND_MM, RING_BLEND_MM = 4.0, 1.5
BLEND_ITERATION_COUNT = 100
PROLONGATION_SIGMA_MM = 1.0
# Weak screening gives a potential a gradient even if the surface has only one rim.
SCREENING_LENGTH_MM = 1000.0


class FibreRule(NamedTuple):
    """In the vertex mask `region`, fibres follow the isolines of `potential`, or its gradient."""

    potential: np.ndarray
    region: np.ndarray
    follows_gradient: bool = False


def solve_laplace(mesh: CoarseMesh, is_low: np.ndarray, is_high: np.ndarray) -> np.ndarray:
    """Return the harmonic function that is 0 on the vertex mask `is_low`, and 1 on `is_high`."""
    potential, is_free = is_high.astype(float), ~(is_low | is_high)
    matrix = mesh.laplacian + sparse.diags_array(mesh.areas_mm2 / SCREENING_LENGTH_MM**2)
    rows = matrix[is_free]
    potential[is_free] = spsolve(rows[:, is_free].tocsc(), -rows @ potential)
    return potential


def find_nearest_regions(mesh: CoarseMesh, regions: list[np.ndarray]) -> np.ndarray:
    """Return each vertex's index in `regions`, or -1 if all are over COLLAR_MM away."""
    region_index = np.select(regions, range(len(regions)), -1)
    a, b = mesh.half_edges
    lengths_mm = compute_norms(mesh.points[a] - mesh.points[b])
    _, _, sources = dijkstra(
        build_adjacency(a, b, mesh.vertex_count, lengths_mm),
        indices=np.flatnonzero(region_index >= 0),
        return_predecessors=True,
        limit=COLLAR_MM,
        min_only=True,
    )
    return np.where(sources >= 0, region_index[sources.clip(min=0)], -1)


def build_protrusion_rules(mesh: CoarseMesh, part: np.ndarray) -> list[FibreRule]:
    """Return a rule for each vein, for a common trunk and for the appendage.

    The potential is that of a uniform flux through the protrusion's rim. Unlike a Dirichlet
    condition, that gives isolines across the vein's axis even if the rim is oblique.
    """
    rims = [rim for rim in find_rims(mesh.fine) if rim.label != MITRAL]
    components, rules = label_components(*mesh.half_edges, part), []
    for component in np.unique(components[part != Part.BODY]):
        region, sources = components == component, np.zeros(len(part))
        for rim in rims:
            clusters = mesh.cluster_index[rim.vertices]
            is_branch = part[region][0] == Part.LCPV and rim.label in LEFT_LABELS
            if is_branch or region[clusters].mean() > 0.5:
                sources += np.bincount(clusters, minlength=len(part))
        if not sources.any():  # it is closed, so the isolines contract to the tip of each lobe
            sources = mesh.areas_mm2 * region
        rules.append(FibreRule(mesh.solve_poisson(sources), region))
    return rules


def build_rules(
    mesh: CoarseMesh, rim_labels: np.ndarray, part: np.ndarray, segment: np.ndarray
) -> list[FibreRule]:
    """Return the rules by priority: the annulus's is first, and the last covers the mesh."""
    is_rim = rim_labels > 0
    is_valve = rim_labels == MITRAL if MITRAL in rim_labels else is_rim
    # It rises away from the valve, so that its isolines turn the same way as the protrusions'.
    from_valve = 1 - solve_laplace(mesh, is_rim & ~is_valve, is_valve)
    is_annulus = (find_nearest_regions(mesh, [is_valve]) == 0) & (part == Part.BODY)
    rules = [FibreRule(from_valve, is_annulus)]
    if protrusions := build_protrusion_rules(mesh, part):
        nearest = find_nearest_regions(mesh, [rule.region for rule in protrusions])
        rules += [
            FibreRule(rule.potential, nearest == index) for index, rule in enumerate(protrusions)
        ]
    is_left, is_right = np.isin(rim_labels, LEFT_LABELS), np.isin(rim_labels, RIGHT_LABELS)
    if is_left.any() and is_right.any():
        left_to_right = solve_laplace(mesh, is_left, is_right)
        rules.append(FibreRule(left_to_right, segment == Segment.POSTERIOR))
        if (is_anterior := segment == Segment.ANTERIOR).any():
            is_roof = is_anterior & (from_valve > np.median(from_valve[is_anterior]))
            rules.append(FibreRule(left_to_right, is_roof, follows_gradient=True))
    return [*rules, FibreRule(from_valve, np.ones(len(part), bool))]


def compute_rule_directions(
    surface: Surface, normals: np.ndarray, rules: list[FibreRule]
) -> np.ndarray:
    """Return each vertex's direction (n, 3) by the first of `rules` that covers it."""
    a, b, c = surface.corners
    opposite_edges = np.array([c - b, a - c, b - a])
    rule_index = np.argmax([rule.region for rule in rules], axis=0)
    potentials, isolines = np.array([rule.potential for rule in rules]), np.zeros_like(normals)
    for vertices in surface.triangles.T:
        values = potentials[rule_index[vertices], surface.triangles.T]
        # This is the gradient times twice the area, rotated by 90° about the normal.
        np.add.at(isolines, vertices, np.einsum("cm,cim->mi", values, opposite_edges))
    follows_gradient = np.array([rule.follows_gradient for rule in rules])[rule_index]
    return np.where(follows_gradient[:, None], np.cross(isolines, normals), isolines)


def blend_lines(
    mesh: CoarseMesh, frames: np.ndarray, rule_lines: np.ndarray, blend_mm: np.ndarray
) -> np.ndarray:
    """Return unit lines that follow `rule_lines` and are smooth over the per-vertex `blend_mm`.

    These are Jacobi iterations of screened diffusion. Normalising after each one makes the lines
    rotate gradually between perpendicular rules, whose linear blend would cancel.
    """
    diffusion = build_transport_operator(mesh.mean_operator, frames, frames)
    data_term = mesh.areas_mm2 / (2 * blend_mm) ** 2 * rule_lines
    lines = rule_lines
    for iteration in range(2 * BLEND_ITERATION_COUNT):
        lines = diffusion @ lines + data_term
        # The linear iterations come first, so that the result does not depend on local noise.
        is_linear = iteration < BLEND_ITERATION_COUNT
        lines = lines / (1 + abs(data_term)) if is_linear else scale_to_unit(lines)
    return lines


def prolong_lines(mesh: CoarseMesh, coarse_frames: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Interpolate the coarse `lines`, and return a unit vector (m, 3) in each fine triangle."""
    fine = mesh.fine
    vertex_frames, frames = build_frames(fine.normals), build_frames(fine.triangle_normals)

    def build_sum_operator(indices: np.ndarray, source_count: int) -> sparse.csr_array:
        """Return the matrix that sums the sources in each row of `indices` (n, k)."""
        row_starts = np.arange(0, indices.size + 1, indices.shape[1])
        entries = np.ones(indices.size, np.float32), indices.ravel(), row_starts
        return sparse.csr_array(entries, (len(indices), source_count))

    to_vertices = build_transport_operator(
        build_sum_operator(mesh.cluster_index[:, None], mesh.vertex_count),
        vertex_frames,
        coarse_frames,
    )
    to_triangles = build_transport_operator(
        build_sum_operator(fine.triangles, len(fine.points)), frames, vertex_frames
    )
    from_triangles = to_triangles.conj().T
    # One step from the triangles to the vertices and back adds a variance of edge² / 3.
    edge_squared_mm2 = 4 / np.sqrt(3) * fine.areas_mm2.mean()
    lines = to_triangles @ (to_vertices @ lines.astype(np.complex64))
    for _ in range(round(3 * PROLONGATION_SIGMA_MM**2 / edge_squared_mm2)):
        lines = to_triangles @ scale_to_unit(from_triangles @ lines)
    return convert_lines_to_vectors(lines, frames)


def add_fibres(opened: Surface) -> Surface:
    """Return the connected surface `opened`, which has at least one rim, with its fibres."""
    mesh, data = CoarseMesh(opened), opened.point_data
    rim_labels = np.zeros(mesh.vertex_count, int)
    np.maximum.at(rim_labels, mesh.cluster_index, data["rim"].astype(int))
    part = mesh.restrict_labels(data["part"])
    segment = mesh.restrict_labels(data.get("segment", np.zeros_like(data["part"])))
    normals = normalise_vectors(
        np.column_stack([mesh.restrict_values(axis) for axis in opened.point_area_vectors.T])
    )
    rules, frames = build_rules(mesh, rim_labels, part, segment), build_frames(normals)
    directions = compute_rule_directions(mesh.surface, normals, rules)
    is_ring = rules[0].region | (part != Part.BODY)
    blend_mm = np.where(is_ring, RING_BLEND_MM, BODY_BLEND_MM)
    lines = blend_lines(mesh, frames, convert_vectors_to_lines(directions, frames), blend_mm)
    fibres = prolong_lines(mesh, frames, lines)
    # A fibre has no sign. Its rule's sign keeps neighbouring vectors consistent where possible.
    rule_directions = directions[mesh.cluster_index[opened.triangles[:, 0]]]
    fibres[np.einsum("ij,ij->i", fibres, rule_directions) < 0] *= -1
    return replace(opened, cell_vectors={FIBRES_KEY: fibres})
