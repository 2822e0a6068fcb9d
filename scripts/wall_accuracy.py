"""The measurements in docs/wall.md: python scripts/wall_accuracy.py DATA PREDICTIONS [TEST...]

DATA holds lge/train, lge/test, msd and carma. PREDICTIONS is the output of `atriumseg segment`
on DATA/lge/test. All tests together take about 15 minutes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from wall_testing import (
    ACQUIRED_SIGMA_VOXELS,
    Atrium,
    WallPainter,
    format_range,
    read_atria,
    read_atrium,
    run_tests,
)

from atriumseg.analysis.wall_map import WallMap
from atriumseg.anatomy.names import Segment
from atriumseg.datasets.cases import find_labelled_cases
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.read import read_scan
from atriumseg.support.diagnostics import Code, format_messages, list_codes
from atriumseg.wall.blood import BloodPool
from atriumseg.wall.checks import compute_bias_ratio
from atriumseg.wall.contrast import measure_contrast
from atriumseg.wall.enhancement import compute_area_mean
from atriumseg.wall.profiles import compute_sample_coordinates
from atriumseg.wall.protocol import CORRECTIONS, STANDARD_THRESHOLDS

KEYS = [threshold.key for threshold in STANDARD_THRESHOLDS]
PATCH_RADIUS_MM, LINE_WIDTH_MM = 10.0, 4.0
# Enhancement within this distance of a patch counts toward its area.
PATCH_MARGIN_MM = 5.0
# Functions of coordinates that span [-1, 1] across the atrium. Each is rescaled to [0.7, 1.3].
GAINS: dict[str, Callable[..., np.ndarray]] = {
    "left to right": lambda x, y, z: x,
    "anterior to posterior": lambda x, y, z: y,
    "a half sine wave from inferior to superior": lambda x, y, z: np.sin(np.pi / 2 * z),
    "a paraboloid": lambda x, y, z: -(x**2 + y**2 + z**2),
    "a posterior coil": lambda x, y, z: np.exp(-((x - 0.5) ** 2 + (y - 1) ** 2 + z**2) / 2),
}


def get_percentages(wall: WallMap) -> np.ndarray:
    return np.array([wall.measurements[key] for key in KEYS], float)


def format_warning_counts(walls: list[WallMap]) -> str:
    counts = Counter(warning.code.value for wall in walls for warning in wall.warnings)
    return f"{sum(bool(wall.warnings) for wall in walls)} of {len(walls)} flagged: {dict(counts)}"


def measure_cohort(data: Path, predictions: Path) -> None:
    """Print the noise floor, the warning counts and the effect of adjacent tissue."""
    for name, directories in {"LGE": ("lge/train", "lge/test"), "Not LGE": ("msd",)}.items():
        walls, rows = [], []
        for atrium in read_atria(*(data / directory for directory in directories)):
            walls.append(atrium.map_checked_wall())
            wall, raw = atrium.map_unchecked_wall(), atrium.map_unchecked_wall(skip=CORRECTIONS)
            unsuppressed, counted = (
                atrium.map_unchecked_wall(skip="neighbours"),
                wall.point_data["excluded"] == 0,
            )
            border_ratio, layer_percent = measure_contrast(
                atrium.surface, atrium.scan, counted, wall.point_data["iir"]
            )
            blood = BloodPool.from_scan(atrium.scan, atrium.mask, corrected=True)
            is_adjacent_tissue = (unsuppressed.point_data["iir"] > 1.2) & (
                wall.point_data["iir"] <= 1.2
            )
            is_posterior = np.isin(
                atrium.surface.point_data["segment"],
                (Segment.LEFT_ANTRUM, Segment.POSTERIOR, Segment.INFERIOR),
            )
            rows.append(
                {
                    **{key: wall.measurements[key] for key in (*KEYS, "noise_floor_percent")},
                    "uncorrected percentage": raw.measurements[KEYS[0]],
                    "uncorrected floor": raw.measurements["noise_floor_percent"],
                    "adjacent tissue in the posterior wall": compute_area_mean(
                        100 * is_adjacent_tissue, atrium.areas_mm2 * is_posterior
                    ),
                    "bias ratio": compute_bias_ratio(blood, atrium.surface.points[counted]),
                    "border ratio": border_ratio,
                    "enhanced layer": layer_percent,
                }
            )
        print(f"{name}: {format_warning_counts(walls)}")
        for key in rows[0]:
            print(f"  {key}: {format_range([row[key] for row in rows])}")


def measure_gain_sensitivity(data: Path, predictions: Path) -> None:
    """Print the change in the enhanced percentages under each of GAINS."""
    changes: dict[str, list[float]] = {name: [] for name in GAINS}
    for atrium in read_atria(data / "lge/test"):
        before, positions = (
            get_percentages(atrium.map_unchecked_wall()),
            atrium.compute_positions_mm(),
        )
        low, high = atrium.surface.points.min(axis=0), atrium.surface.points.max(axis=0)
        positions = np.moveaxis(2 * (positions - low) / (high - low) - 1, -1, 0)
        for name, gain_function in GAINS.items():
            field = gain_function(*positions)
            field = 0.7 + 0.6 * (field - field[atrium.mask].min()) / np.ptp(field[atrium.mask])
            after = get_percentages(
                atrium.map_unchecked_wall(atrium.scan.array * field.clip(min=0.3))
            )
            changes[name].append(abs(after - before).max())
    for name, differences in changes.items():
        print(f"Change in either percentage under {name}: {format_range(differences)}")


def compare_with_carma(data: Path, predictions: Path) -> None:
    """Print the Dice with CARMA's scar map. A vertex is scar if any of its nine samples is."""
    atrium = read_atrium(data / "carma/lgemri.nrrd", data / "carma/laendo.nrrd")
    biased = atrium.map_checked_wall(read_scan(data / "carma/lgemri_shaded.nrrd").array)
    original = atrium.map_checked_wall()
    print(f"Plain {get_percentages(original).round(1)}, shaded {get_percentages(biased).round(1)}")
    print(
        f"  Warnings: {format_messages(original.warnings)} and {format_messages(biased.warnings)}"
    )
    surface, scan = atrium.surface, atrium.scan
    voxels = align_to_grid(read_mask(data / "carma/scar_label.nrrd"), scan)
    index = compute_sample_coordinates(scan, surface.points, surface.normals, np.linspace(-1, 3, 9))
    scar = ndimage.map_coordinates(voxels, index, order=0).any(axis=1)
    label_threshold = (
        scan.array[voxels].min() / BloodPool.from_scan(scan, atrium.mask, corrected=False).mean
    )
    for skip in ((), ("noise",), ("shading",), ("shading", "noise")):
        wall = atrium.map_checked_wall(skip=skip)
        areas = atrium.areas_mm2 * (wall.point_data["excluded"] == 0)
        for threshold in (1.2, round(float(label_threshold), 2), 1.12):
            detected = wall.point_data["iir"] > threshold
            dice = 2 * areas[detected & scar].sum() / (areas[detected].sum() + areas[scar].sum())
            print(f"  Dice above {threshold}, skipping {skip}: {dice:.3f}")


def build_patches(atrium: Atrium, segment: int) -> dict[str, np.ndarray]:
    """Return vertex masks of a disc at the centre of `segment`, and of an annulus around it."""
    points = atrium.surface.points
    inside = points[atrium.surface.point_data["segment"] == segment]
    centre = inside[np.linalg.norm(inside - inside.mean(axis=0), axis=1).argmin()]
    distance_mm = np.linalg.norm(points - centre, axis=1)
    return {
        "disc": distance_mm < PATCH_RADIUS_MM,
        "line": abs(distance_mm - 1.5 * PATCH_RADIUS_MM) < LINE_WIDTH_MM / 2,
    }


def measure_patch_detection(data: Path, predictions: Path) -> None:
    """Print the detection rates of one synthetic patch, with each scan's anatomy and noise."""
    outcomes: dict[str, list[tuple[float, ...]]] = {}
    for index, atrium in enumerate(read_atria(data / "lge/train", data / "lge/test")):
        segments, areas = atrium.surface.point_data["segment"], atrium.areas_mm2
        present = np.unique(segments[segments > 0])
        painter, shapes = WallPainter(atrium), build_patches(atrium, present[index % len(present)])
        for name, blur in (("disc", 0), ("line", 0), ("disc", ACQUIRED_SIGMA_VOXELS)):
            wall = atrium.map_unchecked_wall(painter.paint_scar(shapes[name], blur))
            counted = areas * (wall.point_data["excluded"] == 0)
            expected, detected = counted * shapes[name], counted * (wall.point_data["iir"] > 1.2)
            reported = [
                (row["area_mm2"] or 0) * (row[KEYS[0]] or 0) for row in wall.segments.values()
            ]
            is_correct_segment = np.argmax(reported) == np.bincount(segments, expected)[1:].argmax()
            points = atrium.surface.points
            is_near = (
                KDTree(points[shapes[name]]).query(points, distance_upper_bound=PATCH_MARGIN_MM)[0]
                < PATCH_MARGIN_MM
            )
            outcomes.setdefault(f"{name}, blurred" if blur else name, []).append(
                (
                    100 * np.minimum(expected, detected).sum() / expected.sum(),
                    100 * (detected[is_near].sum() / expected.sum() - 1),
                    100 * (detected.sum() / expected.sum() - 1),
                    100 * detected[~is_near].sum() / counted.sum(),
                    bool(is_correct_segment),
                    Code.HIGH_NOISE_FLOOR in list_codes(wall.warnings),
                )
            )
    for name, rows in outcomes.items():
        detected, error, total_error, false_positive_percent, is_correct_segment, is_noisy = (
            np.array(rows).T
        )
        print(
            f"{name}, in {len(rows)} scans: {is_correct_segment.sum():.0f} in the correct segment"
        )
        print(f"  detected: {format_range(detected)}%; {(detected >= 90).sum()} reach 90%")
        for title, errors in (("its area", error), ("all enhanced area", total_error)):
            print(f"  {title}: {format_range(errors)}% off; {(abs(errors) <= 15).sum()} within 15%")
        print(f"  false positive percentage elsewhere: {format_range(false_positive_percent)}")
        unflagged_percent = false_positive_percent[is_noisy == 0]
        print(f"  the same, where not flagged as noisy: {format_range(unflagged_percent)}")


def measure_mask_sensitivity(data: Path, predictions: Path) -> None:
    """Print the Bland-Altman limits between predicted and labelled masks."""
    differences = []
    for case in find_labelled_cases(data / "lge/test"):
        masks = predictions / case.name / "mask.nrrd", case.label
        predicted, labelled = (
            get_percentages(read_atrium(case.image, path).map_unchecked_wall()) for path in masks
        )
        differences.append(predicted - labelled)
    for key, values in zip(KEYS, np.transpose(differences), strict=True):
        mean, half_width = values.mean(), 1.96 * values.std(ddof=1)
        print(
            f"{key}, predicted minus labelled: {mean:+.1f}, limits {mean - half_width:+.1f} to "
            f"{mean + half_width:+.1f}; {(abs(values) <= 3).sum()} of {len(values)} within 3 points"
        )


def simulate_intensity_faults(atrium: Atrium) -> dict[str, np.ndarray]:
    """Return altered copies of the scan, by name."""
    array, spacing_mm = atrium.scan.array.astype(np.float32), atrium.scan.spacing_mm
    blood = BloodPool.from_scan(atrium.scan, atrium.mask, corrected=True)
    denoised = ndimage.gaussian_filter(array, 0.8 / spacing_mm)
    noise = np.random.default_rng(0).standard_normal(array.shape, np.float32)
    return {
        "unchanged": array,
        "denoised": denoised,
        "offset of 0.25": array + 0.25 * blood.mean,
        "offset of 2048": array + 2048,
        "real image about 2048": denoised + blood.sd * noise + 2048,
        "clipped at the 95th percentile": array.clip(max=np.percentile(array, 95)),
        "clipped at 1.6": array.clip(max=1.6 * blood.mean),
        "black level of 0.2": (array - 0.2 * blood.mean).clip(min=0),
    }


def measure_intensity_faults(data: Path, predictions: Path) -> None:
    """Print how many offset or clipped scans keep their measurements, and their error."""
    results: dict[str, list[tuple[WallMap, float]]] = {}
    for atrium in read_atria(data / "lge/train"):
        expected = get_percentages(atrium.map_unchecked_wall())
        for name, array in simulate_intensity_faults(atrium).items():
            wall = replace(atrium.map_checked_wall(array), point_data={})
            results.setdefault(name, []).append((wall, abs(get_percentages(wall) - expected).max()))
    for name, rows in results.items():
        errors = [error for _, error in rows if np.isfinite(error)]
        print(f"{name}: {format_warning_counts([wall for wall, _ in rows])}")
        print(f"  {len(errors)} have measurements; larger error: {format_range(errors)}")


TESTS = {
    "cohort": measure_cohort,
    "gain": measure_gain_sensitivity,
    "carma": compare_with_carma,
    "patch": measure_patch_detection,
    "agreement": measure_mask_sensitivity,
    "intensity": measure_intensity_faults,
}

if __name__ == "__main__":
    run_tests(TESTS, __doc__)
