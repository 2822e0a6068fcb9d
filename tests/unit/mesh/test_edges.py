"""The edge table, compared with trimesh's."""

import numpy as np
import pytest
import trimesh

from atriumseg.mesh.edges import Edges
from atriumseg.mesh.surface import Surface


def make_open_sphere():
    sphere = trimesh.creation.icosphere(2)
    return trimesh.Trimesh(sphere.vertices, sphere.faces[7:], process=False)


def test_edges_are_in_lexicographic_order_and_start_at_their_first_half_edge():
    mesh = make_open_sphere()
    edges = Edges(Surface(mesh.vertices, mesh.faces))
    pairs, first, counts = np.unique(mesh.edges_sorted, True, return_counts=True, axis=0)
    assert np.array_equal(np.sort([edges.a, edges.b], axis=0).T, pairs)
    assert np.array_equal(edges.half_edge, first)
    assert np.array_equal(edges.is_boundary, counts == 1)
    assert np.array_equal(edges.valence, np.bincount(pairs.ravel()))


def test_moved_vertices_give_new_lengths():
    mesh = make_open_sphere()
    edges = Edges(Surface(mesh.vertices, mesh.faces))
    lengths_mm = edges.lengths_mm
    assert np.sort(lengths_mm) == pytest.approx(np.sort(mesh.edges_unique_length))
    assert edges.move_vertices(2 * mesh.vertices).lengths_mm == pytest.approx(2 * lengths_mm)


def test_edges_and_opposite_vertices_match_trimesh():
    mesh = make_open_sphere()
    edges = Edges(Surface(mesh.vertices, mesh.faces))
    assert len(edges.a) == len(mesh.edges_unique)
    opposite = [edges.opposite_vertices[side] for side in (edges.half_edge, edges.twin)]
    actual = np.column_stack([np.sort([edges.a, edges.b], axis=0).T, np.sort(opposite, axis=0).T])
    expected = np.hstack(
        [np.sort(mesh.face_adjacency_edges), np.sort(mesh.face_adjacency_unshared)]
    )
    assert set(map(tuple, actual[~edges.is_boundary])) == set(map(tuple, expected))
