"""A sphere with straight veins whose parts are given, and a check of its open surface."""

from dataclasses import replace

import numpy as np
import trimesh

from atria import Tube
from atriumseg.analysis.meshes import build_meshes
from atriumseg.analysis.options import Options
from atriumseg.analysis.result import Result
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.parts import Part
from atriumseg.io.scan import LabelMap
from atriumseg.mesh.extract import extract_surface
from atriumseg.qc.header import GeometryValidation
from helpers import make_affine, voxelise

BODY_RADIUS_MM, VALVE_Z_MM, MITRAL = 15, -11, 8
NO_VALVE_Z_MM = -99


def make_tube(start, end, radius=3.5):
    return Tube(np.array(start, float), np.array(end, float), radius)


DEFAULT_PARTS = [
    (Part.LSPV, make_tube((0, 0, 0), (0, 0, 31))),
    (Part.LIPV, make_tube((0, 0, 0), (0, 31, 0))),
    (Part.RSPV, make_tube((0, 0, 0), (-31, 0, 0))),
    (Part.RIPV, make_tube((0, 0, 0), (0, -31, 0))),
    (Part.LAA, make_tube((0, 0, 0), (28, 0, 0))),
]


def make_result(parts=DEFAULT_PARTS, affine=None, valve_z_mm=VALVE_Z_MM):
    """Return a result whose surface has linear fields. `body_x` is NaN outside the body."""

    def label_points(points, tolerance_mm=0):
        labels = np.where(np.linalg.norm(points, axis=1) < BODY_RADIUS_MM + tolerance_mm, 0, -1)
        for part, tube in parts:
            is_inside = tube._replace(radius=tube.radius + 2 * tolerance_mm).contains(points)
            labels[(labels < 0) & is_inside] = part
        return labels

    def label_voxels(*xyz):
        return 1 + label_points(np.reshape(xyz, (3, -1)).T).reshape(xyz[0].shape)

    affine = make_affine((0.9, 0.9, 1.2)) if affine is None else affine
    labels, affine = voxelise(label_voxels, affine, 37)
    mask = labels > 0
    surface = extract_surface(mask, affine)
    part, (x, _, z) = label_points(surface.points, 0.6).clip(min=0), surface.points.T
    point_data = {
        "part": part,
        "mitral": 1 * (z < valve_z_mm),
        "iir": x,
        "xy": surface.points[:, :2],
        "body_x": np.where(part > 0, np.nan, x),
    }
    scan, surface = LabelMap(mask, affine, affine, "a"), replace(surface, point_data=point_data)
    parts_in_box = labels[compute_bounding_box(mask)].astype(np.uint8)
    return Result("a", scan, mask, surface, {}, GeometryValidation(), parts_in_box)


def convert_to_trimesh(surface):
    return trimesh.Trimesh(surface.points, surface.triangles, process=False)


def assert_rims(surface, expected_labels):
    """Assert a genus-0 manifold with these rims, and return each label's ordered rim points."""
    mesh = convert_to_trimesh(surface)
    _, edge_index, face_counts = np.unique(mesh.edges_sorted, False, True, True, 0)
    assert (mesh.body_count, face_counts.max(), mesh.is_winding_consistent) == (1, 2, True)
    assert mesh.euler_number == 2 - len(expected_labels)
    rim, boundary = surface.point_data["rim"], mesh.edges[face_counts[edge_index.ravel()] == 1]
    assert np.array_equal(np.sort(boundary[:, 0]), np.flatnonzero(rim))
    successors, rims = dict(boundary), []
    while successors:
        loop = [next(iter(successors))]
        while loop[-1] in successors:
            loop.append(successors.pop(loop[-1]))
        (label,) = set(rim[loop])
        rims.append((label, surface.points[loop[:-1]]))
    assert sorted(label for label, _ in rims) == sorted(expected_labels)
    return dict(rims)


def open_result(result, expected_labels, edge_mm=None):
    """Return `result` with its open surface, and the points of the rims that it must have."""
    result = build_meshes(result, Options(edge_length=edge_mm, open=True))
    return result, assert_rims(result.open_surface, expected_labels)
