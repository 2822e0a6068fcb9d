"""Process a case from an existing mask, and carry over what the mask alone cannot give."""

from collections.abc import Sequence
from copy import replace
from pathlib import Path

import numpy as np

from atriumseg.analysis.meshes import add_open_surface, needs_open_surface
from atriumseg.analysis.options import GEOMETRY_OPTIONS, Options, merge_options
from atriumseg.analysis.pipeline import analyse_segmentation
from atriumseg.analysis.result import Result
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.geometry.image import Image, compute_bounding_box
from atriumseg.io.labels import align_to_grid, read_labels
from atriumseg.io.read import Source, format_image, hash_source, read_raw_scan, replace_non_finite
from atriumseg.io.scan import LabelMap, Scan, Volume
from atriumseg.io.series import Series
from atriumseg.io.write import MASK_NAMES
from atriumseg.mesh.read import read_vtk
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.qc.header import correct_geometry
from atriumseg.report.mask_hash import hash_mask, read_mask_hash
from atriumseg.store import record as records
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.commit import CaseUpdate
from atriumseg.store.corrections import is_correction_of
from atriumseg.store.job import CaseJob
from atriumseg.store.parts_file import PARTS_NAMES
from atriumseg.store.plan import (
    Action,
    CaseRequest,
    MaskInput,
    UpdatePlan,
    has_same_geometry,
    plan_update,
)
from atriumseg.store.record import apply_recorded_geometry
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord, has_wall_map
from atriumseg.store.sources import MaskCase, ReadOptions
from atriumseg.store.wall_table import WALL_FIELDS
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    Stage,
    select_retained,
)
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.files import hash_file

SOURCE_FIELDS = ("source_mask_sha256", "source_name_sha256", "source_label")


def load_user_mask(
    labels: LabelMap, image: Source | None, read_options: ReadOptions, record: CaseRecord
) -> Segmentation:
    """Return `labels` on the grid of the scan `image`, if any, with the corrected geometry.

    That is the geometry of `read_options`, or else of `record`, or else what the shape implies.
    """
    mask = labels.binarise()
    reference: Scan | LabelMap = mask
    voxels = mask.array
    if image:
        scan = replace_non_finite(read_raw_scan(image, format_image(image)))
        voxels = align_to_grid(mask, scan)
        reference = replace(scan, name=mask.name, has_spacing=scan.has_spacing or mask.has_spacing)
    if not voxels.any():
        raise AtriumsegError(f"{mask.name}: the mask is empty")
    parts = align_to_grid(labels, reference) if labels.has_parts else None
    reference = apply_recorded_geometry(
        reference, record, read_options.spacing_mm, read_options.orientation
    )
    reference, _ = correct_geometry(reference, voxels)
    return Segmentation(reference, np.asfortranarray(voxels), parts=parts)


def read_mask_case(
    case: MaskCase, record: CaseRecord, request: CaseRequest
) -> tuple[MaskInput, Segmentation]:
    """Read the mask with the label and the geometry that are given, or else stored."""
    path = case.mask
    # A case's directory tracks a detached header alone. Elsewhere, the hash covers its voxels.
    hash_mask_file = hash_file if case.is_in_place else hash_source
    mask_sha256 = hash_mask_file(path) if path.is_file() else ""  # first: it may be saved again
    values = merge_options(record.options, request.values, request.reset)
    is_same_source = record.source_name_sha256 == records.hash_mask_name(path)
    label = (values if case.is_in_place or is_same_source else request.values).get("label")
    has_stored_label = label is not None and "label" not in request.values
    # A file that a case generated, or that was saved again, may now have only one label.
    labels = read_labels(path, label, label_if_ambiguous=bool(case.origin) or has_stored_label)
    if case.scan_error:  # raised only if the mask itself is readable
        raise case.scan_error
    geometry, recorded = request.values, case.origin or record
    if set(GEOMETRY_OPTIONS) & set(request.reset):
        geometry, recorded = values, EMPTY_RECORD
    segmentation = load_user_mask(labels, case.image, ReadOptions.from_values(geometry), recorded)
    source = MaskInput(mask_sha256, label, segmentation.reference.affine, bool(case.image))
    return source, segmentation


def find_measured_case(
    directories: Sequence[CaseDirectory], source: MaskInput, segmentation: Segmentation
) -> CaseDirectory | None:
    """Return the first directory whose result is of these voxels, whichever file holds them."""
    directories = [directory for directory in directories if directory.has_result]
    for directory in directories:
        if directory.is_measured(source.sha256, source.label):
            return directory
    if not directories:
        return None
    mask = Image(segmentation.mask, segmentation.reference.header_affine)
    identity = hash_mask(mask.crop(compute_bounding_box(mask.array)))
    return next((d for d in directories if read_mask_hash(d.path / "view.js") == identity), None)


def read_stored_parts(measured: CaseDirectory, segmentation: Segmentation) -> np.ndarray | None:
    """Return the parts that the user gave for this mask."""
    for name in PARTS_NAMES if measured.record.has_user_parts else ():
        if (path := measured.path / name).is_file():
            parts = align_to_grid(read_labels(path), segmentation.reference).astype(np.uint8)
            return parts if np.array_equal(parts > 0, segmentation.mask) else None
    return None


def restore_stored_values(segmentation: Segmentation, measured: CaseDirectory) -> Segmentation:
    """Return `segmentation` with what `measured`, a result of the same voxels, adds to them."""
    record, parts = measured.record, segmentation.parts
    position_mm = record.max_uncertainty_lps_mm
    has_position = position_mm and has_same_geometry(record, segmentation.reference.affine)
    return replace(
        segmentation,
        parts=read_stored_parts(measured, segmentation) if parts is None else parts,
        confidence=record.confidence,
        max_uncertainty_mm=np.array(position_mm) if has_position else None,
    )


def read_stored_surface(path: Path, result: Result) -> Surface:
    """Read the surface at `path` on the true axes, adding part labels if it has none."""
    stored = read_vtk(path).apply_transform(result.reference.affine @ np.linalg.inv(result.affine))
    if "mitral" in stored.point_data:
        return stored
    labels = transfer_point_data(result.anatomical_surface, stored).point_data
    return replace(stored, point_data=stored.point_data | labels)


def reuse_stored_surface(result: Result, directory: CaseDirectory, options: Options) -> Result:
    """Return `result` with the stored surface and wall values. That surface is what is opened."""
    wall_values = directory.record.wall_measurements
    if not result.geometry_validation.is_measurable and any(
        value is not None for value in wall_values.values()
    ):
        wall_values = {}  # they were measured under a voxel size that is no longer confirmed
    result = replace(
        result,
        anatomical_surface=read_stored_surface(directory.path / "surface.vtk", result),
        measurements=result.measurements | wall_values,
    )
    return add_open_surface(result, options) if needs_open_surface(options) else result


def list_skipped_stages(plan: UpdatePlan, source: MaskInput, skips_dicom_seg: bool) -> list[Stage]:
    """Return the stages that an update from an already measured mask does not run again."""
    stages = [Stage.PREDICTION]
    if not source.has_scan:
        stages += [Stage.SCAN, Stage.UNKNOWN]
    if plan.action is Action.EXPORT:
        stages += [Stage.WALL, Stage.FLAT_MAP, Stage.REMESHING]
    if skips_dicom_seg:
        stages.append(Stage.DICOM_SEG)
    return stages


def build_options(
    plan: UpdatePlan, request: CaseRequest, reference: Volume, exclude: Path | None
) -> Options:
    """A stored DICOM SEG is written again only if its series has been read."""
    formats = set(plan.values.get("format", ()))
    is_requested = "dicom-seg" in request.values.get("format", ())
    if not (is_requested or isinstance(reference.source_metadata, Series)):
        formats.discard("dicom-seg")
    overrides = {"format": sorted(formats), "wall_map": plan.maps_wall}
    return Options.from_values(plan.values | overrides, exclude)


def build_provenance(
    case: MaskCase, source: MaskInput, directory: CaseDirectory, measured: CaseDirectory | None
) -> CaseRecord:
    """Return where the mask came from. The model stays for as long as its voxels are unchanged."""
    record, earlier = directory.record, measured.record if measured else EMPTY_RECORD
    provenance = replace(
        earlier.select_fields(("corrected_model", "inference")), model=earlier.model
    )
    if directory.is_measured(source.sha256, source.label):
        provenance = provenance.merge(record, SOURCE_FIELDS)
        if record.scan_sha256:
            provenance = replace(provenance, fingerprint=record.fingerprint)
    else:
        provenance = replace(
            provenance,
            source_mask_sha256=source.sha256,
            source_name_sha256=records.hash_mask_name(case.mask),
            source_label=source.label,
        )
    if not measured:
        parent = case.origin or record
        has_prediction = parent.has_result or parent.is_damaged
        model = (parent.model or parent.corrected_model) if has_prediction else None
        if model and (case.origin or is_correction_of(case.mask, source.label, directory)):
            provenance = replace(provenance, corrected_model=model, inference=parent.inference)
    return provenance.merge(find_scan_hashes(case, record))


def find_scan_hashes(case: MaskCase, record: CaseRecord) -> CaseRecord:
    """Return the hashes of the case's scan, from `record`, its origin or the scan itself."""
    for known in (record, case.origin):
        if known.scan_sha256:
            return known.select_fields(("scan_sha256", "scan_file_sha256"))
    if not (case.scan and case.scan.content_sha256):
        return EMPTY_RECORD
    return replace(
        EMPTY_RECORD, scan_sha256=case.scan.content_sha256, scan_file_sha256=case.scan.file_sha256
    )


def find_superseded_hashes(directory: CaseDirectory, selected: Path) -> list[str]:
    """Return the hashes of the unmeasured masks that are older than the `selected` correction."""
    if selected.name not in {mask.name for mask in directory.unmeasured}:
        return []
    selected_time = selected.stat().st_mtime_ns
    older = (mask for mask in directory.unmeasured if mask.stat().st_mtime_ns < selected_time)
    return [directory.user_mask_hashes[mask] for mask in older]


def process_mask_case(job: CaseJob[MaskCase], directory: CaseDirectory) -> CaseUpdate:
    """Plan and compute the update of `directory` from the job's mask. Nothing is written."""
    case, request, record = job.case, job.build_request(), directory.record
    records.check_format(record)
    superseded_hashes = find_superseded_hashes(directory, case.mask) if case.is_in_place else []
    source, segmentation = read_mask_case(case, record, request)
    plan = plan_update(directory, request, source)
    is_export = plan.action is Action.EXPORT
    candidates = [directory, CaseDirectory(case.mask.parent, case.origin)]
    if measured := find_measured_case(candidates, source, segmentation):
        segmentation = restore_stored_values(segmentation, measured)
    has_parts = segmentation.parts is not None

    options = build_options(plan, request, segmentation.reference, job.options.exclude)
    result = analyse_segmentation(
        case.name, segmentation, Options() if is_export else options, plan.exclusion
    )
    if is_export:
        result = reuse_stored_surface(result, directory, options)
    skips_dicom_seg = "dicom-seg" in {*plan.values.get("format", ())} - {*options.formats}
    skipped_stages = list_skipped_stages(plan, source, skips_dicom_seg)
    stored = measured.record.diagnostics if measured else []
    diagnostics = select_retained(stored, skipped_stages, result.diagnostics)
    has_wall = has_wall_map(result.measurements)
    loses_wall = plan.values.get("wall_map") and record.has_wall_map and not has_wall
    if loses_wall:
        diagnostics.append(Diagnostic.from_code(Code.WALL_MAP_BACKED_UP))
    if record.has_user_parts and not has_parts:
        diagnostics.append(Diagnostic.from_code(Code.PARTS_BACKED_UP))
    result = result.add_diagnostics(diagnostics)

    provenance = build_provenance(case, source, directory, measured)
    provenance = replace(provenance, has_user_parts=has_parts)
    if is_export and has_wall:
        provenance = provenance.merge(record, WALL_FIELDS)

    # The user's mask or parts are never written again where they already have the case's names.
    retained = [case.mask.name] if case.is_in_place and case.mask.name in MASK_NAMES else []
    if has_parts:
        source_hash = provenance.source_mask_sha256
        retained += [name for name in PARTS_NAMES if directory.get_hash(name) == source_hash]
    # Only the scan could make these again.
    if is_export and not source.has_scan:
        retained.append("view.js")
    if measured is directory and skips_dicom_seg:
        retained.append("mask.dcm")
    backups = ["surface.vtk"] if loses_wall else []
    if not directory.is_measured(source.sha256, source.label):
        backups += [*MASK_NAMES, "mask.dcm", *(PARTS_NAMES if record.has_user_parts else ())]
    return CaseUpdate(
        plan, result, options, provenance, retained, backups, [source.sha256], superseded_hashes
    )
