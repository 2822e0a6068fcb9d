"""Score the named parts against the available references.

atriumseg segment DATA/lge/test -o out
python scripts/parts_accuracy.py DATA out
"""

import csv
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import mbas
import numpy as np
from entry_point import run_main
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from atriumseg.analysis.measure import compute_measurements
from atriumseg.anatomy.measurements import OSTIA
from atriumseg.anatomy.names import VEINS
from atriumseg.anatomy.parts import Parts, find_parts
from atriumseg.geometry.image import compute_bounding_box, compute_box_affine
from atriumseg.io.labels import read_mask
from atriumseg.io.parts import Part
from atriumseg.io.read import read_raw_scan
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.graphs import label_components
from atriumseg.qc.components import clean_mask
from atriumseg.qc.parts import EXPECTED_PARTS, check_parts
from atriumseg.qc.ranges import reject_implausible_parts

# Two labels' outlines differ by less than this where both include the same anatomy.
MIN_SEPARATION_MM = 2.5


@dataclass(frozen=True)
class Atrium:
    parts: Parts
    affine: np.ndarray
    measurements: dict[str, float | None]
    is_flagged: bool
    seconds: float

    @classmethod
    def from_path(cls, path: Path) -> Atrium:
        image = read_mask(path)
        return cls.from_mask(image.array, image.affine)

    @classmethod
    def from_mask(cls, mask: np.ndarray, affine: np.ndarray) -> Atrium:
        box = compute_bounding_box(solid := clean_mask(mask).array)
        mask, affine = solid[box], compute_box_affine(affine, box)
        surface, start = extract_surface(mask, affine), time.perf_counter()
        parts = find_parts(mask, affine, surface)
        measurements = compute_measurements(mask, affine, surface, parts)
        rejected_keys, _ = reject_implausible_parts(measurements)
        measurements |= dict.fromkeys(rejected_keys)
        is_flagged = bool(rejected_keys or check_parts(parts))
        return cls(parts, affine, measurements, is_flagged, time.perf_counter() - start)


def print_false_detections(title: str, atria: Iterable[Atrium]) -> None:
    """Erase each part of each unflagged atrium in turn, and count those still measured."""
    counts, atrium_count = Counter[str](), 0
    for atrium in (atrium for atrium in atria if not atrium.is_flagged):
        atrium_count += 1
        for part in EXPECTED_PARTS:
            mask = ~np.isin(atrium.parts.voxels, (0, part + 1))
            erased = Atrium.from_mask(mask, atrium.affine)
            counts[part.key] += erased.measurements[f"{part.key}_ostium_long_mm"] is not None
    total = atrium_count * len(EXPECTED_PARTS)
    print(f"{title}: {counts.total()} of {total} erased parts are still measured", dict(counts))


def check_reference_points(name: str, atrium: Atrium, points: dict[str, list[float]]) -> None:
    """Print how many of `points`, in LPS millimetres by part name, lie on that part."""
    tree = KDTree(atrium.parts.coarse_mesh.fine.points)
    part_keys = {
        key: Part(atrium.parts.point_labels[tree.query(position_mm)[1]]).key
        for key, position_mm in points.items()
    }
    mismatches = {key: part for key, part in part_keys.items() if not key.startswith(part)}
    print(
        f"{name}: {len(part_keys) - len(mismatches)} of {len(part_keys)} points on their part",
        mismatches or "",
    )


def compute_label_distances_mm(points: np.ndarray, mbas_path: Path, value: int) -> np.ndarray:
    """Return the distance from `points` (n, 3) to the label `value`, or inf if it is distant."""
    labels = read_raw_scan(mbas_path)
    tree = KDTree(apply_affine(labels.affine, np.argwhere(labels.array == value)))
    return np.asarray(tree.query(points, distance_upper_bound=4 * MIN_SEPARATION_MM)[0])


def find_excluded_parts(atrium: Atrium, mbas_path: Path) -> np.ndarray:
    """Return the part of each voxel of `atrium` that the MBAS left atrium excludes."""
    index = np.argwhere(atrium.parts.voxels)
    is_excluded = (
        compute_label_distances_mm(apply_affine(atrium.affine, index), mbas_path, mbas.LEFT_ATRIUM)
        > MIN_SEPARATION_MM
    )
    return np.asarray(atrium.parts.voxels[tuple(index[is_excluded].T)] - 1)


def measure_mitral_overlap(atrium: Atrium, mbas_path: Path) -> float:
    """Return the `mitral` fraction of the largest left inferior opening in the MBAS wall."""
    coarse_mesh = atrium.parts.coarse_mesh
    surface, areas_mm2 = coarse_mesh.fine, coarse_mesh.fine_areas_mm2
    left, _, superior = (surface.points - surface.centre_mm).T
    is_opening = (
        compute_label_distances_mm(surface.points, mbas_path, mbas.WALL) > MIN_SEPARATION_MM
    )
    is_opening &= (abs(surface.normals[:, 2]) < 0.85) & (left > 0) & (superior < 8)
    components = label_components(*coarse_mesh.fine_half_edges, is_opening)
    patch = components == np.bincount(components, areas_mm2 * is_opening).argmax()
    return float(np.average(atrium.parts.mitral[patch], weights=areas_mm2[patch]))


def compare_long_diameters(title: str, pairs: list[tuple[Atrium, Atrium]]) -> None:
    """Print the median absolute difference of each ostium's long diameter within `pairs`."""
    differences = defaultdict(list)
    for first, second in pairs:
        for name in OSTIA:
            first_mm, second_mm = (
                atrium.measurements[f"{name}_ostium_long_mm"] for atrium in (first, second)
            )
            if first_mm and second_mm:
                differences[name].append(abs(first_mm - second_mm))
    medians = ", ".join(f"{name} {np.median(values):.1f}" for name, values in differences.items())
    pooled = np.concatenate(list(differences.values()))
    print(f"{title}, {len(pairs)} pairs: median difference {np.median(pooled):.2f} mm ({medians})")


def main(data: Path, predictions: Path) -> None:
    labels = {
        path.parent.name: Atrium.from_path(path)
        for path in sorted(data.glob("lge/*/*/laendo.nrrd"))
    }
    predicted = {
        path.parent.name: Atrium.from_path(path) for path in sorted(predictions.glob("*/mask.nrrd"))
    }
    for directory in sorted(data.glob("named/*/")):
        points = json.loads((directory / "points.json").read_text())
        check_reference_points(directory.name, Atrium.from_path(directory / "mask.nrrd"), points)
    clicks = json.loads((data / "named/clicks.json").read_text())
    check_reference_points("clicks", labels[Path(clicks["scan"]).name], clicks["lps_mm"])

    mbas_paths = sorted(data.glob("mbas/train/*.nrrd"))
    excluded_parts = np.concatenate(
        [find_excluded_parts(labels[path.stem], path) for path in mbas_paths]
    )
    fractions = np.isin(excluded_parts, VEINS).mean(), (excluded_parts == Part.LAA).mean()
    print("Cut off by MBAS: {:.1%} vein, {:.1%} appendage".format(*fractions))
    overlaps = [measure_mitral_overlap(labels[path.stem], path) for path in mbas_paths]
    print(f"Without wall in MBAS: {np.mean(overlaps):.1%} in mitral, {min(overlaps):.1%} at worst")

    if predicted:
        compare_long_diameters(
            "Prediction and label", [(atrium, labels[name]) for name, atrium in predicted.items()]
        )
    scans: dict[str, dict[float | None, Atrium]] = defaultdict(dict)
    with open(data / "patients.csv", newline="") as table:
        for row in csv.DictReader(table):
            atrium = labels[row["scan"]]
            scans[row["patient"]][atrium.measurements["volume_ml"]] = atrium  # drops duplicates
    compare_long_diameters(
        "One patient",
        [pair for atria in scans.values() for pair in combinations(atria.values(), 2)],
    )
    for title, atria in (("labels", labels), ("predictions", predicted)):
        if parts := [atrium.parts for atrium in atria.values()]:
            flagged_count = sum(atrium.is_flagged for atrium in atria.values())
            trunk_count, middle_vein_count = (
                sum(name in atrium_parts.ostia for atrium_parts in parts)
                for name in ("lcpv", "rmpv")
            )
            seconds = [atrium.seconds for atrium in atria.values()]
            print(
                f"{len(parts)} {title}: {flagged_count} flagged, {trunk_count} trunks, "
                f"{middle_vein_count} middle veins; "
                f"median {np.median(seconds):.2f} s, mean {np.mean(seconds):.2f} s"
            )
    for split in ("train", "test"):
        cases = (directory.name for directory in (data / "lge" / split).iterdir())
        print_false_detections(f"lge/{split}", (labels[case] for case in cases if case in labels))


if __name__ == "__main__":
    run_main(main, __doc__)
