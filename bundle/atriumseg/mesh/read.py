"""Read a surface with its point data and cell vectors from a legacy VTK file."""

from pathlib import Path
from typing import Any

from vtkmodules.vtkIOLegacy import vtkPolyDataReader

from atriumseg.mesh.surface import Surface


def read_vtk(path: Path) -> Surface:
    reader: Any = vtkPolyDataReader(file_name=str(path))
    return Surface.from_vtk(reader())
