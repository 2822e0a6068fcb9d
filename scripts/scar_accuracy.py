"""The measurements in docs/wall.md: python scripts/scar_accuracy.py DATA PREDICTIONS [TEST...]

DATA holds lge/train, lge/test, visits.csv and gap_reference.npz. PREDICTIONS is the output of
`atriumseg segment DATA/lge --wall-map`. All tests together take about 15 minutes.
"""

import csv
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu
from wall_testing import (
    ACQUIRED_SIGMA_VOXELS,
    Atrium,
    WallPainter,
    format_range,
    read_atria,
    run_tests,
)

from atriumseg.analysis.wall_map import WallMap, add_gaps
from atriumseg.anatomy.antra import get_antrum_veins
from atriumseg.anatomy.names import VEINS, Segment
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.parts import Part
from atriumseg.io.read import read_scan
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.surface import Surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.store.flat_map import write_flat_map
from atriumseg.store.record import read_record
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.diagnostics import Code, Stage, list_codes, select_warnings
from atriumseg.wall.bands import SIDES, SideBand
from atriumseg.wall.checks import MAX_REFERENCE_IIR
from atriumseg.wall.protocol import NAMED_PROTOCOLS
from atriumseg.wall.scar import (
    IQR_PER_SD,
    ScarMap,
    compute_percentiles,
    compute_reference_weights,
)

SHIPPED_RULE = "bounded percentile with hysteresis"
DENSE_KEY = "iir_above_1_32_percent"
DUPLICATE_SCAN = "CMPXO4J23G58J53Q98SZ"
# The gap lengths of github.com/martanunez/PVI_gap_quantification's example.
REFERENCE_GAPS_MM = {
    **{"rspv": 28.97, "ripv": 28.98, "lipv": 8.06, "lspv": 27.30},
    **{"left": 35.36, "right": 50.13},
}
RING_WIDTH_MM, GAP_RANGE_MM, MAX_GAP_COUNT, MAX_LENGTH_ERROR_MM = 5.0, (6.0, 15.0), 3, 3.0
MIN_GAP_SEPARATION_MM = 25.0
# The blur in voxels, and the ring's ratio to the blood.
RING_CONDITIONS = {
    "sharp at 1.6": (0, 1.6),
    "sharp at 2.5": (0, 2.5),
    "blurred at 1.6": (ACQUIRED_SIGMA_VOXELS, 1.6),
    "blurred at 2.5": (ACQUIRED_SIGMA_VOXELS, 2.5),
}
FAT_RANGE_MM, FAT_RATIO = (2.0, 7.0), 2.0
REFERENCE_LIMITS = (1.1, 1.125, 1.15, 1.175, 1.2, 1.25)
MAX_PAIR_DIFFERENCE_PERCENT = 15.0
# A smaller relative gap before ablation is a false ring.
MIN_BASELINE_GAP = 0.5


@dataclass(frozen=True)
class Visit:
    scan: str
    patient: str
    is_post: bool


def read_visits(data: Path) -> list[Visit]:
    with (data / "visits.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["scan"] != DUPLICATE_SCAN]
    return [Visit(row["scan"], row["patient"], row["visit"] == "post") for row in rows]


def read_predicted_atrium(data: Path, predictions: Path, name: str) -> Atrium:
    scan = read_scan(next(data.glob(f"lge/*/{name}/lgemri.nrrd")))
    mask = align_to_grid(read_mask(predictions / name / "mask.nrrd"), scan)
    return Atrium(scan, mask, read_vtk(predictions / name / "surface.vtk"))


def read_test_predictions(data: Path, predictions: Path) -> Iterator[Atrium]:
    for path in sorted((data / "lge/test").iterdir()):
        yield read_predicted_atrium(data, predictions, path.name)


def cap_boundaries(surface: Surface) -> tuple[Surface, list[np.ndarray]]:
    """Close each boundary loop with a fan around a new vertex. Also returns the loops' masks."""
    graph = SurfaceGraph(surface)
    rims, edges = graph.find_boundary_loops(), graph.edges
    points, triangles = [surface.points], [surface.triangles]
    for index, rim in enumerate(rims, len(surface.points)):
        selected = edges.is_boundary & rim[edges.a]
        points.append(surface.points[rim].mean(axis=0, keepdims=True))
        centres = np.full(selected.sum(), index)
        triangles.append(np.column_stack([edges.b[selected], edges.a[selected], centres]))
    return Surface(np.vstack(points), np.vstack(triangles)), rims


def measure_reference_gaps(path: Path) -> dict[str, float]:
    """Return the gap length in each search region of the reference case."""
    with np.load(path) as stored:
        arrays = dict(stored)
    surface, rims = cap_boundaries(Surface(arrays["points"].astype(float), arrays["triangles"]))
    surface = replace(surface, point_data={"part": np.full(len(surface.points), Part.BODY)})
    scar, lengths_mm = np.pad(arrays["scar"], (0, len(rims))), {}
    for name in REFERENCE_GAPS_MM:
        region = arrays[name]
        distal = np.append(np.zeros_like(region), [region[rim].all() for rim in rims])
        side = SideBand(surface, np.arange(len(scar)), np.pad(region, (0, len(rims))), distal)
        search = side.build_search()
        loop = search and search.find_loop(scar)
        lengths_mm[name] = loop.measure_length_mm(~scar) if loop else np.nan
    return lengths_mm


def compare_with_reference(data: Path, predictions: Path) -> None:
    for name, length_mm in measure_reference_gaps(data / "gap_reference.npz").items():
        print(f"{name}: {length_mm:.2f} mm, error {length_mm - REFERENCE_GAPS_MM[name]:+.2f}")


def build_candidates(atrium: Atrium, wall: WallMap) -> dict[str, ScarMap]:
    """Return the scar map by each candidate rule. m, s and c are as in docs/wall.md."""
    assert wall.scar_map
    areas_mm2 = atrium.areas_mm2 * wall.scar_map.valid
    weights = compute_reference_weights(atrium.surface.point_data["segment"], areas_mm2)
    lower, median, upper, percentile_95 = compute_percentiles(
        wall.scar_map.ratios, weights, 25, 50, 75, 95
    )
    blood_sd, blood_mean = (wall.measurements[key] or np.nan for key in ("blood_sd", "blood_mean"))
    excesses = {
        "m + 2c": 2 * blood_sd / blood_mean,
        "m + 2s": 2 * (upper - lower) / IQR_PER_SD,
        "95th percentile": percentile_95 - median,
    }
    excesses["bounded percentile"] = wall.scar_map.seed_excess
    return {
        **{name: replace(wall.scar_map, excess=x, seed_excess=x) for name, x in excesses.items()},
        "1.32": replace(
            wall.scar_map, ratios=wall.point_data["iir"], median=1, excess=0.32, seed_excess=0.32
        ),
        SHIPPED_RULE: wall.scar_map,
    }


def summarise_scar(atrium: Atrium, wall: WallMap, scar_map: ScarMap) -> tuple[float, float]:
    """Return the scar's percentage, and the mean relative gap of the sides that have one."""
    wall = add_gaps(replace(wall, scar_map=scar_map), atrium.surface)
    gaps = [gap for side in SIDES if (gap := wall.measurements[f"{side}_relative_gap"]) is not None]
    percent = np.average(100.0 * wall.point_data["scar"], weights=atrium.areas_mm2 * scar_map.valid)
    return float(percent), float(np.mean(gaps)) if gaps else np.nan


def list_post_ablation_pairs(visits: Sequence[Visit]) -> np.ndarray:
    """Return the indices (2, pairs) of each two scans of one patient after ablation."""
    pairs = combinations([index for index, visit in enumerate(visits) if visit.is_post], 2)
    return np.array([(a, b) for a, b in pairs if visits[a].patient == visits[b].patient]).T


def correlate_pairs(visits: Sequence[Visit], values: np.ndarray) -> float:
    """Return Pearson's correlation with each pair in both orders, as the scans have no dates."""
    first, second = values[list_post_ablation_pairs(visits)]
    return float(np.corrcoef(np.append(first, second), np.append(second, first))[0, 1])


def compute_auc(visits: Sequence[Visit], values: np.ndarray) -> float:
    """Return the probability that a scan after ablation has a larger value than one before."""
    is_post, is_known = np.array([visit.is_post for visit in visits]), np.isfinite(values)
    after, before = values[is_post & is_known], values[~is_post & is_known]
    return float(mannwhitneyu(after, before).statistic / len(after) / len(before))


def format_increase_count(visits: Sequence[Visit], values: np.ndarray) -> str:
    """Return how many patients' mean value after ablation exceeds that before, and of how many."""
    patients, is_post = np.array([v.patient for v in visits]), np.array([v.is_post for v in visits])
    changes = [
        np.nanmean(values[is_patient & is_post]) - np.nanmean(values[is_patient & ~is_post])
        for is_patient in (patients == patient for patient in set(patients))
        if (is_patient & is_post).any() and (is_patient & ~is_post).any()
    ]
    return f"{sum(change > 0 for change in changes)} of {len(changes)}"


def print_scores(
    title: str, visits: Sequence[Visit], values: np.ndarray, is_ok: np.ndarray
) -> None:
    """`values` (2, scans) holds the percentages and the relative gaps. `is_ok` is the status."""
    percents, gaps = values
    ok_gaps = gaps[is_ok & [not visit.is_post for visit in visits]]
    print(
        f"{title}: percentage rose in {format_increase_count(visits, percents)}, "
        f"AUC {compute_auc(visits, percents):.2f}, "
        f"correlation {correlate_pairs(visits, percents):.2f}; "
        f"relative gap fell in {format_increase_count(visits, -gaps)}, "
        f"AUC {compute_auc(visits, -gaps):.2f}, "
        f"minimum ok before ablation {np.nanmin(ok_gaps):.2f}, "
        f"{(ok_gaps < MIN_BASELINE_GAP).sum()} of {len(ok_gaps)} under {MIN_BASELINE_GAP}"
    )


def select_by_other_patients[T](
    visits: Sequence[Visit], select: Callable[[Sequence[Visit], np.ndarray], T]
) -> list[T]:
    """Return, for each visit, what `select` picks from the other patients' visits and indices."""
    selections = {}
    for patient in {visit.patient for visit in visits}:
        indices = np.flatnonzero([visit.patient != patient for visit in visits])
        selections[patient] = select([visits[index] for index in indices.tolist()], indices)
    return [selections[visit.patient] for visit in visits]


def evaluate_blood_check(
    visits: Sequence[Visit], dense: np.ndarray, reference: np.ndarray, is_valid: np.ndarray
) -> None:
    """`dense` is the percentage above 1.32. `is_valid` means no other warning."""

    def compute_pair_differences(
        visits: Sequence[Visit], dense: np.ndarray, is_ok: np.ndarray
    ) -> np.ndarray:
        pairs = list_post_ablation_pairs(visits)
        return np.asarray(abs(np.diff(dense[pairs], axis=0))[0, is_ok[pairs].all(axis=0)])

    def select_limit(visits: Sequence[Visit], indices: np.ndarray) -> float:
        return max(
            limit
            for limit in (0, *REFERENCE_LIMITS)
            if all(
                compute_pair_differences(
                    visits, dense[indices], (is_valid & (reference < limit))[indices]
                )
                <= MAX_PAIR_DIFFERENCE_PERCENT
            )
        )

    held_out = np.array(select_by_other_patients(visits, select_limit))
    for title, limits in {
        "none": np.inf,
        "shipped": MAX_REFERENCE_IIR,
        "held out": held_out,
    }.items():
        is_ok = is_valid & (reference < limits)
        differences = compute_pair_differences(visits, dense, is_ok)
        print(
            f"Blood limit {title} {np.unique(np.asarray(limits))}: "
            f"{(reference >= limits).sum()} too dark and "
            f"{(~is_ok).sum()} flagged in all, of {len(is_ok)}; "
            f"{len(differences)} ok pairs differ by "
            f"{np.sort(differences).round(1)}"
        )


def evaluate_visits(data: Path, predictions: Path) -> None:
    """Score each rule on predicted masks, and the rule that the other patients select."""
    visits, rows, evidence, warned_count = read_visits(data), [], [], 0
    for visit in visits:
        atrium = read_predicted_atrium(data, predictions, visit.scan)
        wall = atrium.map_unchecked_wall()
        candidates = build_candidates(atrium, wall)
        rows.append({name: summarise_scar(atrium, wall, x) for name, x in candidates.items()})
        warnings = select_warnings(read_record(predictions / visit.scan).diagnostics)
        is_valid = set(list_codes(warnings)) <= {Code.BLOOD_TOO_DARK}
        warned_count += bool(wall.warnings) or Code.NOT_LGE in list_codes(warnings)
        evidence.append((*map(wall.measurements.get, (DENSE_KEY, "reference_wall_iir")), is_valid))
    dense, reference, passes_other_checks = np.array(evidence, float).T
    print(f"{warned_count} scans have a wall map warning")
    evaluate_blood_check(visits, dense, reference, passes_other_checks > 0)

    is_ok = (passes_other_checks > 0) & (reference < MAX_REFERENCE_IIR)
    rules = {name: np.array([row[name] for row in rows]).T for name in rows[0]}
    for name, values in rules.items():
        print_scores(name, visits, values, is_ok)

    def select_rule(visits: Sequence[Visit], indices: np.ndarray) -> str:
        """Minimise the false rings, then maximise the gap's AUC plus the scar's correlation."""
        is_ok_before = is_ok[indices] & [not visit.is_post for visit in visits]
        return max(
            rules,
            key=lambda name: (
                -np.sum(rules[name][1, indices][is_ok_before] < MIN_BASELINE_GAP),
                correlate_pairs(visits, rules[name][0, indices])
                + compute_auc(visits, -rules[name][1, indices]),
            ),
        )

    names = select_by_other_patients(visits, select_rule)
    held_out = np.array([row[name] for row, name in zip(rows, names, strict=True)]).T
    print_scores(f"Held out { ({x: names.count(x) for x in set(names)}) }", visits, held_out, is_ok)
    values, is_post = rules[SHIPPED_RULE], np.array([visit.is_post for visit in visits])
    for title, row in zip(("Scar percentage", "Relative gap"), values, strict=True):
        differences = abs(np.diff(row[list_post_ablation_pairs(visits)], axis=0))
        print(
            f"{title}: before {format_range(row[~is_post])}; after {format_range(row[is_post])}; "
            f"difference between later scans {format_range(differences)}"
        )


def build_ring(
    graph: SurfaceGraph, antrum: Segment, gap_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """Return the vertex mask of a ring along the antrum's outer border, and its gaps' lengths.

    A gap is a slab across the ring, so its length is the slab's thickness.
    """
    points_mm, data = graph.surface.points, graph.surface.point_data
    inside = graph.fill_holes(
        np.any([data["segment"] == antrum, *get_antrum_veins(antrum, data["part"])], axis=0)
    )
    border = inside & graph.dilate_region(~inside)
    ring = graph.compute_distances_mm(border) < RING_WIDTH_MM / 2
    border_mm = points_mm[border]
    lengths_mm: list[float] = []
    candidates_mm = points_mm[border & ~np.isin(data["part"], VEINS)]
    while len(lengths_mm) < gap_count and len(candidates_mm):
        centre_mm, length_mm = rng.choice(candidates_mm), rng.uniform(*GAP_RANGE_MM)
        near_mm = border_mm[np.linalg.norm(border_mm - centre_mm, axis=1) < length_mm / 2]
        tangent = np.linalg.svd(near_mm - near_mm.mean(axis=0), full_matrices=False)[2][0]
        offsets_mm = points_mm - centre_mm
        is_near = np.linalg.norm(offsets_mm, axis=1) < length_mm / 2 + RING_WIDTH_MM
        ring &= ~(is_near & (abs(offsets_mm @ tangent) < length_mm / 2))
        lengths_mm.append(length_mm)
        is_distant = np.linalg.norm(candidates_mm - centre_mm, axis=1) > MIN_GAP_SEPARATION_MM
        candidates_mm = candidates_mm[is_distant]
    return ring, lengths_mm


def measure_painted_rings(atrium: Atrium, seed: int) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Yield each condition's expected count, count error, length error and noise warning."""
    rng, graph = np.random.default_rng(seed), SurfaceGraph(atrium.surface)
    rings = {
        side: build_ring(graph, antrum, int(rng.integers(MAX_GAP_COUNT + 1)), rng)
        for side, antrum in SIDES.items()
        if antrum in atrium.surface.point_data["segment"]
    }
    painter, scar = WallPainter(atrium), np.any([ring for ring, _ in rings.values()], axis=0)
    for condition, settings in RING_CONDITIONS.items():
        wall = add_gaps(
            atrium.map_unchecked_wall(painter.paint_scar(scar, *settings)), atrium.surface
        )
        is_flagged = any(warning.stage is Stage.WALL for warning in wall.warnings)
        for side, (_, lengths_mm) in rings.items():
            measured = [wall.measurements[f"{side}_gap_{suffix}"] for suffix in ("count", "mm")]
            errors = np.array(measured, float) - (len(lengths_mm), sum(lengths_mm))
            yield condition, (len(lengths_mm), *errors, is_flagged)


def evaluate_painted_rings(data: Path, predictions: Path) -> None:
    outcomes: dict[str, list[tuple[float, ...]]] = {}
    for seed, atrium in enumerate(read_atria(data / "lge/train", data / "lge/test")):
        for condition, row in measure_painted_rings(atrium, seed):
            outcomes.setdefault(condition, []).append(row)
    for condition, rows in outcomes.items():
        counts, count_errors, errors_mm, is_flagged = np.array(rows).T
        is_correct = (count_errors == 0) & (abs(errors_mm) <= MAX_LENGTH_ERROR_MM)
        groups = {"all": counts >= 0, "with no warning": is_flagged == 0}
        groups |= {f"with {count} gaps": counts == count for count in range(MAX_GAP_COUNT + 1)}
        for title, group in groups.items():
            print(
                f"{condition}, {group.sum()} rings {title}: correct count in "
                f"{(count_errors[group] == 0).sum()}, and length too in {is_correct[group].sum()}; "
                f"length error {format_range(errors_mm[group])} mm"
            )


def measure_fat_sensitivity(data: Path, predictions: Path) -> None:
    """Print the change in each percentage when bright fat surrounds the posterior half."""
    keys, changes = (DENSE_KEY, "scar_percent"), []
    for atrium in read_test_predictions(data, predictions):
        before, outside_mm = atrium.map_unchecked_wall().measurements, atrium.compute_outside_mm()
        is_fat = (outside_mm > FAT_RANGE_MM[0]) & (outside_mm < FAT_RANGE_MM[1])
        is_fat &= atrium.compute_positions_mm()[..., 1] > atrium.surface.centre_mm[1]
        array = np.where(is_fat, FAT_RATIO * (before["blood_mean"] or 0), atrium.scan.array)
        after = atrium.map_unchecked_wall(array).measurements
        changes.append([(after[key] or 0) - (before[key] or 0) for key in keys])
    for key, values in zip(keys, np.transpose(changes), strict=True):
        print(f"{key} changes by {format_range(values)}")


def compare_protocols(data: Path, predictions: Path) -> None:
    """Print the percentages by each named protocol, on predicted masks."""
    settings = {name: {"protocol": name} for name in NAMED_PROTOCOLS}
    settings |= {"mean": {"projection": "mean"}, "no appendage": {"omit": "appendage"}}
    rows: dict[tuple[str, str], list[float | None]] = {}
    for atrium in read_test_predictions(data, predictions):
        for name, setting in settings.items():
            wall = atrium.map_unchecked_wall(None, **setting)
            values = {key: wall.measurements[key] for key in wall.floors}
            values["warned of noise"] = Code.HIGH_NOISE_FLOOR in list_codes(wall.warnings)
            values["warned"] = bool(wall.warnings)
            for key, value in values.items():
                rows.setdefault((name, key), []).append(value)
    for (name, key), column in rows.items():
        summary = sum(map(bool, column)) if key.startswith("warned") else format_range(column)
        print(f"{name}, {key}: {summary}")


def measure_times(data: Path, predictions: Path) -> None:
    seconds = []
    for atrium in read_test_predictions(data, predictions):
        times = [time.process_time()]
        wall = atrium.map_unchecked_wall()
        times.append(time.process_time())
        wall = add_gaps(wall, atrium.surface)
        times.append(time.process_time())
        surface = replace(atrium.surface, point_data=atrium.surface.point_data | wall.point_data)
        with tempfile.TemporaryDirectory() as directory:
            write_flat_map(
                Path(directory), surface, CaseRecord(measurements=dict(wall.measurements))
            )
        seconds.append(np.diff([*times, time.process_time()]))
    stages = "ratio and scar", "gaps", "flat map's files"
    for stage, values in zip(stages, np.transpose(seconds), strict=True):
        print(f"CPU seconds for the {stage}: {format_range(values)}")


TESTS = {
    "reference": compare_with_reference,
    "visits": evaluate_visits,
    "rings": evaluate_painted_rings,
    "fat": measure_fat_sensitivity,
    "protocols": compare_protocols,
    "time": measure_times,
}

if __name__ == "__main__":
    run_tests(TESTS, __doc__)
