"""Clip a surface along the zero isoline of a scalar field."""

from typing import Any

import numpy as np
from vtkmodules.vtkFiltersCore import vtkClipPolyData, vtkTriangleFilter

from atriumseg.mesh.graphs import count_corners
from atriumseg.mesh.surface import Surface, compute_norms


def measure_isoline_length_mm(surface: Surface, values: np.ndarray) -> float:
    """Return the length of the zero isoline of the per-vertex `values` (n,)."""
    counts = count_corners(values > 0, surface.triangles)
    starts = surface.triangles.compress((counts > 0) & (counts < 3), axis=0)
    ends = starts[:, [1, 2, 0]]
    crossed = (values[starts] > 0) != (values[ends] > 0)
    a, b = starts[crossed], ends[crossed]
    fraction = (values[a] / (values[a] - values[b]))[:, None]
    points = surface.points[a] + fraction * (surface.points[b] - surface.points[a])
    return float(compute_norms(points[::2] - points[1::2]).sum())


def clip_surface(surface: Surface, values: np.ndarray) -> Surface:
    """Remove the region where `values` (n,) is positive. The result has no point data."""
    mesh = Surface(surface.points, surface.triangles, {"values": values}).to_vtk()
    mesh.point_data.SetActiveScalars("values")
    clipper: Any = vtkClipPolyData(inside_out=True)
    clipped = Surface.from_vtk((clipper >> vtkTriangleFilter())(mesh))
    return Surface(clipped.points, clipped.triangles)
