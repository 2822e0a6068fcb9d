"""The stages from a mask to a `Result`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from atriumseg.analysis.measure import compute_measurements, find_calipers_mm
from atriumseg.analysis.meshes import build_meshes
from atriumseg.analysis.options import Options
from atriumseg.analysis.result import Result
from atriumseg.analysis.segmentation import Segmentation
from atriumseg.analysis.wall_map import map_wall
from atriumseg.anatomy.measurements import TOTAL_MEASUREMENTS
from atriumseg.anatomy.parts import Parts, build_parts_from_labels, find_parts, propagate_labels
from atriumseg.anatomy.segments import label_segments
from atriumseg.flatmap.parameterisation import parameterise_wall
from atriumseg.flatmap.raster import (
    FLAT_X_KEY,
    FLAT_Y_KEY,
)
from atriumseg.geometry.grids import paste_array
from atriumseg.geometry.image import Box, Image, compute_bounding_box, compute_voxel_ml
from atriumseg.io.scan import Scan, Volume
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface import Surface
from atriumseg.qc.components import CleanedMask, clean_mask, describe_cleaning
from atriumseg.qc.header import GeometryValidation, ShapeStatistics, validate_geometry
from atriumseg.qc.parts import check_parts
from atriumseg.qc.ranges import Measurements, check_chamber_ranges, reject_implausible_parts
from atriumseg.qc.truncation import (
    find_constant_slices,
    find_unlabelled_slices,
    is_truncated_by_edge,
    is_truncated_by_padding,
)
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    Severity,
)
from atriumseg.support.errors import AtriumsegError, UsageError, format_error

# Separates the usable from the unusable masks of validation scans; see scripts/confidence.py.
MIN_CONFIDENCE = 0.94
# The volume is still given if unpainted slices hold less than this fraction of it.
MAX_GAP_FRACTION = 0.06
WALL_MAP_NEEDS_SCAN = "--wall-map needs the scan; give it with --image"


def check_shape(statistics: ShapeStatistics) -> list[Diagnostic]:
    """Return the first warning that applies to the shape of a predicted or a user's mask."""
    if statistics.is_scan_truncated:
        return [Diagnostic.from_code(Code.TRUNCATED_BY_SCAN)]
    if statistics.truncation_normal is not None:
        return [Diagnostic.from_code(Code.FLAT_FACE)]
    if not statistics.is_atrium:
        return [Diagnostic.from_code(Code.UNRECOGNISED_SHAPE)]
    if statistics.has_leak:
        return [Diagnostic.from_code(Code.POSSIBLE_LEAK)]
    return []


def label_parts(
    solid: Image, surface: Surface, user_labels: np.ndarray | None
) -> tuple[Parts, Surface]:
    """Return the parts of `solid`, and `surface` with their point data.

    `user_labels` is `part` + 1 on the grid of `solid`, or None to find the parts.
    """
    if user_labels is None:
        parts = find_parts(solid.array, solid.affine, surface)
    else:
        labels = user_labels * solid.array
        if not labels[solid.array].all():  # a filled cavity takes the nearest label
            labels = propagate_labels(labels) * solid.array
        parts = build_parts_from_labels(labels, solid.affine, surface)
    data = {
        "part": parts.point_labels,
        "mitral": parts.mitral,
        "segment": label_segments(surface, parts),
    }
    return parts, surface.add_point_data({k: v.astype(np.int32) for k, v in data.items()})


def restore_part_labels(
    labels: np.ndarray, box: Box, mask: np.ndarray, mask_box: Box
) -> np.ndarray:
    """Move `labels` from `box` to `mask_box`, the bounding box of `mask`, and cover just `mask`.

    Components that `clean_mask` removed are labelled as body.
    """
    offset = np.array(
        [inner.start - outer.start for inner, outer in zip(box, mask_box, strict=True)]
    )
    cropped_mask = mask[mask_box]
    pasted = paste_array(labels, offset, cropped_mask.shape).clip(min=1)
    pasted *= cropped_mask
    return pasted


def check_slices(
    reference: Volume, cleaned: CleanedMask, keys: Collection[str]
) -> tuple[set[str], list[Diagnostic]]:
    """Return which of `keys` unpainted slices invalidate, and warnings of those or blank ones."""
    mask, box = cleaned.array, cleaned.box
    gaps, missing_fraction = find_unlabelled_slices(mask, box)
    if gaps:
        invalid_keys = set(keys) - ({"volume_ml"} if missing_fraction < MAX_GAP_FRACTION else set())
        return invalid_keys, [Diagnostic.from_code(Code.UNPAINTED_SLICES, slices=gaps)]
    if isinstance(reference, Scan) and (blank := find_constant_slices(reference.array, mask, box)):
        return set(), [Diagnostic.from_code(Code.BLANK_SLICES, slices=blank)]
    return set(), []


def clear_values(measurements: Measurements, keys: Collection[str]) -> dict[str, float | None]:
    return {key: None if key in keys else value for key, value in measurements.items()}


def compute_flat_point_data(
    surface: Surface, parts: Parts
) -> tuple[dict[str, np.ndarray], list[Diagnostic]]:
    """Return the flat map's coordinates as point data. A failure becomes a diagnostic."""
    try:
        uv = parameterise_wall(surface, parts.coarse_mesh)
    except Exception as error:
        return {}, [Diagnostic.from_code(Code.FLAT_MAP_FAILED, reason=format_error(error))]
    return {FLAT_X_KEY: uv.real.astype(np.float32), FLAT_Y_KEY: uv.imag.astype(np.float32)}, []


def check_segmentation(
    segmentation: Segmentation, cleaned: CleanedMask, surface: Surface, statistics: ShapeStatistics
) -> tuple[ShapeStatistics, list[Diagnostic]]:
    """Return `statistics` with any truncation of `cleaned`, and the warnings about it."""
    reference, confidence = segmentation.reference, segmentation.confidence
    is_truncated = is_truncated_by_edge(cleaned.array, cleaned.box) or (
        isinstance(reference, Scan) and is_truncated_by_padding(surface, reference)
    )
    statistics = replace(statistics, is_scan_truncated=is_truncated)
    warnings = check_shape(statistics)
    if confidence is not None and confidence < MIN_CONFIDENCE:
        warnings.append(Diagnostic.from_code(Code.LOW_CONFIDENCE, confidence=confidence))
    return statistics, warnings


def withhold_invalid_values(
    measurements: Measurements,
    reference: Volume,
    cleaned: CleanedMask,
    validation: GeometryValidation,
) -> tuple[dict[str, float | None], list[Diagnostic]]:
    """Return `measurements` without those that a defect of the mask or its header invalidates."""
    invalid_keys, diagnostics = check_slices(reference, cleaned, measurements)
    diagnostics += describe_cleaning(cleaned, compute_voxel_ml(reference.affine))
    if cleaned.has_detached_structure:
        invalid_keys |= set(TOTAL_MEASUREMENTS)
    if cleaned.is_hollow or not validation.is_measurable:
        invalid_keys = set(measurements)
    return clear_values(measurements, invalid_keys), diagnostics


def check_anatomy(
    measurements: Measurements, parts: Parts, statistics: ShapeStatistics
) -> tuple[dict[str, float | None], list[Diagnostic]]:
    """Return `measurements` without those of implausible parts, and the warnings about ranges."""
    implausible_keys, range_warnings = reject_implausible_parts(measurements)
    plausible = clear_values(measurements, implausible_keys)
    diagnostics = [*check_parts(parts)] if statistics.is_atrium or len(parts.ostia) > 2 else []
    diagnostics += range_warnings
    if statistics.is_atrium and statistics.has_plausible_volume:  # else another warning applies
        diagnostics += check_chamber_ranges(plausible)
    return plausible, diagnostics


def analyse_segmentation(
    case: str, segmentation: Segmentation, options: Options, exclusion: Path | None = None
) -> Result:
    """Measure and check `segmentation`. `exclusion` is the case's exclusion mask for the wall map.

    The surface and the measurements are of the cleaned mask, and the result holds the original.
    """
    reference, mask, user_parts = segmentation.reference, segmentation.mask, segmentation.parts
    if not mask.any():
        raise AtriumsegError(f"{reference.name}: the mask is empty")
    cleaned = clean_mask(mask)
    box = cleaned.box
    solid = Image(cleaned.array, reference.affine).crop(box)
    statistics = ShapeStatistics.from_mask(solid.array, solid.affine)
    surface = extract_surface(solid.array, solid.affine)
    parts, surface = label_parts(solid, surface, None if user_parts is None else user_parts[box])
    calipers_mm = find_calipers_mm(parts, solid.affine)
    measurements = compute_measurements(solid.array, solid.affine, surface, parts, calipers_mm)

    wall, flat_map_diagnostics = None, list[Diagnostic]()
    if options.wall_map:
        if not isinstance(reference, Scan):
            raise UsageError(WALL_MAP_NEEDS_SCAN)
        # A filled cavity may be thrombus or an artefact, so it is no sample of blood.
        blood = mask if cleaned.array is mask else mask & cleaned.array
        wall = map_wall(surface, reference, blood, exclusion, options)
        flat_data, flat_map_diagnostics = compute_flat_point_data(surface, parts)
        surface = surface.add_point_data(wall.point_data | flat_data)
        measurements |= wall.measurements

    statistics, mask_warnings = check_segmentation(segmentation, cleaned, surface, statistics)
    reference, validation = validate_geometry(reference, statistics)
    measurements, defects = withhold_invalid_values(measurements, reference, cleaned, validation)
    measurements, anatomy_diagnostics = check_anatomy(measurements, parts, statistics)
    lacks_exclusion = options.exclude is not None and exclusion is None
    diagnostics = [
        *validation.warnings,
        *(item for item in reference.diagnostics if item.severity is Severity.INFO),
        *segmentation.diagnostics,
        *(wall.warnings if wall else ()),
        *mask_warnings,
        *defects,
        *anatomy_diagnostics,
        *([Diagnostic.from_code(Code.EXCLUSION_MISSING)] if lacks_exclusion else ()),
        *flat_map_diagnostics,
    ]

    mask_box = box if cleaned.array is mask else compute_bounding_box(mask)
    if user_parts is not None:
        parts_in_box = user_parts[mask_box]
    else:
        parts_in_box = restore_part_labels(parts.voxels, box, mask, mask_box)
    result = Result(
        case,
        reference,
        mask,
        surface,
        measurements,
        validation,
        parts_in_box,
        confidence=segmentation.confidence,
        wall=wall,
        max_uncertainty_mm=segmentation.max_uncertainty_mm,
        calipers_mm=calipers_mm,
        inference=segmentation.inference,
    )
    return build_meshes(result.add_diagnostics(diagnostics), options)
