"""PyVista removes the Python overrides of VTK's classes for the whole process."""

import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path

import numpy as np
from vtkmodules import vtkCommonCore, vtkCommonDataModel

from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.formats import WRITERS
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.clip import clip_surface

def write_hemisphere(directory):
    directory.mkdir()
    ball = extract_surface(np.linalg.norm(np.indices((20,) * 3) - 9.5, axis=0) < 8, np.eye(4))
    half = clip_surface(ball, ball.points[:, 2] - 9.4)
    point_data = {"part": np.arange(len(half.points), dtype=np.int32)}
    surface = Surface(half.points, half.triangles, point_data, {"fibres": half.triangle_normals})
    WRITERS["vtk"](directory / "original.vtk", surface)
    for name in ("vtk", "vtp", "stl", "ply"):
        WRITERS[name](directory / f"copy.{name}", read_vtk(directory / "original.vtk"))

write_hemisphere(Path(sys.argv[1], "with"))
for module in (vtkCommonCore, vtkCommonDataModel):
    for name, value in vars(module).items():
        if name.startswith("vtk") and hasattr(value, "override"):
            value.override(None)
assert type(vtkCommonDataModel.vtkPolyData()) is vtkCommonDataModel.vtkPolyData
write_hemisphere(Path(sys.argv[1], "without"))
"""


def test_files_are_identical_without_overrides(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], check=True)
    expected, actual = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("with", "without")
    )
    assert b"VECTORS fibres" in expected["copy.vtk"]
    assert actual == expected
