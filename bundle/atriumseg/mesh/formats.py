"""Mesh writers. Each file declares LPS coordinates if its format allows that."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOGeometry import vtkSTLWriter
from vtkmodules.vtkIOLegacy import VTK_BINARY, vtkPolyDataWriter
from vtkmodules.vtkIOPLY import vtkPLYWriter
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from atriumseg.mesh.carp import write_carp
from atriumseg.mesh.surface import Surface

HEADER_COMMENT = "atriumseg, millimetres, SPACE=LPS"


def run_writer(writer: Any, path: Path, mesh: vtkPolyData) -> None:
    """Write `mesh` to `path` with the VTK `writer`, or raise OSError."""
    writer.input_data, writer.file_name = mesh, str(path)
    for source in (writer, writer.executive):  # the OSError reports failures
        source.AddObserver("ErrorEvent", lambda *_: None)
    if not writer.Write() or writer.error_code:
        raise OSError(f"{path.name} could not be written")


def write_vtk(path: Path, surface: Surface) -> None:
    writer = vtkPolyDataWriter(file_version=42, file_type=VTK_BINARY, header=HEADER_COMMENT)
    run_writer(writer, path, surface.to_vtk())


def write_vtp(path: Path, surface: Surface) -> None:
    mesh, space = surface.to_vtk(), vtkStringArray(name="SPACE")
    space.InsertNextValue("LPS")
    mesh.field_data.AddArray(space)
    run_writer(vtkXMLPolyDataWriter(), path, mesh)


def write_stl(path: Path, surface: Surface) -> None:
    writer = vtkSTLWriter(file_type=VTK_BINARY, header=HEADER_COMMENT)
    run_writer(writer, path, surface.to_vtk())


def write_ply(path: Path, surface: Surface) -> None:
    writer = vtkPLYWriter()
    writer.AddComment(HEADER_COMMENT)
    run_writer(writer, path, surface.to_vtk())


WRITERS: dict[str, Callable[[Path, Surface], None]] = {
    "vtk": write_vtk,
    "vtp": write_vtp,
    "stl": write_stl,
    "ply": write_ply,
    "carp": write_carp,
}
