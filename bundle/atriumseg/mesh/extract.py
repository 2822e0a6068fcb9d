"""Extract a smooth, closed surface that has a mask's volume and centroid."""

from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter

from atriumseg.geometry.arrays import count_slice_voxels, get_flat_view, pad_array
from atriumseg.geometry.filters import apply_maximum_filter, compute_truncated_edt
from atriumseg.geometry.image import compute_bounding_box, compute_box_affine, compute_voxel_ml
from atriumseg.mesh.surface import Surface, convert_to_vtk_array

# Contours of adjacent slices within this many slice thicknesses are interpolated linearly.
RAMP_THICKNESSES = 4
PASS_BAND, SINC_ITERATION_COUNT = 0.02, 30


def crop_and_reorder_axes(mask: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop `mask`, pad it by one voxel, and put its thickest axis last (axial in a tie)."""
    box, spacing_mm = compute_bounding_box(mask), voxel_sizes(affine)
    order = np.argsort(spacing_mm * (1 + 1e-3 * abs(affine[2, :3]) / spacing_mm), kind="stable")
    affine = compute_box_affine(affine, box)[:, [*order, 3]] @ from_matvec(np.eye(3), [-1, -1, -1])
    return np.asfortranarray(pad_array(mask[box].transpose(order), 1)), affine


def find_interface_voxels(mask: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the voxels of the padded `mask` that differ from a neighbour on the leading axes."""
    interface = np.zeros_like(mask)
    (flat, strides), (flat_interface, _) = get_flat_view(mask), get_flat_view(interface)
    for stride in strides[:axis_count]:
        differs = flat[stride:] != flat[:-stride]
        flat_interface[stride:] |= differs
        flat_interface[:-stride] |= differs
    return interface


def compute_slice_signed_distance(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the signed in-plane distance in mm to each slice's contour, positive inside.

    Marching cubes then interpolates between contours, where a binary mask gives staircase
    artefacts. It reads only the sign of voxels away from the surface, so those are ±1.
    """
    half_pixel_mm, limit_mm = spacing_mm[0] / 2, RAMP_THICKNESSES * spacing_mm[2]
    squared, unit_mm2 = compute_truncated_edt(
        mask & find_interface_voxels(mask, 2), spacing_mm[:2], limit_mm + half_pixel_mm
    )
    radii = np.ceil(limit_mm / spacing_mm[:2]).astype(int)
    squared_depth = apply_maximum_filter(squared * mask, (*radii, 1))
    interface = np.flatnonzero(find_interface_voxels(mask, 3).T)
    k, j, i = np.unravel_index(interface, mask.T.shape)
    distance_mm = np.sqrt(squared[i, j, k] * unit_mm2).astype(np.float32)
    distance_mm[~mask.any(axis=(0, 1))[k]] = limit_mm
    depth_mm = np.sqrt(squared_depth[i, j, k] * unit_mm2).astype(np.float32)
    inside, outside = distance_mm + half_pixel_mm, distance_mm - half_pixel_mm
    # Limit the outside distance, or a distant contour would flatten a thin vein into its slice.
    outside = outside.clip(half_pixel_mm, depth_mm + half_pixel_mm)
    signed = mask * np.float32(2) - 1
    signed[i, j, k] = np.where(mask[i, j, k], inside, -outside).clip(-limit_mm, limit_mm)
    return signed


def run_marching_cubes(values: np.ndarray) -> Surface:
    """Return the zero isosurface of the 3D `values`, in voxel indices."""
    image = vtkImageData(dimensions=values.shape)
    image.GetPointData().SetScalars(convert_to_vtk_array(np.asarray(values, np.float32).ravel("F")))
    cubes: Any = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    cubes.SetValue(0, 0.0)
    return Surface.from_vtk(cubes(image))


def smooth_surface(surface: Surface, mask: np.ndarray) -> Surface:
    """Low-pass filter `surface` (in voxel indices), less strongly where `mask` is thin."""
    sinc: Any = vtkWindowedSincPolyDataFilter(
        number_of_iterations=SINC_ITERATION_COUNT,
        pass_band=PASS_BAND,
        normalize_coordinates=True,
        boundary_smoothing=False,
    )
    smoothed = Surface.from_vtk(sinc(surface.to_vtk())).points
    local_mean = mask.astype(np.float32)
    ndimage.uniform_filter(local_mean, 5, output=local_mean, mode="constant")
    fraction = ndimage.map_coordinates(local_mean, surface.points.T, order=1)
    weight = np.clip((np.minimum(fraction, 1 - fraction) - 0.1) / 0.2, 0, 1)[:, None]
    return replace(surface, points=surface.points + weight * (smoothed - surface.points))


def match_volume_and_centre(surface: Surface, volume_mm3: float, centre_mm: np.ndarray) -> Surface:
    """Offset `surface` along its normals to `volume_mm3`, then translate it to `centre_mm`."""
    normals, area_mm2 = surface.normals, surface.areas_mm2.sum()
    for _ in range(30):
        missing_mm3 = volume_mm3 - surface.volume_mm3
        if abs(missing_mm3) < 5e-4 * volume_mm3:
            break
        area_mm2 = max(area_mm2, surface.areas_mm2.sum())
        surface = replace(surface, points=surface.points + missing_mm3 / area_mm2 * normals)
    return replace(surface, points=surface.points + centre_mm - surface.centre_mm)


def extract_surface(mask: np.ndarray, affine: np.ndarray) -> Surface:
    """Return the surface of the non-empty boolean `mask`, in the millimetres of `affine`."""
    mask, affine = crop_and_reorder_axes(mask, affine)
    surface = run_marching_cubes(compute_slice_signed_distance(mask, voxel_sizes(affine)))
    surface = smooth_surface(surface, mask).apply_transform(affine)
    counts = [count_slice_voxels(mask, axis) for axis in range(3)]
    centre = [np.average(np.arange(len(count)), weights=count) for count in counts]
    return match_volume_and_centre(
        surface, 1000 * compute_voxel_ml(affine) * counts[0].sum(), apply_affine(affine, centre)
    )
