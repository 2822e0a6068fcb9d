"""A triangle mesh in millimetres."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine
from scipy import sparse
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkDataArray, vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

FIBRES_KEY = "fibres"


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the length of each vector in `vectors` (..., 3), faster than `np.linalg.norm`."""
    squares = vectors * vectors
    sums: np.ndarray = squares[..., 0] + squares[..., 2] + squares[..., 1]
    return np.asarray(np.sqrt(sums))


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of `vectors` (n, 3) to unit length. A zero row stays zero."""
    norms = compute_norms(vectors).clip(min=1e-30)
    return vectors / norms[:, None]


def compute_cross_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cross products of two arrays (3, ...), contiguously, unlike `np.cross`."""
    (x1, y1, z1), (x2, y2, z2) = first, second
    return np.array([y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2])


def convert_to_vtk_array(values: np.ndarray, name: str = "") -> vtkDataArray:
    """Return a copy of `values` (n,) or (n, components).

    VTK's data sets must not be given NumPy arrays: importing PyVista disables that feature.
    """
    array: vtkDataArray = numpy_to_vtk(values, deep=True)
    if name:
        array.SetName(name)
    return array


@dataclass(frozen=True)
class Surface:
    """`points` (n, 3), `triangles` (m, 3) anticlockwise from outside, and per-vertex arrays.

    `cell_vectors` holds unit directions (m, 3), which are transformed with the points.
    """

    points: np.ndarray
    triangles: np.ndarray
    point_data: dict[str, np.ndarray] = field(default_factory=dict)
    cell_vectors: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def corners(self) -> np.ndarray:
        """The triangles' vertex positions, of shape (3 corners, 3 coordinates, m)."""
        return np.take(self.points.T, self.triangles.T, axis=1).swapaxes(0, 1)

    @property
    def triangle_centres_mm(self) -> np.ndarray:
        """The triangles' centroids (m, 3)."""
        return np.asarray(self.corners.mean(axis=0).T)

    @cached_property
    def area_vectors(self) -> np.ndarray:
        """Each triangle's normal scaled by its area, of shape (3, m)."""
        a, b, c = self.corners
        return compute_cross_products(b - a, c - a) / 2

    @cached_property
    def areas_mm2(self) -> np.ndarray:
        return np.asarray(np.sqrt((self.area_vectors**2).sum(axis=0)))

    @cached_property
    def triangle_normals(self) -> np.ndarray:
        """Unit normals (m, 3), which are zero for degenerate triangles."""
        return np.asarray((self.area_vectors / self.areas_mm2.clip(min=1e-30)).T)

    @cached_property
    def cone_volumes_mm3(self) -> np.ndarray:
        """The signed volumes (m,) of the tetrahedra between each triangle and vertex 0."""
        return np.asarray(
            ((self.corners[0] - self.points[0, :, None]) * self.area_vectors).sum(axis=0) / 3
        )

    @property
    def volume_mm3(self) -> float:
        return float(self.cone_volumes_mm3.sum())

    @property
    def centre_mm(self) -> np.ndarray:
        """The centroid of the enclosed volume."""
        centres = (self.corners.sum(axis=0) + self.points[0, :, None]) / 4
        return np.asarray((centres * self.cone_volumes_mm3).sum(axis=1) / self.volume_mm3)

    @cached_property
    def incidence(self) -> sparse.csc_array:
        """The matrix (n, m) that is 1 where a vertex belongs to a triangle."""
        corners = self.triangles.ravel()
        entries = np.ones(len(corners)), corners, np.arange(0, len(corners) + 1, 3)
        return sparse.csc_array(entries, (len(self.points), len(self.triangles)))

    def distribute_to_points(self, per_triangle: np.ndarray) -> np.ndarray:
        """Distribute each value of `per_triangle` (m,) equally among its three vertices."""
        return np.asarray(self.incidence @ (per_triangle / 3))

    @cached_property
    def point_areas_mm2(self) -> np.ndarray:
        return self.distribute_to_points(self.areas_mm2)

    @cached_property
    def point_area_vectors(self) -> np.ndarray:
        """Per-vertex area vectors (n, 3). A region's sum is its boundary's vector area."""
        return np.column_stack(
            [self.distribute_to_points(component) for component in self.area_vectors]
        )

    @cached_property
    def normals(self) -> np.ndarray:
        """Area-weighted unit vertex normals (n, 3)."""
        return normalise_vectors(self.point_area_vectors)

    def add_point_data(self, point_data: dict[str, np.ndarray]) -> Surface:
        """Return a copy with `point_data` added. Unlike `replace`, it keeps the cached geometry."""
        result = copy(self)
        vars(result)["point_data"] = self.point_data | point_data
        return result

    def apply_transform(self, affine: np.ndarray) -> Surface:
        """Apply `affine` (4, 4). A reflection reverses the winding, so normals stay outward."""
        triangles = self.triangles if np.linalg.det(affine) > 0 else self.triangles[:, ::-1].copy()
        cell_vectors = {
            name: normalise_vectors(vectors @ affine[:3, :3].T)
            for name, vectors in self.cell_vectors.items()
        }
        return Surface(apply_affine(affine, self.points), triangles, self.point_data, cell_vectors)

    def select_triangles(self, selected: np.ndarray) -> Surface:
        """Return the triangles in the mask `selected` (m,), without unreferenced vertices."""
        triangles = self.triangles.compress(selected, axis=0)
        used = np.zeros(len(self.points), bool)
        used[triangles] = True
        return Surface(
            self.points.compress(used, axis=0),
            (used.cumsum() - 1)[triangles],
            {name: values[used] for name, values in self.point_data.items()},
            {name: vectors[selected] for name, vectors in self.cell_vectors.items()},
        )

    def to_vtk(self) -> vtkPolyData:
        """Return a VTK mesh in float32. The first of `cell_vectors` is its active vector array."""
        mesh = vtkPolyData(points=vtkPoints(), polys=vtkCellArray())
        mesh.GetPoints().SetData(convert_to_vtk_array(self.points.astype(np.float32)))
        connectivity = numpy_to_vtkIdTypeArray(self.triangles.astype(np.int64).ravel(), deep=True)
        mesh.GetPolys().SetData(3, connectivity)
        for name, values in self.point_data.items():
            mesh.GetPointData().AddArray(convert_to_vtk_array(values, name))
        for name, vectors in self.cell_vectors.items():
            mesh.GetCellData().AddArray(convert_to_vtk_array(vectors.astype(np.float32), name))
        if self.cell_vectors:
            mesh.GetCellData().SetActiveVectors(next(iter(self.cell_vectors)))
        return mesh

    @classmethod
    def from_vtk(cls, mesh: vtkPolyData) -> Surface:
        """Return a copy of the triangle mesh `mesh`, with its point data and cell vectors."""
        point_data, vectors = mesh.GetPointData(), mesh.GetCellData().GetVectors()
        arrays = map(point_data.GetArray, range(point_data.GetNumberOfArrays()))
        return cls(
            np.array(vtk_to_numpy(mesh.GetPoints().GetData()), float),
            np.array(vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()), np.int64).reshape(-1, 3),
            {array.GetName(): np.array(vtk_to_numpy(array)) for array in arrays},
            {} if vectors is None else {vectors.GetName(): np.array(vtk_to_numpy(vectors), float)},
        )
