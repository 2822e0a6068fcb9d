"""A case's wall map, with the corrections and checks of its intensities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from atriumseg.analysis.options import Options
from atriumseg.io.labels import align_to_grid, read_mask
from atriumseg.io.scan import Scan
from atriumseg.mesh.surface import Surface
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    list_codes,
)
from atriumseg.wall import checks
from atriumseg.wall.blood import BloodPool
from atriumseg.wall.contrast import has_lge_contrast
from atriumseg.wall.enhancement import (
    compute_area_mean,
    compute_percentages,
    select_wall_vertices,
    summarise_segments,
)
from atriumseg.wall.gaps import GAP_KEYS, Gap, map_gaps
from atriumseg.wall.intensity import IntensitySample
from atriumseg.wall.offset import subtract_offset_plane
from atriumseg.wall.protocol import STANDARD_THRESHOLDS, EnhancementThreshold, WallProtocol
from atriumseg.wall.ratio import ProfileSampler
from atriumseg.wall.scar import (
    ScarMap,
    compute_percentiles,
    compute_reference_weights,
    project_inner_wall,
)

# How far saturated voxels are assumed to lie above the clipping level, relative to the blood.
SATURATED_EXCESS_RATIO = 0.2


@dataclass(frozen=True)
class WallMap:
    """`floors` has each threshold's noise floor in percent, by key. `segments` are by segment key.

    `scar_map` is None if no wall is valid. `gaps` are those of the two sides' loops.
    """

    point_data: dict[str, np.ndarray]
    measurements: dict[str, float | None]
    warnings: tuple[Diagnostic, ...]
    protocol: WallProtocol
    thresholds: list[EnhancementThreshold]
    floors: dict[str, float | None]
    segments: dict[str, dict[str, float | None]]
    scar_map: ScarMap | None
    gaps: tuple[Gap, ...] = ()


def map_wall(
    surface: Surface, scan: Scan, mask: np.ndarray, exclusion: Path | None, options: Options
) -> WallMap:
    """Correct the offset of `scan`, and map the wall on `surface` against the blood in `mask`.

    `exclusion` is the path of a mask of voxels to omit. Unreliable measurements are None.
    """
    protocol = options.protocol
    excluded = None if exclusion is None else align_to_grid(read_mask(exclusion), scan)
    sample = IntensitySample.from_scan(scan, mask)
    array, offset_warnings = remove_offset(scan, mask, sample, "shading" in protocol.corrections)
    corrected = replace(scan, array=array)
    wall = measure_wall(surface, corrected, mask, protocol, excluded)
    if Code.WALL_EMPTY in list_codes(wall.warnings):
        return wall
    if {Code.CLIPPED_BELOW, Code.OFFSET_UNKNOWN} & set(list_codes(offset_warnings)):
        return withhold_measurements(wall, offset_warnings)
    if (level := sample.saturation_level) is not None:
        blood = wall.measurements["blood_mean"] or 0
        saturated = scan.array >= level - 1e-5 * blood
        restored = replace(
            scan, array=array + np.float32(SATURATED_EXCESS_RATIO * blood) * saturated
        )
        sampler = ProfileSampler.from_scan(surface, restored, mask, protocol, excluded)
        below_threshold = level - sample.blood < (STANDARD_THRESHOLDS[0].iir - 1) * blood
        if below_threshold or checks.have_ratios_changed(
            wall.measurements, measure_ratios(sampler)
        ):
            return withhold_measurements(
                wall, [Diagnostic.from_code(Code.CLIPPED_ABOVE, level=level)]
            )
    counted = wall.point_data["excluded"] == 0
    if not has_lge_contrast(surface, corrected, counted, wall.point_data["iir"]):
        return withhold_measurements(wall, [Diagnostic.from_code(Code.NOT_LGE), *offset_warnings])
    return add_gaps(replace(wall, warnings=(*wall.warnings, *offset_warnings)), surface)


def add_gaps(wall: WallMap, surface: Surface) -> WallMap:
    """Return `wall` with its loops and gaps, and with the scar on the veins' sleeves."""
    if wall.scar_map is None:
        return wall
    gap_map = map_gaps(surface, wall.scar_map)
    return replace(
        wall,
        point_data=wall.point_data | gap_map.point_data,
        measurements=wall.measurements | gap_map.measurements,
        gaps=gap_map.gaps,
    )


def remove_offset(
    scan: Scan, mask: np.ndarray, sample: IntensitySample, corrects_shading: bool
) -> tuple[np.ndarray, list[Diagnostic]]:
    """Return the voxels of `scan` with zero signal at 0, if possible, and the warnings."""
    if sample.is_clipped_below:
        array = scan.array - np.float32(min(sample.values.min(), 0))
        return array, [Diagnostic.from_code(Code.CLIPPED_BELOW)]
    if (corrected := subtract_offset_plane(scan, mask)) is not None:
        array = corrected if corrects_shading else scan.array
        return array, [Diagnostic.from_code(Code.NEGATIVE_INTENSITIES)]
    if (offset := sample.estimate_offset()) is None:
        return scan.array, [Diagnostic.from_code(Code.OFFSET_UNKNOWN)]
    if offset:
        warning = Diagnostic.from_code(Code.OFFSET_SUBTRACTED, offset=offset)
        return scan.array - np.float32(offset), [warning]
    return scan.array, []


def measure_scar(sampler: ProfileSampler, mask: np.ndarray) -> tuple[ScarMap | None, float | None]:
    """Return the scar map and the reference wall's median IIR, both by the default protocol."""
    surface = sampler.surface
    if sampler.protocol.name != "default":
        blood = sampler.blood
        blood = blood if blood.corrected else BloodPool.from_scan(sampler.scan, mask, True)
        sampler = replace(sampler, blood=blood, protocol=WallProtocol())
    valid = sampler.valid_vertices & (surface.point_data["mitral"] == 0)
    areas_mm2 = surface.point_areas_mm2 * (select_wall_vertices(surface) & valid)
    if not areas_mm2.any():
        return None, None
    weights = compute_reference_weights(surface.point_data["segment"], areas_mm2)
    ratios = project_inner_wall(sampler.wall_profiles)
    scar_map = ScarMap.from_reference(surface, ratios, valid, weights, sampler.blood.relative_sd)
    return scar_map, compute_percentiles(sampler.wall_ratios, weights, 50)[0]


def measure_ratios(sampler: ProfileSampler) -> dict[str, float | None]:
    """Return the counted wall's percentage above each threshold, and its `mean_iir`."""
    iir, areas_mm2 = sampler.wall_ratios, sampler.counted_areas_mm2
    percentages = compute_percentages(iir, areas_mm2, sampler.thresholds)
    return percentages | {"mean_iir": compute_area_mean(iir, areas_mm2)}


def measure_wall(
    surface: Surface,
    scan: Scan,
    mask: np.ndarray,
    protocol: WallProtocol,
    excluded: np.ndarray | None,
) -> WallMap:
    """Apply `protocol` without offset correction, and check the blood. The gaps are left empty."""
    sampler = ProfileSampler.from_scan(surface, scan, mask, protocol, excluded)
    blood, thresholds, iir = sampler.blood, sampler.thresholds, sampler.wall_ratios
    counted, areas_mm2 = sampler.counted_vertices, sampler.counted_areas_mm2
    blood_iir, blood_vertices = sampler.compute_blood_ratios(counted)
    floors = compute_percentages(blood_iir, areas_mm2[blood_vertices], thresholds)
    scar_map, reference_iir = measure_scar(sampler, mask)
    scar = scar_map.scar & select_wall_vertices(surface) if scar_map else np.zeros_like(counted)
    measurements = measure_ratios(sampler) | {
        "wall_area_mm2": float(areas_mm2.sum()),
        "blood_mean": blood.mean,
        "blood_sd": blood.sd,
        "noise_floor_percent": floors[STANDARD_THRESHOLDS[0].key],
        "reference_wall_iir": reference_iir,
        "scar_percent": compute_area_mean(100 * scar, areas_mm2) if scar_map else None,
        "scar_threshold_iir": scar_map.threshold if scar_map else None,
        **dict.fromkeys(GAP_KEYS),
    }
    warnings = [Diagnostic.from_code(Code.WALL_EMPTY)]
    if counted.any():
        bias_ratio = checks.compute_bias_ratio(blood, surface.points[counted])
        warnings = [
            *checks.check_noise_floor(thresholds, floors),
            *checks.check_bias_field(bias_ratio, blood.corrected),
            *checks.check_blood_reference(reference_iir),
        ]
    point_data: dict[str, np.ndarray] = {
        "iir": iir.astype(np.float32),
        "excluded": (~counted).astype(np.uint8),
        "scar": scar.astype(np.uint8),
        "loop": np.zeros(len(iir), np.uint8),
        "sleeve": np.zeros(len(iir), np.uint8),
    }
    segments = summarise_segments(iir, scar, areas_mm2, surface.point_data["segment"], thresholds)
    return WallMap(
        point_data, measurements, tuple(warnings), protocol, thresholds, floors, segments, scar_map
    )


def withhold_measurements(wall: WallMap, warnings: Sequence[Diagnostic]) -> WallMap:
    """Return `wall` with None for every measurement but the areas, and with `warnings`."""

    def keep_areas(values: Mapping[str, float | None]) -> dict[str, float | None]:
        return {key: value if key.endswith("area_mm2") else None for key, value in values.items()}

    return replace(
        wall,
        measurements=keep_areas(wall.measurements),
        floors=dict.fromkeys(wall.floors),
        segments={name: keep_areas(values) for name, values in wall.segments.items()},
        warnings=tuple(warnings),
    )
