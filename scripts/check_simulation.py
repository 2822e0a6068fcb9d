"""Read a case's openCARP files with torchcor, and pace a beat with its eikonal solver.

scripts/check_meshes.py calls these checks, and docs/meshes.md says how to install torchcor.
"""

import shutil
import tempfile
from pathlib import Path

import igl
import numpy as np
import torch
import trimesh
from torchcor.core.stimulation import Stimuli
from torchcor.simulator.reaction_eikonal import Eikonal

from atriumseg.mesh.read import read_vtk

Faults = dict[str, bool]
Metrics = dict[str, list[float]]

ALONG_M_PER_S, ACROSS_M_PER_S = 0.8, 0.4
MIN_SPEED_RATIO = 1.5  # it would be about 1 if the fibres were assigned to the wrong elements
ALIGNMENT_DEGREES = 20
MAX_NEIGHBOUR_DEGREES, MIN_SMOOTH_PERCENT = 20, 95
BODY_TAG, PART_TAGS = 11, (13, 21, 23, 25, 27)


def load_solver(directory: Path, stem: str) -> Eikonal:
    """Return a solver with the mesh `stem`. torchcor reads a directory that holds one mesh."""
    solver = Eikonal(torch.device("cpu"), torch.float64)
    with tempfile.TemporaryDirectory() as mesh_directory:
        for suffix in (".pts", ".elem", ".lon"):
            shutil.copy(directory / f"{stem}{suffix}", mesh_directory)
        solver.load_mesh(mesh_directory)
    return solver


def convert_to_trimesh(solver: Eikonal) -> trimesh.Trimesh:
    return trimesh.Trimesh(solver.nodes.numpy(), solver.elems.Tr.data.numpy(), process=False)


def check_carp_files(
    solver: Eikonal, directory: Path, stem: str, has_wall_map: bool
) -> tuple[Faults, Metrics]:
    """Check the fibres, rims and arrays of the mesh `stem`, which `solver` has loaded."""
    mesh, fibres = convert_to_trimesh(solver), solver.fibres.numpy()
    reader = Stimuli(solver.n_nodes, solver.device, solver.dtype)
    rims = [reader.load_stimulus_region(path) for path in directory.glob(f"{stem}_rim_*.vtx")]
    loops = igl.boundary_loop_all(mesh.faces)
    wall_arrays = ("iir", "excluded", "scar") if has_wall_map else ()
    row_counts = {name: len(mesh.vertices) for name in wall_arrays} | {
        f"element_{name}": len(mesh.faces) for name in ("segment", *wall_arrays)
    }
    first, second = fibres[mesh.face_adjacency.T]
    is_smooth = abs((first * second).sum(axis=1)) > np.cos(np.radians(MAX_NEIGHBOUR_DEGREES))
    faults = {
        "fibres are not unit tangents": not np.allclose(
            np.linalg.norm(np.cross(fibres, mesh.face_normals), axis=1), 1, atol=1e-5
        ),
        "fibres are not smooth": 100 * is_smooth.mean() < MIN_SMOOTH_PERCENT,
        "rim files differ from the boundary loops": sorted(rim.tolist() for rim in rims)
        != sorted(map(sorted, loops)),
        "an array is incomplete": any(
            np.isfinite(np.loadtxt(directory / f"{stem}_{name}.dat")).sum() != row_count
            for name, row_count in row_counts.items()
        ),
    }
    return faults, {"Neighbouring fibres within 20°, %": [100 * is_smooth.mean()]}


def check_atrialmtk_tags(solver: Eikonal) -> Faults:
    """Check that each tag is one region, which is joined to the body along one closed curve."""
    triangles, tags = solver.elems.Tr.data.numpy(), solver.regions.numpy()
    if set(tags) != {BODY_TAG, *PART_TAGS}:
        return {"wrong tags": True}
    regions = [triangles[tags == tag] for tag in PART_TAGS]
    vertices = np.concatenate([np.unique(region) for region in regions])
    body = triangles[tags == BODY_TAG]
    return {
        "a tag is disconnected": any(igl.facet_components(r)[0] != 1 for r in (body, *regions)),
        "two parts touch": len(vertices) != len(np.unique(vertices)),
        "the body lacks six boundary loops": len(igl.boundary_loop_all(body)) != 6,
    }


def check_activation(solver: Eikonal, directory: Path, stem: str) -> tuple[Faults, Metrics]:
    """Pace the first rim by name, and compare the wave's speed with the VTK file's fibres."""
    solver.add_velocity(None, ALONG_M_PER_S, ACROSS_M_PER_S)
    solver.add_stimulus(min(directory.glob(f"{stem}_rim_*.vtx")))
    times_ms, mesh = solver.solve(verbose=False).numpy(), convert_to_trimesh(solver)
    gradients = (igl.grad(mesh.vertices, mesh.faces) @ times_ms).reshape(3, -1).T
    slowness = np.linalg.norm(gradients, axis=1).clip(min=1e-9)
    fibres = read_vtk(directory / f"{stem}.vtk").cell_vectors["fibres"]
    degrees = np.degrees(np.arccos((abs((gradients * fibres).sum(axis=1)) / slowness).clip(max=1)))
    along, across = (
        float(np.median(1 / slowness[selected]))
        for selected in (degrees < ALIGNMENT_DEGREES, degrees > 90 - ALIGNMENT_DEGREES)
    )
    faults = {
        "not fully activated": not np.isfinite(times_ms).all(),
        "not faster along the fibres": not along > MIN_SPEED_RATIO * across,
    }
    metrics = {
        "Speed along the fibres, m/s": [along],
        "Speed across the fibres, m/s": [across],
        "Total activation time, ms": [times_ms.max()],
    }
    return faults, metrics
