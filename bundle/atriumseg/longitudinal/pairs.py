"""Compare one follow-up with its baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from atriumseg.anatomy.measurements import Measurement, Scope
from atriumseg.longitudinal.cases import (
    INDEXED_VOLUMES,
    SCAR_KEY,
    VisitCase,
    depends_on_blood,
    list_stored_measurements,
)
from atriumseg.longitudinal.figures import Colouring, PairFigure, draw_pair
from atriumseg.longitudinal.registration import register_surfaces
from atriumseg.longitudinal.repeatability import Repeatability, get_repeatability
from atriumseg.longitudinal.scar import SCAR_CHANGES, WallPair, measure_scar_changes
from atriumseg.longitudinal.veins import MAX_DISTANCE_MM, VEIN_KEYS, VeinProfile, measure_veins
from atriumseg.mesh.surface import Surface
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.diagnostics import Code, Diagnostic, derive_status, select_warnings
from atriumseg.support.errors import format_error
from atriumseg.wall.protocol import WallProtocol

# A larger shape difference suggests two patients. scripts/compare_accuracy.py fits this.
MAX_SHAPE_DIFFERENCE_PERCENT = 3.1
VEIN_GROUP = "Vein sections"
MEAN_AREA, NARROWEST_AREA = "section_area_mm2", "narrowest_area_mm2"
NARROWEST_DISTANCE, MOST_NARROWED_AREA = "narrowest_distance_mm", "most_narrowed_area_mm2"
VEIN_MEASUREMENTS = tuple(
    Measurement(
        f"{vein}_{key}", Scope.PART, VEIN_GROUP, f"{vein.upper()} {title}", unit, 0, row=vein
    )
    for vein in VEIN_KEYS
    for key, title, unit in (
        (MEAN_AREA, "mean", "mm²"),
        (NARROWEST_AREA, "narrowest", "mm²"),
        (NARROWEST_DISTANCE, "narrowest at", "mm"),
        (MOST_NARROWED_AREA, "most narrowed", "mm²"),
    )
)
WALL_CODES = (Code.WALL_PROTOCOL_MISMATCH, Code.WALL_UNRELIABLE)


@dataclass(frozen=True)
class Change:
    """`change` is None if a value is missing, or if the two values are not comparable.

    `warnings` are those of the pair that concern this measurement.
    """

    measurement: Measurement
    baseline: float | None
    followup: float | None
    change: float | None
    repeatability: Repeatability | None
    warnings: tuple[Diagnostic, ...]

    @property
    def exceeds_limit(self) -> bool:
        return bool(self.repeatability and abs(self.change or 0) > self.repeatability.limit)


@dataclass(frozen=True)
class SurfaceComparison:
    """What the registered surfaces give. `values` has (baseline, follow-up) by measurement key."""

    shape_difference_percent: float | None = None
    veins: dict[str, VeinProfile] = field(default_factory=dict)
    values: dict[str, tuple[float, float]] = field(default_factory=dict)
    figure: PairFigure | None = None


@dataclass(frozen=True)
class Pair:
    """A follow-up and its baseline. `changes` are by measurement key, in display order."""

    baseline: VisitCase
    followup: VisitCase
    surfaces: SurfaceComparison
    changes: dict[str, Change]
    diagnostics: tuple[Diagnostic, ...]

    @property
    def status(self) -> str:
        return derive_status(self.diagnostics)

    @property
    def covariates(self) -> dict[str, str]:
        """The follow-up's covariates, with the baseline's in place of empty ones."""
        before, after = self.baseline.visit.covariates, self.followup.visit.covariates
        return {heading: after[heading] or before[heading] for heading in after}


def list_pair_measurements(records: Sequence[CaseRecord]) -> list[Measurement]:
    """Return every measurement that a pair of `records` may have."""
    return [*list_stored_measurements(records), *SCAR_CHANGES, *VEIN_MEASUREMENTS]


def summarise_vein(
    vein: str, profile: VeinProfile, max_distance_mm: int = MAX_DISTANCE_MM
) -> dict[str, tuple[float, float]]:
    """Return the measurements of `profile` at both visits, or none if it has too few sections."""
    if not len(planes := profile.select_planes(max_distance_mm)):
        return {}
    areas_mm2 = profile.areas_mm2[:, planes]
    columns = {
        MEAN_AREA: areas_mm2.mean(axis=1),
        NARROWEST_AREA: areas_mm2.min(axis=1),
        NARROWEST_DISTANCE: planes[areas_mm2.argmin(axis=1)],
        MOST_NARROWED_AREA: areas_mm2[:, (areas_mm2[1] / areas_mm2[0]).argmin()],
    }
    return {f"{vein}_{key}": (float(pair[0]), float(pair[1])) for key, pair in columns.items()}


def select_colouring(cases: Sequence[VisitCase], surfaces: Sequence[Surface]) -> Colouring:
    """Return the most specific point data that both `cases` have under one wall protocol."""
    if len({case.wall_method for case in cases}) == 1:
        for colouring, key in ((Colouring.SCAR, SCAR_KEY), (Colouring.RATIO, "mean_iir")):
            is_measured = all(case.record.measurements.get(key) is not None for case in cases)
            if is_measured and all(colouring in surface.point_data for surface in surfaces):
                return colouring
    return Colouring.PARTS


def compare_surfaces(baseline: VisitCase, followup: VisitCase) -> SurfaceComparison:
    before, after = baseline.read_surface(), followup.read_surface()
    registration = register_surfaces(before, after)
    veins = measure_veins(before, after, registration.warp_points)
    values: dict[str, Any] = {}
    for vein, profile in veins.items():
        values |= summarise_vein(vein, profile)
    colouring, wall = select_colouring((baseline, followup), (before, after)), None
    if colouring is not Colouring.PARTS:
        wall = WallPair.from_surfaces(before, after, registration, colouring)
        if colouring is Colouring.SCAR:
            values |= measure_scar_changes(wall, before)
    figure = draw_pair(before, after, registration, wall, colouring)
    return SurfaceComparison(registration.shape_difference_percent, veins, values, figure)


def check_cases(baseline: VisitCase, followup: VisitCase) -> Iterator[Diagnostic]:
    """Yield the warnings that follow from the two records."""
    scan_hash = baseline.record.scan_sha256
    if scan_hash and scan_hash == followup.record.scan_sha256:
        yield Diagnostic.from_code(Code.SAME_SCAN)
    methods = {"baseline": baseline.wall_method, "followup": followup.wall_method}
    if all(methods.values()) and baseline.wall_method != followup.wall_method:
        yield Diagnostic.from_code(Code.WALL_PROTOCOL_MISMATCH, **methods)
    for case in (baseline, followup):
        if case.is_rejected:
            yield Diagnostic.from_code(Code.CASE_REJECTED, case=case.name)
        elif case.is_outdated:
            yield Diagnostic.from_code(Code.CASE_OUTDATED, case=case.name)
        elif case.wall_method and not case.has_reliable_wall:
            yield Diagnostic.from_code(Code.WALL_UNRELIABLE, case=case.name)
        elif case.wall_method and not case.has_reliable_ratio:
            yield Diagnostic.from_code(Code.RATIO_UNRELIABLE, case=case.name)


def check_surfaces(surfaces: SurfaceComparison) -> Iterator[Diagnostic]:
    if (surfaces.shape_difference_percent or 0) > MAX_SHAPE_DIFFERENCE_PERCENT:
        yield Diagnostic.from_code(
            Code.ANATOMY_MISMATCH,
            difference_percent=surfaces.shape_difference_percent,
            limit_percent=MAX_SHAPE_DIFFERENCE_PERCENT,
        )
    for vein, profile in surfaces.veins.items():
        if profile.is_shortened:
            baseline_mm, followup_mm = profile.lengths_mm
            yield Diagnostic.from_code(
                Code.VEIN_SHORTENED, vein=vein, baseline_mm=baseline_mm, followup_mm=followup_mm
            )
    if unmeasured := [
        v for v, profile in surfaces.veins.items() if not profile.select_planes().size
    ]:
        yield Diagnostic.from_code(Code.VEIN_UNMEASURED, veins=unmeasured)


def applies_to_measurement(warning: Diagnostic, measurement: Measurement) -> bool:
    if warning.code is Code.VEIN_SHORTENED:
        return bool(measurement.row == warning.parameters["vein"])
    if warning.code is Code.RATIO_UNRELIABLE:
        return depends_on_blood(measurement)
    return warning.code not in WALL_CODES or measurement.scope is Scope.WALL


def get_repeatability_key(
    measurement: Measurement, before: float, after: float
) -> tuple[str, float]:
    """Return the key of `measurement` in the repeatability table, and the unit of that entry.

    The veins share their entries, which are relative to the mean of both visits.
    """
    if measurement.group != VEIN_GROUP:
        return measurement.key, 1
    return measurement.key.removeprefix(f"{measurement.row}_"), (before + after) / 2


def find_repeatability(
    measurement: Measurement, before: float, after: float, baseline: VisitCase
) -> Repeatability | None:
    """Return the repeatability of `measurement`, which is only known for the default protocol."""
    key, scale = get_repeatability_key(measurement, before, after)
    for volume_key, indexed in INDEXED_VOLUMES.items():
        if key == indexed.key and baseline.visit.bsa_m2:
            return get_repeatability(volume_key, 1 / baseline.visit.bsa_m2)
    if measurement.scope is Scope.WALL and baseline.wall_method != WallProtocol().method:
        return None
    return get_repeatability(key, scale)


def list_changes(
    baseline: VisitCase,
    followup: VisitCase,
    surface_values: Mapping[str, tuple[float, float]],
    diagnostics: Sequence[Diagnostic],
) -> Iterator[Change]:
    """Yield a change for each measurement that either visit has."""
    stored = baseline.get_values(), followup.get_values()
    for measurement in list_pair_measurements([baseline.record, followup.record]):
        key = measurement.key
        before, after = surface_values.get(key) or (stored[0].get(key), stored[1].get(key))
        warnings = tuple(
            w for w in select_warnings(diagnostics) if applies_to_measurement(w, measurement)
        )
        is_comparable = all(w.code is not Code.WALL_PROTOCOL_MISMATCH for w in warnings)
        if before is not None and after is not None and is_comparable:
            repeatability = find_repeatability(measurement, before, after, baseline)
            yield Change(measurement, before, after, after - before, repeatability, warnings)
        elif before is not None or after is not None:
            yield Change(measurement, before, after, None, None, warnings)


def compare_pair(
    baseline: VisitCase, followup: VisitCase, is_baseline_certain: bool = True
) -> Pair:
    """Compare the two cases. If their surfaces are unusable, only stored values are compared."""
    diagnostics = [] if is_baseline_certain else [Diagnostic.from_code(Code.BASELINE_AMBIGUOUS)]
    diagnostics += check_cases(baseline, followup)
    try:
        surfaces = compare_surfaces(baseline, followup)
    except Exception as error:
        surfaces = SurfaceComparison()
        diagnostics.append(
            Diagnostic.from_code(Code.REGISTRATION_FAILED, reason=format_error(error))
        )
    diagnostics += check_surfaces(surfaces)
    changes = list_changes(baseline, followup, surfaces.values, diagnostics)
    changes_by_key = {change.measurement.key: change for change in changes}
    return Pair(baseline, followup, surfaces, changes_by_key, tuple(diagnostics))
