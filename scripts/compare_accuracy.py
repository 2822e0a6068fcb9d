"""Measure `compare` on patients with several scans, leaving one patient out of each selection.

    atriumseg segment DATA/lge -o out --wall-map
    python scripts/compare_accuracy.py out DATA/visits.csv --exclude CMPXO4J23G58J53Q98SZ

Repeat pairs are two scans of one patient that are both after the baseline.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
from entry_point import create_parser
from nibabel.affines import apply_affine
from scipy.stats import mannwhitneyu, spearmanr

from atriumseg.longitudinal import pairs, veins
from atriumseg.longitudinal.cases import VisitCase
from atriumseg.longitudinal.comparison import read_study
from atriumseg.longitudinal.ordering import is_baseline_name
from atriumseg.longitudinal.registration import Registration, register_surfaces
from atriumseg.longitudinal.repeatability import TABLE_PATH, get_repeatability, read_table
from atriumseg.longitudinal.scar import WallPair
from atriumseg.longitudinal.summary import get_patient
from atriumseg.mesh.surface import Surface
from atriumseg.support.files import write_text

type CasePair = tuple[VisitCase, VisitCase]

SHAPE_RULES: dict[str, Callable[[Registration], float]] = {
    "distance in mm": lambda registration: registration.distance_mm,
    "distance in percent of the radius": lambda registration: registration.shape_difference_percent,
}
# The threshold is this percentile of the pairs of different patients.
FALSE_NEGATIVE_PERCENT = 2.5
VEIN_RULES = list(product(("affine", "deformable"), (5, 10, 15)))
AREA_KEYS = (pairs.MEAN_AREA, pairs.NARROWEST_AREA, pairs.MOST_NARROWED_AREA)
# The simulated stenosis is a Gaussian along the vein's axis.
STENOSIS_AREA_RATIO, STENOSIS_DISTANCE_MM, STENOSIS_SIGMA_MM = 0.5, 5.0, 4.0
MIN_PAIR_COUNT = 5


def register_pair(pair: CasePair) -> tuple[Surface, Surface, Registration]:
    before, after = (case.read_surface() for case in pair)
    return before, after, register_surfaces(before, after)


def print_identity(
    same_patient_pairs: Sequence[CasePair], different_patient_pairs: Sequence[CasePair]
) -> None:
    """Select the rule and its threshold without each patient, and apply it to that patient."""
    registrations = [
        register_pair(pair)[2] for pair in (*same_patient_pairs, *different_patient_pairs)
    ]
    scores = np.array([list(map(rule, registrations)) for rule in SHAPE_RULES.values()])
    patients = np.array(
        [list(map(get_patient, pair)) for pair in (*same_patient_pairs, *different_patient_pairs)]
    )
    is_same = patients[:, 0] == patients[:, 1]

    def fit_rule(selected: np.ndarray) -> tuple[int, float]:
        negatives, positives = scores[:, selected & is_same], scores[:, selected & ~is_same]
        index = int(mannwhitneyu(positives, negatives, axis=1).statistic.argmax())
        return index, float(np.percentile(positives[index], FALSE_NEGATIVE_PERCENT))

    is_flagged = np.zeros(len(patients), bool)
    for patient in np.unique(patients[:, 0]):
        index, threshold = fit_rule((patients != patient).all(axis=1))
        is_flagged |= (patients[:, 0] == patient) & (scores[index] > threshold)
    index, threshold = fit_rule(np.ones(len(patients), bool))
    print(f"Identity. On all patients: {list(SHAPE_RULES)[index]} over {threshold:.2f}")
    percentages = np.array([r.shape_difference_percent for r in registrations])
    for title, selected in (("one patient", is_same), ("different patients", ~is_same)):
        shipped_count = (percentages[selected] > pairs.MAX_SHAPE_DIFFERENCE_PERCENT).sum()
        print(
            f"  {title}: {is_flagged[selected].sum()} of {selected.sum()} flagged when held out, "
            f"{shipped_count} as shipped; minimum, median and maximum shape difference "
            f"{np.percentile(percentages[selected], [0, 50, 100]).round(2)}%"
        )


def compute_relative_difference(before: float, after: float) -> float:
    return 2 * (after - before) / (after + before)


def format_differences(differences: Sequence[float] | np.ndarray) -> str:
    magnitudes = abs(np.asarray(differences))
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    large_count = (magnitudes > 0.3).sum()
    return f"median {np.median(magnitudes):.1%}, {large_count} of {len(magnitudes)} beyond 30%"


def measure_differences(vein: str, profile: veins.VeinProfile, distance_mm: int) -> list[float]:
    """Return the relative difference of each of `AREA_KEYS`, or NaN if it is not measured."""
    values = pairs.summarise_vein(vein, profile, distance_mm)
    return [
        compute_relative_difference(*values[f"{vein}_{key}"]) if values else np.nan
        for key in AREA_KEYS
    ]


def print_veins(repeats: Sequence[CasePair]) -> None:
    """Select the mapping and the measured length without each patient."""
    rows, patients, ostia = [], [], []
    for pair in repeats:
        before, after, registration = register_pair(pair)
        profiles = {
            "affine": veins.measure_veins(
                before, after, partial(apply_affine, registration.affine)
            ),
            "deformable": veins.measure_veins(before, after, registration.warp_points),
        }
        for vein in profiles["affine"]:
            rows.append([measure_differences(vein, profiles[m][vein], d) for m, d in VEIN_RULES])
            patients.append(get_patient(pair[0]))
            if all(
                areas := [case.record.measurements.get(f"{vein}_ostium_area_mm2") for case in pair]
            ):
                ostia.append(compute_relative_difference(*np.array(areas)))
    differences = np.array(rows)
    # Of the mean and the narrowest area. An unmeasured vein costs as much as the worst one.
    costs = np.nan_to_num(abs(differences[..., :2]), nan=0.5).clip(max=0.5).mean(axis=2)
    selections = [
        costs[np.array(patients) != patient].mean(axis=0).argmin() for patient in patients
    ]
    print(f"Veins. On all patients: {VEIN_RULES[costs.mean(axis=0).argmin()]}")
    print(
        f"  selected when held out: {sorted({VEIN_RULES[selection] for selection in selections})}"
    )
    print(f"  stored ostium area: {format_differences(ostia)}")
    for index, key in enumerate(AREA_KEYS):
        held_out = differences[np.arange(len(selections)), selections, index]
        print(f"  {key}, held out: {format_differences(held_out)}")
        for rule, column in zip(VEIN_RULES, differences[..., index].T, strict=True):
            print(f"    {rule}: {format_differences(column)}")


def add_stenosis(surface: Surface, centre_mm: np.ndarray, axis: np.ndarray) -> Surface:
    """Scale the space near the vein toward its axis, which multiplies areas by a known ratio."""
    offsets_mm = surface.points - centre_mm
    heights_mm = offsets_mm @ axis
    radial_mm = offsets_mm - heights_mm[:, None] * axis
    weights = np.exp(-(((heights_mm - STENOSIS_DISTANCE_MM) / STENOSIS_SIGMA_MM) ** 2) / 2)
    weights *= np.interp(np.linalg.norm(radial_mm, axis=1), (12, 24), (1, 0))
    points = surface.points - (1 - np.sqrt(STENOSIS_AREA_RATIO)) * weights[:, None] * radial_mm
    return replace(surface, points=points)


def print_stenoses(repeats: Sequence[CasePair]) -> None:
    """Narrow each vein of each follow-up in turn, register again, and count the detections."""
    rows = []
    for pair in repeats:
        before, after = (case.read_surface() for case in pair)
        baseline_ostia = veins.locate_ostia(before)
        for vein, ostium in veins.locate_ostia(after).items():
            if vein in baseline_ostia:
                narrowed = add_stenosis(after, *ostium)
                warp_points = register_surfaces(before, narrowed).warp_points
                profile = veins.measure_vein(before, narrowed, *baseline_ostia[vein], warp_points)
                rows.append(measure_differences(vein, profile, veins.MAX_DISTANCE_MM))
    print(f"Simulated stenoses of {1 - STENOSIS_AREA_RATIO:.0%} in {len(rows)} veins")
    for key, differences in zip(AREA_KEYS, np.transpose(rows), strict=True):
        repeatability = get_repeatability(key)
        count = repeatability and (differences < -repeatability.limit).sum()
        change = np.nanmedian(2 * differences / (2 - differences))
        print(f"  {key}: median change {change:.0%}, and {count} beyond the limit")


def print_wall_agreement(repeats: Sequence[CasePair]) -> None:
    """Print how well the ratios, which the registration does not use, agree after it."""
    correlations = defaultdict(list)
    for pair in repeats:
        before, after, deformable = register_pair(pair)
        affine = replace(deformable, coefficients=0 * deformable.coefficients)
        if all("iir" in surface.point_data for surface in (before, after)):
            for name, registration in (("affine", affine), ("deformable", deformable)):
                wall = WallPair.from_surfaces(before, after, registration, "iir")
                ratios = wall.baseline[wall.is_counted], wall.followup[wall.is_counted]
                correlations[name].append(spearmanr(*ratios).statistic)
    for name, values in correlations.items():
        print(f"Median rank correlation of the ratios, {name}: {np.median(values):.2f}")


def write_repeatability(compared_pairs: Sequence[pairs.Pair]) -> None:
    """Write the table that `compare` shows, from the changes that have no warning."""
    differences = defaultdict(list)
    for change in (change for pair in compared_pairs for change in pair.changes.values()):
        is_position = change.measurement.key.endswith(pairs.NARROWEST_DISTANCE)
        if change.change is not None and not (change.warnings or is_position):
            values = change.baseline or 0, change.followup or 0
            key, scale = pairs.get_repeatability_key(change.measurement, *values)
            differences[key].append(change.change / scale)
    lines = []
    for key, sample in differences.items():
        if len(sample) >= MIN_PAIR_COUNT and any(sample):
            median, limit = np.median(np.abs(sample)), 1.96 * np.sqrt(np.mean(np.square(sample)))
            lines.append(f'  "{key}": [{median:.3g}, {limit:.3g}]')
    body = ",\n".join(lines)
    write_text(
        TABLE_PATH, f'{{"pair_count": {len(compared_pairs)}, "differences": {{\n{body}\n}}}}\n'
    )
    read_table.cache_clear()


def main() -> None:
    sections = ("time", "veins", "stenoses", "wall", "identity")
    parser = create_parser(__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("visits", type=Path)
    parser.add_argument("--exclude", nargs="+", default=[], help="cases that duplicate another")
    parser.add_argument("--different-pairs", type=int, default=600, help="how many to sample")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--write", action="store_true", help=f"replace {TABLE_PATH.name}")
    arguments = parser.parse_args()
    cases = read_study(arguments.output_dir, arguments.visits)[2].values()
    candidates = list(combinations((c for c in cases if c.name not in arguments.exclude), 2))
    same_patient_pairs = [
        pair for pair in candidates if get_patient(pair[0]) == get_patient(pair[1])
    ]
    different_patient_pairs = [
        pair for pair in candidates if get_patient(pair[0]) != get_patient(pair[1])
    ]
    repeats = [
        pair
        for pair in same_patient_pairs
        if not any(is_baseline_name(case.visit.name) for case in pair)
    ]
    print(f"{len(repeats)} repeat pairs of {len({get_patient(p[0]) for p in repeats})} patients")
    if "time" in arguments.only or arguments.write:
        start = time.process_time()
        compared_pairs = [pairs.compare_pair(*pair) for pair in repeats]
        seconds = (time.process_time() - start) / len(repeats)
        print(f"{seconds:.2f} CPU seconds a pair, with its figure")
        if arguments.write:
            write_repeatability(compared_pairs)
    for name, print_section in (
        ("veins", print_veins),
        ("stenoses", print_stenoses),
        ("wall", print_wall_agreement),
    ):
        if name in arguments.only:
            print_section(repeats)
    if "identity" in arguments.only:
        indices = np.random.default_rng(0).permutation(len(different_patient_pairs))[
            : arguments.different_pairs
        ]
        print_identity(same_patient_pairs, [different_patient_pairs[index] for index in indices])


if __name__ == "__main__":
    main()
