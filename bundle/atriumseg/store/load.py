"""Load a case's stored result from its directory, without its scan."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.result import Result
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.anatomy.measurements import MEASUREMENTS
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.labels import align_to_grid, read_labels, read_mask
from atriumseg.io.names import abbreviate_names, join_names
from atriumseg.io.scan import LabelMap, Volume
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.qc.header import GeometryValidation
from atriumseg.store import record as records
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.case_index import list_case_directories
from atriumseg.store.parts_file import PARTS_NAMES
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord
from atriumseg.store.record_upgrade import LEGACY_AP_KEY
from atriumseg.support.errors import AtriumsegError, UsageError


def open_case(path: Path) -> CaseDirectory:
    """Return the case at `path`. Raises unless it has a result that is of its current mask."""
    directory = CaseDirectory(path) if path.is_dir() else CaseDirectory(path, EMPTY_RECORD)
    if not directory.record:
        case_names = [p.name for p in list_case_directories(path) if (p / records.NAME).is_file()]
        advice = f"; give one of its cases: {abbreviate_names(case_names)}" if case_names else ""
        raise UsageError(f"{path}: is not a case's directory{advice}")
    if not directory.has_result:
        raise AtriumsegError(f"{path.name}: {' '.join(directory.record.messages)}")
    if unmeasured := [mask.name for mask in directory.unmeasured]:
        raise AtriumsegError(
            f"{path.name}: {join_names(unmeasured)} changed after the case was measured; "
            "pass the mask to atriumseg.analyse"
        )
    return directory


def get_mask_path(directory: CaseDirectory) -> Path:
    if (path := directory.mask) is None:
        raise AtriumsegError(f"{directory.path.name}: its mask file is missing")
    return path


def read_case_surface(directory: CaseDirectory, name: str, reference: Volume) -> Surface:
    """Return the surface file `name` on the true axes. Raises if it is not the generated one."""
    is_listed = directory.record.lists_files
    if not (directory.is_generated(name) if is_listed else directory.get_hash(name)):
        raise AtriumsegError(
            f"{directory.path.name}: {name} is missing or modified; "
            "pass the case's mask to atriumseg.analyse"
        )
    surface = read_vtk(directory.path / name)
    return surface.apply_transform(reference.affine @ np.linalg.inv(reference.scaled_affine))


def read_case_parts(directory: CaseDirectory, mask: LabelMap) -> np.ndarray | None:
    """Return `part` + 1 in the bounding box of `mask`, if a parts file covers just that mask."""
    for name in filter(directory.get_hash, PARTS_NAMES):
        parts = align_to_grid(read_labels(directory.path / name), mask)
        if np.array_equal(parts > 0, mask.array):
            return parts[compute_bounding_box(mask.array)].astype(np.uint8)
    return None


def get_measurements(record: CaseRecord) -> dict[str, float | None]:
    keys = [*(m.key for m in MEASUREMENTS if m.key != "confidence"), LEGACY_AP_KEY]
    values = {key: record.measurements[key] for key in keys if key in record.measurements}
    return values | record.wall_measurements


def load_result(directory: CaseDirectory) -> Result:
    """Return the stored values. The result's `reference` is the mask, and it has no `wall`.

    Parts are computed only where the case has none stored.
    """
    name, record = directory.path.name, directory.record
    mask = read_mask(get_mask_path(directory), record.source_label, label_if_ambiguous=True)
    mask = records.apply_recorded_geometry(mask, record)
    surface = read_case_surface(directory, "surface.vtk", mask)
    parts = read_case_parts(directory, mask)
    if parts is None or "mitral" not in surface.point_data:
        labelled = analyse_segmentation(name, Segmentation.from_labels(mask), Options())
        parts = labelled.parts_in_box if parts is None else parts
        point_labels = transfer_point_data(labelled.anatomical_surface, surface).point_data
        surface = replace(surface, point_data=point_labels | surface.point_data)
    is_opened, position_mm = "surface_open.vtk" in record.files, record.max_uncertainty_lps_mm
    return Result(
        name,
        mask,
        mask.array,
        surface,
        get_measurements(record),
        GeometryValidation(),
        parts,
        record.confidence,
        anatomical_open_surface=(
            read_case_surface(directory, "surface_open.vtk", mask) if is_opened else None
        ),
        max_uncertainty_mm=None if position_mm is None else np.array(position_mm),
        diagnostics=tuple(record.diagnostics),
        inference=record.inference,
    )
