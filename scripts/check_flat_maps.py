"""Check the segments and the flat map of every real mask, with trimesh as the independent library.

atriumseg segment DATA/lge/test -o out
python scripts/check_flat_maps.py DATA out

The exit code is 1 if a triangle is flipped, or if an LGE mask with eight segments has no flat map.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import mbas
import numpy as np
import trimesh
from entry_point import run_main
from scipy.spatial import KDTree

from atriumseg.analysis.pipeline import compute_flat_point_data
from atriumseg.anatomy.names import Segment
from atriumseg.anatomy.parts import find_parts, has_handle
from atriumseg.anatomy.segments import label_segments
from atriumseg.flatmap.raster import get_flat_coordinates
from atriumseg.geometry.image import compute_bounding_box, compute_box_affine
from atriumseg.io.labels import read_mask
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface
from atriumseg.qc.parts import check_parts
from atriumseg.support.diagnostics import Diagnostic

COMPRESSION_FACTOR = 4  # relative to an equal-area map


@dataclass(frozen=True)
class CaseReport:
    name: str
    surface: Surface
    counts: dict[str, int]
    metrics: dict[str, float]
    diagnostics: list[Diagnostic]


def count_disconnected_segments(mesh: trimesh.Trimesh, segment: np.ndarray) -> int:
    """Return how many labels of the point data `segment` have several connected components."""
    edges = mesh.edges[segment[mesh.edges[:, 0]] == segment[mesh.edges[:, 1]]]
    components = trimesh.graph.connected_component_labels(edges, len(segment))
    return sum(len(np.unique(components[segment == label])) > 1 for label in list(Segment)[1:])


def check_flat_map(
    mesh: trimesh.Trimesh, surface: Surface
) -> tuple[dict[str, int], dict[str, float]]:
    """Return the counts of faults in the flat coordinates of `surface`, and their distortion."""
    uv, segment = get_flat_coordinates(surface), surface.point_data["segment"]
    is_mapped = np.isfinite(uv)[mesh.faces].all(axis=1)
    corners = np.column_stack([uv.real, uv.imag, np.zeros(len(uv))])[mesh.faces[is_mapped]]
    areas, areas_mm2 = trimesh.triangles.cross(corners)[:, 2] / 2, mesh.area_faces[is_mapped]
    is_compressed = COMPRESSION_FACTOR * areas / areas.sum() < areas_mm2 / areas_mm2.sum()
    is_on_body = (segment[mesh.faces[is_mapped]] != Segment.APPENDAGE).all(axis=1)
    counts = {
        "flipped triangles": int((areas <= 0).sum()),
        "points outside the disc": int((abs(uv) > 1).sum()),
        "wall points without coordinates": int((np.isnan(uv) & (segment > 0)).sum()),
    }
    return counts, {
        "% of the body compressed": 100 * np.average(is_compressed, None, areas_mm2 * is_on_body)
    }


def check_mask(name: str, path: Path, label: int | None = None) -> CaseReport:
    """Measure one mask. Times are CPU times."""
    image = read_mask(path, label)
    box = compute_bounding_box(image.array)
    mask, affine = image.array[box], compute_box_affine(image.affine, box)
    parts = find_parts(mask, affine, surface := extract_surface(mask, affine))
    start = time.process_time()
    segment = label_segments(surface, parts)
    metrics = {"ms for the segments": 1000 * (time.process_time() - start)}
    data = {"part": parts.point_labels, "mitral": parts.mitral, "segment": segment}
    start = time.process_time()
    flat, diagnostics = compute_flat_point_data(replace(surface, point_data=data), parts)
    surface, end = replace(surface, point_data=data | flat), time.process_time()
    mesh = trimesh.Trimesh(surface.points, surface.triangles, process=False)
    counts = {
        "masks": 1,
        "flat maps": int(bool(flat)),
        "with warnings about their parts": int(bool(check_parts(parts))),
        "with a handle": int(has_handle(parts.coarse_mesh)),
        "with a trunk": int(Part.LCPV in parts.point_labels),
        "with an accessory vein": int(Part.ACCESSORY_VEIN in parts.point_labels),
        "with all eight segments": int(set(Segment) <= set(np.unique(segment))),
        "disconnected segments": count_disconnected_segments(mesh, segment),
    }
    if flat:
        flat_counts, flat_metrics = check_flat_map(mesh, surface)
        counts, metrics = counts | flat_counts, metrics | flat_metrics
        metrics["ms for the coordinates"] = 1000 * (end - start)
        areas_mm2 = np.bincount(segment, parts.coarse_mesh.fine_areas_mm2, len(Segment))
        for member in list(Segment)[1:]:
            metrics[f"% of the wall in {member.key}"] = (
                100 * areas_mm2[member] / areas_mm2[1:].sum()
            )
    return CaseReport(name, surface, counts, metrics, diagnostics)


def print_percentiles(title: str, values: Sequence[float]) -> None:
    low, median, high = np.percentile(values, [5, 50, 95])
    print(
        f"  {title}: median {median:.3g}, 5% to 95% {low:.3g} to {high:.3g}, max {max(values):.3g}"
    )


def print_report(title: str, cases: Sequence[CaseReport]) -> None:
    keys = dict.fromkeys(key for case in cases for key in case.counts)
    print(
        f"{title}:",
        ", ".join(f"{sum(case.counts.get(key, 0) for case in cases)} {key}" for key in keys),
    )
    for key in dict.fromkeys(key for case in cases for key in case.metrics):
        print_percentiles(key, [case.metrics[key] for case in cases if key in case.metrics])
    for case in cases:
        for diagnostic in case.diagnostics:
            print(f"  {case.name}: {diagnostic.format_message()}")


def select_mapped_vertices(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat coordinates (n, 2) and the positions (n, 3) of the mapped vertices."""
    uv = get_flat_coordinates(surface)
    is_mapped = np.isfinite(uv)
    return np.column_stack([uv.real, uv.imag])[is_mapped], surface.points[is_mapped]


def measure_agreement(label: Surface, prediction: Surface) -> tuple[float, float]:
    """Return the percentage of wall in the same segment, and the median distance at equal uv."""
    reference_segments, predicted_segments = (
        label.point_data["segment"],
        prediction.point_data["segment"],
    )
    predicted_segments = predicted_segments[KDTree(prediction.points).query(label.points)[1]]
    areas_mm2 = label.point_areas_mm2 * (reference_segments > 0) * (predicted_segments > 0)
    label_uv, label_mm = select_mapped_vertices(label)
    predicted_uv, predicted_mm = select_mapped_vertices(prediction)
    nearest = KDTree(predicted_uv).query(label_uv)[1]
    distances_mm = np.linalg.norm(label_mm - predicted_mm[nearest], axis=1)
    percent = 100 * np.average(reference_segments == predicted_segments, None, areas_mm2)
    return percent, float(np.median(distances_mm))


def check_masks(paths: Iterator[Path], label: int | None = None) -> list[CaseReport]:
    return [
        check_mask(path.parent.name if path.stem in ("laendo", "mask") else path.name, path, label)
        for path in sorted(paths)
    ]


def main(data: Path, predictions: Path) -> None:
    labels = check_masks(data.glob("lge/*/*/laendo.nrrd"))
    predicted = check_masks(predictions.glob("*/mask.nrrd"))
    short_veined = check_masks(data.glob("msd/labelsTr/*")) + check_masks(
        data.glob("mbas/*/*.nrrd"), mbas.LEFT_ATRIUM
    )
    print_report("LGE labels", labels)
    print_report("Predictions", predicted)
    print_report("Decathlon and MBAS labels, whose veins are short", short_veined)
    label_surfaces = {case.name: case.surface for case in labels if not case.diagnostics}
    pairs = [
        measure_agreement(label_surfaces[case.name], case.surface)
        for case in predicted
        if case.name in label_surfaces and not case.diagnostics
    ]
    if pairs:
        print(f"{len(pairs)} predictions against their labels:")
        print_percentiles("% of the wall in the same segment", [percent for percent, _ in pairs])
        print_percentiles(
            "median mm between points of equal coordinates",
            [distance_mm for _, distance_mm in pairs],
        )
    has_flipped = any(
        case.counts.get("flipped triangles") for case in (*labels, *predicted, *short_veined)
    )
    has_missing_map = any(
        case.diagnostics and case.counts["with all eight segments"]
        for case in (*labels, *predicted)
    )
    sys.exit(has_flipped or has_missing_map)


if __name__ == "__main__":
    run_main(main, __doc__)
