"""Export the meshes of the LGE labels and the atlas, and check the files with other libraries.

python scripts/check_meshes.py DATA OUT [--edge-length MM] [--stride N] [--predictions]

It needs trimesh, libigl and torchcor; see docs/meshes.md. The exit code is 1 if a case has a fault.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import igl
import igl.predicates
import numpy as np
import trimesh
from check_simulation import (
    Faults,
    Metrics,
    check_activation,
    check_atrialmtk_tags,
    check_carp_files,
    load_solver,
)
from entry_point import create_parser
from scipy.spatial import KDTree

from atriumseg.anatomy.names import LEFT_VEINS, VEINS
from atriumseg.app import cli
from atriumseg.io.parts import Part
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.rims import MITRAL
from atriumseg.support.diagnostics import Code, Stage

# A rim's largest turning angle at a vertex, for each millimetre of edge length: 30° at 0.4 mm.
MAX_TURN_DEGREES_PER_MM = 75


def check_topology(mesh: trimesh.Trimesh, loop_count: int) -> Faults:
    """Check that `mesh` is one manifold of genus 0, given its number of boundary loops."""
    return {
        "disconnected": mesh.body_count != 1,
        "not manifold": not (
            igl.is_edge_manifold(mesh.faces)[0] and igl.is_vertex_manifold(mesh.faces).all()
        ),
        "inconsistent winding": not mesh.is_winding_consistent,
        "has a handle": mesh.euler_number != 2 - loop_count,
        "self-intersecting": igl.predicates.find_self_intersections(mesh.vertices, mesh.faces)[0],
    }


def measure_max_turn_degrees(loop_points: np.ndarray) -> float:
    """Return the largest turning angle of the closed polyline `loop_points` (n, 3)."""
    steps = trimesh.unitize(np.roll(loop_points, -1, axis=0) - loop_points)
    return float(np.degrees(np.arccos((steps * np.roll(steps, 1, axis=0)).sum(axis=1).min())))


def list_expected_rims(directory: Path) -> set[int]:
    """Return the rim labels that the closed surface's parts imply."""
    veins = set(read_vtk(directory / "surface.vtk").point_data["part"]) & set(VEINS)
    if Part.LCPV in veins:
        veins -= {Part.LCPV} if veins >= set(LEFT_VEINS) else set(LEFT_VEINS)
    return {*veins, MITRAL}


def check_open_surface(directory: Path, edge_mm: float) -> tuple[Faults, Metrics]:
    """Check the topology and the rims of the case's open surface, whose edges are `edge_mm`."""
    mesh = trimesh.load_mesh(directory / "surface_open.ply", process=False)
    data = read_vtk(directory / "surface_open.vtk").point_data
    loops = igl.boundary_loop_all(mesh.faces)
    labels = [int(data["rim"][loop[0]]) for loop in loops]
    unique_labels = [label for label in labels if label != Part.ACCESSORY_VEIN]
    turning_angles = [measure_max_turn_degrees(mesh.vertices[loop]) for loop in loops]
    faults = check_topology(mesh, len(loops)) | {
        "missing rim": set(labels) != list_expected_rims(directory),
        "duplicate rim": len(unique_labels) != len(set(unique_labels)),
        "mislabelled rim": np.count_nonzero(data["rim"]) != sum(map(len, loops))
        or any(len(set(data["rim"][loop])) > 1 for loop in loops),
        "sharp rim": max(turning_angles) > MAX_TURN_DEGREES_PER_MM * edge_mm,
    }
    body = KDTree(mesh.vertices[data["part"] == Part.BODY])
    vein_loops = [loop for loop, label in zip(loops, labels, strict=True) if label != MITRAL]
    metrics = {
        "Mean edge, mm": [mesh.edges_unique_length.mean()],
        "Smallest angle, degrees": [np.degrees(mesh.face_angles.min())],
        "A rim's sharpest turn, degrees": turning_angles,
        "Sleeve, mm": [body.query(mesh.vertices[loop])[0].mean() for loop in vein_loops],
    }
    return faults, metrics


def check_carto(directory: Path) -> Faults:
    """Read the file with VTK, and compare it with the closed surface."""
    anatomical = directory / "surface_anatomical.vtk"
    expected = read_vtk(anatomical if anatomical.exists() else directory / "surface.vtk")
    actual = read_vtk(directory / "surface_carto.vtk")
    scalars = actual.point_data["scalars"]
    is_valid = (
        np.array_equal(actual.triangles, expected.triangles)
        and np.allclose(actual.points, expected.points, atol=1e-3)
        and 0 <= scalars.min() < scalars.max() <= 1
    )
    return {"invalid CARTO file": not is_valid}


def check_case(directory: Path, edge_mm: float, codes: set[str]) -> tuple[list[str], Metrics]:
    """Return the case's faults and metrics. `codes` are those of its diagnostics."""
    if not (directory / "surface_open.vtk").exists():
        return ["no open surface"], {}
    has_wall_map = "iir" in read_vtk(directory / "surface.vtk").point_data
    solver = load_solver(directory, "surface_open")
    faults = check_carto(directory)
    metrics: dict[str, list[float]] = {}
    for new_faults, new_metrics in (
        check_open_surface(directory, edge_mm),
        check_carp_files(solver, directory, "surface_open", has_wall_map),
        check_activation(solver, directory, "surface_open"),
    ):
        faults, metrics = faults | new_faults, metrics | new_metrics
    if Code.ATRIALMTK_FAILED not in codes:
        solver = load_solver(directory, "Labelled")
        labelled_faults, _ = check_carp_files(solver, directory, "Labelled", has_wall_map)
        labelled_faults |= check_atrialmtk_tags(solver)
        faults |= {
            f"Labelled: {fault}": is_present for fault, is_present in labelled_faults.items()
        }
    return [fault for fault, is_present in faults.items() if is_present], metrics


def report_cases(directories: list[Path], edge_mm: float) -> bool:
    """Print the faults, the opening's diagnostics and the metrics. Return True if all pass."""
    metrics: Metrics = defaultdict(list)
    code_counts: Counter[str] = Counter()
    pass_count = 0
    for directory in directories:
        entries = json.loads((directory / "result.json").read_text("utf-8"))["diagnostics"]
        codes = {entry["code"] for entry in entries if entry["stage"] == Stage.OPENING}
        code_counts.update(codes)
        faults, case_metrics = check_case(directory, edge_mm, codes)
        pass_count += not faults
        if faults:
            print(f"{directory}: {', '.join(faults)}", flush=True)
        for name, values in case_metrics.items():
            metrics[name].extend(values)
    print(f"{pass_count} of {len(directories)} pass. Cases by diagnostic: {dict(code_counts)}\n")
    print("| | Minimum | Median | Maximum |\n|---|---|---|---|")
    for name, values in metrics.items():
        print(f"| {name} |", *(f"{value:.2f} |" for value in np.quantile(values, [0, 0.5, 1])))
    return pass_count == len(directories)


def export_meshes(arguments: argparse.Namespace) -> None:
    data, output, stride = arguments.data, arguments.output, arguments.stride

    def run_command(*command: object) -> None:
        options = ["--edge-length", arguments.edge_length, "--format", "ply,carp,atrialmtk,carto"]
        cli.main([str(token) for token in (*command, *options)])

    labels = sorted(data.glob("lge/*/*/laendo.nrrd"))[::stride]
    run_command("surface", *labels, "--image", data / "lge", "-o", output / "labels", "--wall-map")
    run_command("surface", *sorted(data.glob("atlas/*_parts.nii.gz")), "-o", output / "atlas")
    if arguments.predictions:
        scans = sorted(data.glob("lge/test/*/lgemri.nrrd"))[::stride]
        run_command("segment", *scans, "-o", output / "predictions", "--wall-map")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--edge-length", type=float, default=0.4, metavar="MM")
    parser.add_argument("--stride", type=int, default=1, help="use every Nth LGE case", metavar="N")
    parser.add_argument("--predictions", action="store_true", help="also segment the test scans")
    arguments = parser.parse_args()
    export_meshes(arguments)
    directories = sorted(path.parent for path in arguments.output.glob("*/*/result.json"))
    sys.exit(not report_cases(directories, arguments.edge_length))


if __name__ == "__main__":
    main()
