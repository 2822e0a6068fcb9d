"""A finished case as one visit: its stored measurements and its surface."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from atriumseg.anatomy.measurements import MEASUREMENTS, OSTIUM_SIZES, Measurement, Scope
from atriumseg.anatomy.names import Segment
from atriumseg.longitudinal.veins import VEIN_KEYS
from atriumseg.longitudinal.visits import Visit
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.surface import Surface
from atriumseg.report.measurements import list_measurements
from atriumseg.report.page import LEGACY_AP_DIAMETER
from atriumseg.report.regions import SEGMENT_STYLES
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.load import load_result
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.diagnostics import Code
from atriumseg.support.errors import AtriumsegError

SCAR_KEY = "scar_percent"
# These describe the scan and not the patient. A vein's ostium is replaced by its sections.
EXCLUDED_KEYS = frozenset(
    {"confidence", "noise_floor_percent", "blood_mean", "blood_sd"}
    | {"reference_wall_iir", "scar_threshold_iir"}
    | {f"{side}_gap_{bound}_mm" for side in ("left", "right") for bound in ("min", "max")}
    | {f"{vein}_{size}" for vein in VEIN_KEYS for size in OSTIUM_SIZES}
)
# By the key of the volume.
INDEXED_VOLUMES = {
    volume.key: Measurement(
        f"{volume.key}_per_m2", volume.scope, volume.group, f"{volume.heading}, indexed", "mL/m²"
    )
    for volume in MEASUREMENTS
    if volume.unit == "mL"
}
SEGMENT_SCAR = {
    segment.key: Measurement(
        f"{segment.key}_{SCAR_KEY}", Scope.WALL, "Scar by segment", SEGMENT_STYLES[segment][0], "%"
    )
    for segment in list(Segment)[1:]
}


def depends_on_blood(measurement: Measurement) -> bool:
    """Return whether `measurement` is derived from the wall's ratio to the blood pool."""
    return measurement.group == "Wall" and measurement.key not in (SCAR_KEY, "wall_area_mm2")


def list_stored_measurements(records: Sequence[CaseRecord]) -> list[Measurement]:
    """Return the measurements of a single case that `records` may have, in display order."""
    measurements = list_measurements([record.to_json() for record in records])
    stored = [
        replace(measurement, group="Shape") if measurement.group == "Ostia" else measurement
        for measurement in (*measurements, LEGACY_AP_DIAMETER)
        if measurement.key not in EXCLUDED_KEYS
    ]
    return [*stored, *INDEXED_VOLUMES.values(), *SEGMENT_SCAR.values()]


@dataclass(frozen=True)
class VisitCase:
    """`label` names the visit, and is never a date."""

    directory: Path
    summary: CaseSummary
    visit: Visit
    label: str

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def record(self) -> CaseRecord:
        return self.summary.record

    @property
    def is_rejected(self) -> bool:
        return self.summary.is_rejected

    @property
    def is_outdated(self) -> bool:
        return self.summary.is_edited

    @property
    def wall_method(self) -> str | None:
        return self.record.wall_method

    @property
    def has_reliable_ratio(self) -> bool:
        return self.summary.has_reliable_wall_map

    @cached_property
    def has_reliable_wall(self) -> bool:
        """Whether the wall map is reliable apart from its ratio to blood, which scar ignores."""
        others = [d for d in self.record.diagnostics if d.code is not Code.BLOOD_TOO_DARK]
        return replace(
            self.summary, record=self.record.replace_diagnostics(others)
        ).has_reliable_wall_map

    def get_values(self) -> dict[str, float]:
        """Return the value of each measurement of `list_stored_measurements` that has one."""
        stored = self.record.measurements
        values = {m.key: stored.get(m.key) for m in list_stored_measurements([self.record])}
        for key, indexed in INDEXED_VOLUMES.items():
            if self.visit.bsa_m2 and (volume_ml := values.get(key)) is not None:
                values[indexed.key] = volume_ml / self.visit.bsa_m2
        for segment, measurement in SEGMENT_SCAR.items():
            segment_values = self.record.wall_segments.get(segment, {})
            values[measurement.key] = segment_values.get(SCAR_KEY)
        return {key: value for key, value in values.items() if value is not None}

    def read_surface(self) -> Surface:
        """Return the generated surface on the true axes. Raises if it is missing or modified."""
        if self.record.measurements.get("volume_ml") is None:
            raise AtriumsegError(f"{self.name} has no measurable size")
        is_reoriented = "surface_anatomical.vtk" in self.record.files
        file_name = "surface_anatomical.vtk" if is_reoriented else "surface.vtk"
        directory = CaseDirectory(self.directory, self.record)
        if not directory.is_generated(file_name):
            raise AtriumsegError(
                f"{self.name}/{file_name} is missing or modified; run `atriumseg surface` on the "
                "case"
            )
        surface = read_vtk(self.directory / file_name)
        # Release 0.3.1 and earlier did not name the parts, so `load_result` does that.
        return (
            surface if "mitral" in surface.point_data else load_result(directory).anatomical_surface
        )
