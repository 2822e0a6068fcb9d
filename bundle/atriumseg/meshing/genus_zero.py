"""Reduce a surface to one component of genus 0, so that it can be opened."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage
from scipy.spatial import KDTree

from atriumseg.geometry.components import fill_cavities
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.graphs import (
    get_half_edges,
    label_components,
    select_ascending_edges,
    select_largest_component,
)
from atriumseg.mesh.handles import FULL_CONNECTIVITY, remove_handles
from atriumseg.mesh.surface import Surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.transfer import transfer_point_data


@dataclass(frozen=True)
class TopologyEdit:
    """A cut handle or a plugged pinhole: its voxel positions (n, 3) and the adjacent parts."""

    points_mm: np.ndarray
    parts: tuple[Part, ...]
    is_plug: bool


def compute_cut_cost(labels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return each voxel's smoothed depth in mm, which is set to -1 where two named parts touch."""
    labels = np.pad(labels, 1)
    depth_mm = ndimage.distance_transform_edt(labels > 0, spacing_mm)
    named = (labels > Part.BODY + 1) & (labels != Part.LCPV + 1)
    highest = ndimage.maximum_filter(labels * named, 3)
    lowest = ndimage.minimum_filter(np.where(named, labels, labels.max()), 3)
    depth_mm[named & (lowest < highest)] = -1
    return np.asarray(ndimage.gaussian_filter(depth_mm, 0.5 / spacing_mm)[1:-1, 1:-1, 1:-1])


def find_nearby_parts(
    points_mm: np.ndarray, surface: Surface, radius_mm: float
) -> tuple[Part, ...]:
    """Return the one or two parts with the most vertices near `points_mm`."""
    distance_mm = KDTree(points_mm).query(surface.points)[0]
    counts = np.bincount(surface.point_data["part"][distance_mm < distance_mm.min() + radius_mm])
    most_frequent = sorted((-counts).argsort()[:2])
    return tuple(Part(int(label)) for label in most_frequent if counts[label] > 0.1 * counts.sum())


def relabel_detached_regions(surface: Surface, changed_mm: np.ndarray) -> Surface:
    """Give each component that a cut at `changed_mm` detached its neighbours' majority label."""
    graph, part = SurfaceGraph(surface), surface.point_data["part"].copy()
    changed = KDTree(changed_mm)
    radius_mm = 2 * graph.edges.lengths_mm.max()
    for label in np.unique(part[part != Part.ACCESSORY_VEIN]):
        for component in graph.find_components(part == label)[1:]:
            neighbour_labels = part[graph.dilate_region(component) & ~component]
            if (
                len(neighbour_labels)
                and changed.query(surface.points[component])[0].min() < radius_mm
            ):
                part[component] = np.bincount(neighbour_labels).argmax()
    return surface.add_point_data({"part": part})


def make_genus_zero(
    surface: Surface, labels: np.ndarray, affine: np.ndarray
) -> tuple[Surface, list[TopologyEdit]]:
    """Return the genus-0 surface and the edits. `labels` is `part` + 1 in the mask, 0 outside."""
    solid, spacing_mm, edits = fill_cavities(labels > 0), voxel_sizes(affine), []
    mask = remove_handles(solid, lambda box: compute_cut_cost(labels[box], spacing_mm))
    if (changed := mask != solid).any():
        surface = transfer_point_data(surface, extract_surface(mask, affine))
        surface = relabel_detached_regions(surface, apply_affine(affine, np.argwhere(changed)))
        edit_labels, _ = ndimage.label(changed, FULL_CONNECTIVITY)
        for index in ndimage.value_indices(edit_labels, ignore_value=0).values():
            points_mm = apply_affine(affine, np.transpose(index))
            parts = find_nearby_parts(points_mm, surface, spacing_mm.max())
            edits.append(TopologyEdit(points_mm, parts, bool(mask[index].all())))
    a, b = select_ascending_edges(*get_half_edges(surface.triangles))
    components = label_components(a, b, np.zeros(len(surface.points), bool))
    if not (largest := select_largest_component(components, surface.point_areas_mm2)).all():
        surface = surface.select_triangles(largest[surface.triangles[:, 0]])
    return surface, edits
