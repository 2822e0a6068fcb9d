"""Test files and shapes, written and read with libraries that are independent of atriumseg's."""

import csv
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real scans are not available")
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def make_affine(spacing=(1, 1, 1), origin=(3, -7, 11), degrees=(0, 0, 0)):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(rotation * spacing, origin)


def make_random_affine(rng):
    """Return an affine with a random rotation, anisotropic spacing and handedness."""
    spacing = rng.uniform(0.5, 1.3, 3) * rng.permutation([1, 1, rng.uniform(1, 2.5)])
    return make_affine(
        spacing * rng.choice([-1, 1], 3), rng.uniform(-200, 200, 3), rng.uniform(0, 360, 3)
    )


def voxelise(is_inside, affine, extent_mm):
    """Return `is_inside(x, y, z)` within `extent_mm` of 0 on `affine`'s axes, and its affine."""
    half_shape = np.ceil(extent_mm / nibabel.affines.voxel_sizes(affine)).astype(int)
    affine = nibabel.affines.from_matvec(affine[:3, :3], affine[:3, :3] @ (0.3 - half_shape))
    index = np.indices(2 * half_shape + 1, np.float32)
    points = np.tensordot(affine[:3, :3], index, 1) + affine[:3, 3].reshape(3, 1, 1, 1)
    return is_inside(*points), affine


def make_ball(radius):
    return lambda x, y, z: x**2 + y**2 + z**2 < radius**2


def write_image(path, array, affine, **header):
    """Write NIfTI or NRRD, by suffix. `affine` is LPS, and None in `header` removes a field."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    array = array.astype(np.uint8) if array.dtype == bool else array
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(array, LPS_TO_RAS @ affine), path)
        return path
    fields = {
        "space": "left-posterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
        "encoding": "raw",
    } | {key.replace("_", " "): value for key, value in header.items()}
    nrrd.write(str(path), array, {key: value for key, value in fields.items() if value is not None})
    return path


def read_image(path):
    """Return the array at `path` and its LPS affine."""
    if ".nii" in path.name:
        image = nibabel.load(path)
        return np.asarray(image.dataobj), LPS_TO_RAS @ image.affine
    array, header = nrrd.read(str(path))
    assert header["space"] == "left-posterior-superior"
    return array, nibabel.affines.from_matvec(header["space directions"].T, header["space origin"])


def reorder_axes(array, affine, order, flips):
    """Return `array` and `affine` with the axes permuted and flipped, keeping each position."""
    transform = np.column_stack([order, flips])
    affine = affine @ nibabel.orientations.inv_ornt_aff(transform, array.shape)
    return nibabel.orientations.apply_orientation(array, transform), affine


def compute_centre_mm(mask, affine):
    return nibabel.affines.apply_affine(affine, np.argwhere(mask).mean(axis=0))


def compute_dice(a, b):
    a, b = a > 0, b > 0
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def read_result_json(directory):
    return json.loads((directory / "result.json").read_text("utf-8"))


def read_codes(case_directory):
    """Return the codes of the diagnostics in a case's `result.json`."""
    return [entry["code"] for entry in read_result_json(case_directory)["diagnostics"]]


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {next(iter(row.values())): row for row in rows}


def unzip_release(directory):
    """Build and extract the release zip in `directory`, and return its top-level directory."""
    subprocess.run([sys.executable, ROOT / "scripts/release_zip.py", directory], check=True)
    with zipfile.ZipFile(next(directory.glob("*.zip"))) as archive:
        archive.extractall(directory)
        (root_name,) = {name.split("/")[0] for name in archive.namelist()}
    return directory / root_name


def read_vtk(path):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOLegacy import vtkPolyDataReader

    reader = vtkPolyDataReader()
    reader.SetFileName(str(path))
    reader.Update()
    mesh = reader.GetOutput()
    faces = vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return trimesh.Trimesh(vtk_to_numpy(mesh.GetPoints().GetData()), faces, process=False)


def assert_valid_surface(points, triangles, mask, affine):
    """Assert a closed, outward manifold with the volume and the centroid of `mask`."""
    from scipy.sparse import coo_array, csgraph

    mesh = trimesh.Trimesh(points, triangles, process=False)
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    assert mesh.volume == pytest.approx(mask.sum() * abs(np.linalg.det(affine)), rel=0.01)
    assert np.linalg.norm(mesh.center_mass - compute_centre_mm(mask, affine)) < 0.3
    # The triangles at a manifold vertex form one fan, so link each corner to its neighbour.
    starts, ends = mesh.faces.ravel(), np.roll(mesh.faces, -1, axis=1).ravel()
    keys, previous = starts * len(points) + ends, np.roll(mesh.faces, 1, axis=1).ravel()
    order = keys.argsort()
    next_corners = order[np.searchsorted(keys, starts * len(points) + previous, sorter=order)]
    fans = coo_array((np.ones(len(keys)), (np.arange(len(keys)), next_corners)))
    assert csgraph.connected_components(fans, directed=False)[0] == len(points)
    return mesh
