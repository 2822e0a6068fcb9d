"""Measurements of a mask and its surface. docs/measurements.md defines each."""

import math

import numpy as np
from nibabel.affines import apply_affine

from atriumseg.anatomy.measurements import DIAMETERS, OSTIUM_SIZES, PART_MEASUREMENTS
from atriumseg.anatomy.parts import Parts, find_parts
from atriumseg.geometry.image import Image, compute_voxel_ml
from atriumseg.geometry.patient_grid import resample_to_patient_axes
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.graphs import count_corners
from atriumseg.mesh.surface import Surface
from atriumseg.qc.components import clean_mask
from atriumseg.qc.parts import count_veins, get_confident_ostia

AP_AXIS = 1
# The (2, 3) endpoints of each diameter in LPS millimetres, by measurement key.
type Calipers = dict[str, np.ndarray | None]


def measure_sphericity_percent(
    surface: Surface, selected: np.ndarray | bool = True
) -> float | None:
    """Return 100·(1 − σ/R) of the `selected` triangles' distances to their centroid."""
    areas = surface.areas_mm2 * selected
    if not areas.any():
        return None
    weights, centres = areas / areas.sum(), surface.corners.mean(axis=0)
    radii = np.linalg.norm(centres - (centres * weights).sum(axis=1, keepdims=True), axis=0)
    mean_radius = (weights * radii).sum()
    return float(100 * (1 - np.sqrt((weights * (radii - mean_radius) ** 2).sum()) / mean_radius))


def find_longest_chord_mm(
    mask: np.ndarray, affine: np.ndarray, axis: int, line_spacing: float = 2
) -> np.ndarray:
    """Return the (2, 3) endpoints of the non-empty `mask`'s longest chord along the LPS `axis`.

    The sampled lines are `line_spacing` cells apart. If none is inside, the endpoints coincide.
    """
    occupancy, grid = resample_to_patient_axes(
        mask, affine, line_spacing * np.where(np.arange(3) == axis, 0.25, 1)
    )
    padded = np.pad(np.moveaxis(occupancy, axis, 2), ((0, 0), (0, 0), (1, 1)))
    lines = padded.ravel() - 0.5
    before = np.flatnonzero((lines[:-1] > 0) != (lines[1:] > 0))
    if not len(before):
        return np.zeros((2, 3))
    crossings = before + lines[before] / (lines[before] - lines[before + 1]).astype(float)
    chords = crossings.reshape(-1, 2)
    line_indices, positions = np.divmod(chords[np.diff(chords).argmax()], padded.shape[2])
    cells = np.column_stack(np.divmod(line_indices, padded.shape[1]))
    return np.asarray(apply_affine(grid, np.insert(cells, axis, positions - 1, axis=1)))


def find_caliper_mm(parts: Parts, affine: np.ndarray, axis: int) -> np.ndarray | None:
    """Return the endpoints of the body's diameter along `axis`, or None if no voxel is body."""
    body, line_spacing = parts.voxels == Part.BODY + 1, 1 if axis == AP_AXIS else 2
    return find_longest_chord_mm(body, affine, axis, line_spacing) if body.any() else None


def find_calipers_mm(parts: Parts, affine: np.ndarray) -> Calipers:
    """Return the endpoints of each of the body's DIAMETERS. `affine` is that of `parts.voxels`."""
    return {key: find_caliper_mm(parts, affine, axis) for axis, key in enumerate(DIAMETERS)}


def measure_length_mm(endpoints_mm: np.ndarray | None) -> float | None:
    """Return the distance between `endpoints_mm` (2, 3), or None without them."""
    return None if endpoints_mm is None else math.dist(*endpoints_mm)


def measure_ap_diameter_mm(mask: np.ndarray, affine: np.ndarray) -> float | None:
    """Return `ap_diameter_mm` of a non-empty `mask` whose parts are not yet labelled."""
    cleaned = clean_mask(mask)
    solid = Image(cleaned.array, affine).crop(cleaned.box)
    parts = find_parts(solid.array, solid.affine, extract_surface(solid.array, solid.affine))
    return measure_length_mm(find_caliper_mm(parts, solid.affine, AP_AXIS))


def compute_measurements(
    mask: np.ndarray,
    affine: np.ndarray,
    surface: Surface,
    parts: Parts,
    calipers_mm: Calipers | None = None,
) -> dict[str, float | None]:
    """Return the measurements by their `result.json` keys, with None for undefined values."""
    body, confident_ostia = parts.voxels == Part.BODY + 1, get_confident_ostia(parts)
    on_body = count_corners(parts.point_labels == Part.BODY, surface.triangles) >= 2

    def measure_volume_ml(voxels: np.ndarray) -> float:
        return int(np.count_nonzero(voxels)) * compute_voxel_ml(affine)

    measurements = {
        "volume_ml": measure_volume_ml(mask),
        "surface_area_mm2": float(surface.areas_mm2.sum()),
        "sphericity_percent": measure_sphericity_percent(surface),
        "body_volume_ml": measure_volume_ml(body),
        "body_sphericity_percent": measure_sphericity_percent(surface, on_body),
        **dict.fromkeys(PART_MEASUREMENTS),
        "mitral_area_mm2": parts.valve.area_mm2 if parts.valve else None,
        "laa_volume_ml": measure_volume_ml(parts.voxels == Part.LAA + 1)
        if "laa" in confident_ostia
        else None,
        **count_veins(parts),
    }
    for key, endpoints_mm in (calipers_mm or find_calipers_mm(parts, affine)).items():
        measurements[key] = measure_length_mm(endpoints_mm)
    for name, ostium in confident_ostia.items():
        sizes = zip(OSTIUM_SIZES, (ostium.area_mm2, *ostium.diameters_mm), strict=True)
        measurements |= {f"{name}_{size}": value for size, value in sizes}
    return measurements
