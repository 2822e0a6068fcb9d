"""An atrium's parts on its surface and in its voxels, either detected or user-edited."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import ndtri

from atriumseg.anatomy.coarse_mesh import FINE_SMOOTHING_STEPS, CoarseMesh
from atriumseg.anatomy.mitral import find_mitral_patch
from atriumseg.anatomy.names import LEFT_VEINS
from atriumseg.anatomy.ostia import Ostium
from atriumseg.anatomy.partition import compute_part_labels, partition_surface
from atriumseg.anatomy.variants import is_between
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.graphs import apply_smoothing, label_components
from atriumseg.mesh.handles import remove_handles
from atriumseg.mesh.surface import Surface

MIN_COMPONENT_MM2 = 20.0
CREVICE_MM, CREVICE_WEIGHT = 2.0, 0.8


@dataclass(frozen=True)
class Parts:
    """The part labels and the ostia.

    `point_labels` and `mitral` are per fine vertex. `voxels` is `part` + 1, and 0 outside. `ostia`
    is keyed by the names in OSTIA, and `accessory_ostia` holds those of other veins.
    """

    coarse_mesh: CoarseMesh
    point_labels: np.ndarray
    mitral: np.ndarray
    voxels: np.ndarray
    ostia: dict[str, Ostium]
    accessory_ostia: list[Ostium]
    valve: Ostium | None
    uncertain: frozenset[Part]


def find_ostia(mesh: CoarseMesh, part: np.ndarray) -> list[tuple[Part, Ostium]]:
    """Return the ostia of each named part's largest component and of every accessory vein.

    A trunk's ostium comes first.
    """
    component, ostia = label_components(*mesh.fine_edges, part), []
    areas_mm2 = np.bincount(component, mesh.fine_areas_mm2 * mesh.in_main_component)
    component_part = np.zeros(len(areas_mm2), int)
    component_part[component] = part
    for label in reversed(list(Part)[1:]):
        candidates = np.flatnonzero((component_part == label) & (areas_mm2 > MIN_COMPONENT_MM2))
        candidates = candidates[(-areas_mm2[candidates]).argsort()]
        for index in candidates if label == Part.ACCESSORY_VEIN else candidates[:1]:
            region = (
                np.isin(part, (label, *LEFT_VEINS)) if label == Part.LCPV else component == index
            )
            if ostium := Ostium.from_region(mesh, region):
                ostia.append((label, ostium))
    return ostia


def compute_voxel_indices(
    points_mm: np.ndarray, affine: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """Return the (i, j, k) of the voxel nearest each of `points_mm` (n, 3), clipped to `shape`."""
    index = apply_affine(np.linalg.inv(affine), points_mm).round().astype(int)
    return tuple(index.clip(0, np.array(shape) - 1).T)


def propagate_labels(seeds: np.ndarray) -> np.ndarray:
    """Replace each 0 in `seeds` with the nearest non-zero label, by taxicab distance."""
    seeds = np.ascontiguousarray(seeds)
    i, j, k = ndimage.distance_transform_cdt(seeds == 0, "taxicab", False, True)
    nearest = (i * seeds.shape[1] + j) * seeds.shape[2] + k
    return seeds.take(nearest)


def label_voxels(
    mask: np.ndarray,
    affine: np.ndarray,
    mesh: CoarseMesh,
    part: np.ndarray,
    ostia: list[tuple[Part, Ostium]],
) -> np.ndarray:
    """Label each voxel of `mask` by the nearest surface vertex or side of an ostium's cap."""
    seeds, has_trunk = np.zeros(mask.shape, np.uint8), (part == Part.LCPV).any()
    seeds[compute_voxel_indices(mesh.fine.points, affine, mask.shape)] = part + 1
    for label, ostium in ostia:
        cap = ostium.sample_cap(voxel_sizes(affine).min() / 2)
        offset = ostium.normal * abs(ostium.normal @ affine[:3, :3]).sum() / 2
        stem = Part.LCPV if has_trunk and label in LEFT_VEINS else Part.BODY
        seeds[compute_voxel_indices(cap - offset, affine, mask.shape)] = stem + 1
        seeds[compute_voxel_indices(cap + offset, affine, mask.shape)] = label + 1
    voxels = mask.astype(np.uint8)
    if (beyond_body := seeds > Part.BODY + 1).any():
        box = compute_bounding_box(beyond_body, 2)
        voxels[box] *= propagate_labels(seeds[box])
    return voxels


def build_parts(
    mesh: CoarseMesh,
    part: np.ndarray,
    voxels: np.ndarray,
    ostia: list[tuple[Part, Ostium]],
    uncertain: frozenset[Part] = frozenset(),
) -> Parts:
    """Name the `ostia` and find the valve. `part` is per fine vertex; `voxels` is `part` + 1."""
    named = {label.key: ostium for label, ostium in ostia if label != Part.ACCESSORY_VEIN}
    accessory = [ostium for label, ostium in ostia if label == Part.ACCESSORY_VEIN]
    if "rspv" in named and "ripv" in named:
        ends = named["rspv"].centre_mm, named["ripv"].centre_mm
        middle = [n for n, vein in enumerate(accessory) if is_between(vein.centre_mm, *ends)]
        if middle:
            named["rmpv"] = accessory.pop(middle[0])
    mitral = find_mitral_patch(mesh, part)
    return Parts(
        mesh, part, mitral, voxels, named, accessory, Ostium.from_region(mesh, mitral), uncertain
    )


def has_handle(mesh: CoarseMesh) -> bool:
    """Return whether the largest component of the fine surface has an Euler number below 2."""
    triangle_count = mesh.in_main_component[mesh.fine.triangles[:, 0]].sum()
    return bool(mesh.in_main_component.sum() - triangle_count / 2 < 2)


def find_parts(mask: np.ndarray, affine: np.ndarray, surface: Surface) -> Parts:
    """Detect the parts of `mask`, whose mesh is `surface`. Handles are first cut on a copy."""
    mesh = original = CoarseMesh(surface)
    if has_handle(mesh):
        cut = remove_handles(mask, lambda box: compute_contact_confidence(mask[box], affine))
        mesh = CoarseMesh(extract_surface(cut, affine))
    partition = partition_surface(mesh)
    part = compute_part_labels(mesh, partition)
    ostia = find_ostia(mesh, part)
    voxels = label_voxels(mask, affine, mesh, part, ostia)
    if mesh is not original:
        part = part[KDTree(mesh.fine.points).query(surface.points)[1]]
    return build_parts(original, part, voxels, ostia, partition.uncertain)


def compute_contact_confidence(mask: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Return a per-voxel score that is low where the depth is less than the blurred mask implies.

    That is the case where two parts only touch.
    """
    sizes_mm = voxel_sizes(affine)
    blurred = ndimage.gaussian_filter(
        mask.astype(np.float32), CREVICE_MM / sizes_mm, mode="constant"
    )
    depth_mm = ndimage.distance_transform_edt(np.pad(mask, 1), sizes_mm)[1:-1, 1:-1, 1:-1]
    return np.asarray(depth_mm / CREVICE_MM - ndtri(blurred.clip(0.01, 0.99)) * CREVICE_WEIGHT)


def build_parts_from_labels(voxels: np.ndarray, affine: np.ndarray, surface: Surface) -> Parts:
    """Build the parts from the labels `voxels`, which are smoothed on `surface` only."""
    mesh = CoarseMesh(surface)
    inward = surface.points - 0.5 * voxel_sizes(affine).min() * surface.normals
    nearest = propagate_labels(voxels)[compute_voxel_indices(inward, affine, voxels.shape)] - 1
    votes = apply_smoothing(
        mesh.fine_mean_operator, np.eye(len(Part), dtype="f4")[nearest], FINE_SMOOTHING_STEPS
    )
    part = votes.argmax(axis=1).astype(np.int32)
    return build_parts(mesh, part, voxels, find_ostia(mesh, part))
