"""Select the contours at which the veins and the mitral valve are opened."""

from dataclasses import dataclass

import numpy as np

from atriumseg.anatomy.names import LEFT_VEINS, VEINS
from atriumseg.io.parts import Part
from atriumseg.mesh.neighbours import build_kd_tree
from atriumseg.mesh.rims import MITRAL
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.clip import measure_isoline_length_mm

SLEEVE_MM, BRANCH_SLEEVE_MM, MIN_SLEEVE_MM = 10.0, 5.0, 1.0
# A vein ends where its radius falls by more than this per millimetre.
MAX_TAPER = 0.6
MIN_RADIUS_RATIO = 0.5  # of an opening's radius to its ostium's
MIN_OPENING_WIDTH_MM = 1.5
# A branch's minimum length and area, and the distance from the opening to its bifurcation.
MIN_BRANCH_MM, MIN_BRANCH_MM2, FORK_MARGIN_MM = 4.0, 40.0, 2.0
MIN_COMPONENT_MM2 = {Part.ACCESSORY_VEIN: 10.0, Part.LCPV: 10.0}  # smaller is label noise
VEIN_BLUR_MM, VALVE_BLUR_MM = 1.5, 3.0
# The maximum mean distance between a planar contour and the curved one that it replaces.
MAX_PLANE_DISTANCE_MM = 1.5


@dataclass(frozen=True)
class Opening:
    """`label` is its value in `rim`. `height` is per vertex, and positive where it is cut."""

    label: int
    height: np.ndarray


def get_opening_title(label: int) -> str:
    """Return the lower-case title of the `rim` or `part` value `label`."""
    return "mitral valve" if label == MITRAL else Part(label).title.lower()


def find_distal_region(graph: SurfaceGraph, vein: np.ndarray, max_sleeve_mm: float) -> np.ndarray:
    """Return the region of `vein` beyond its longest unbranched sleeve, up to `max_sleeve_mm`."""
    distance_mm = np.zeros(len(vein))
    ostium = build_kd_tree(graph.find_boundary_points_mm(vein))
    distance_mm[vein] = ostium.query(graph.surface.points[vein])[0]
    min_sleeve_mm = min(MIN_SLEEVE_MM, distance_mm.max() / 4)
    ends = {min_sleeve_mm: distance_mm > min_sleeve_mm}
    for sleeve_mm in np.arange(min_sleeve_mm, max_sleeve_mm + FORK_MARGIN_MM, 0.5):
        if not (components := graph.find_components(distance_mm > sleeve_mm)):
            break
        if any(
            distance_mm[component].max() > sleeve_mm + MIN_BRANCH_MM
            and graph.measure_area_mm2(component) > MIN_BRANCH_MM2
            for component in components[1:]
        ):
            max_sleeve_mm = max(sleeve_mm - FORK_MARGIN_MM, min_sleeve_mm)
            break
        ends[sleeve_mm] = components[0]
    radii_mm = {
        sleeve_mm: np.sqrt(np.linalg.norm(graph.compute_vector_area(end)) / np.pi)
        for sleeve_mm, end in ends.items()
        if sleeve_mm <= max_sleeve_mm
    }
    candidates = (
        length_mm
        for length_mm in radii_mm
        if radii_mm[length_mm] >= MIN_RADIUS_RATIO * radii_mm[min_sleeve_mm]
    )
    return ends[max(candidates, key=lambda sleeve_mm: radii_mm[sleeve_mm] + MAX_TAPER * sleeve_mm)]


def measure_opening_width_mm(graph: SurfaceGraph, height: np.ndarray) -> float:
    """Return the hydraulic diameter of the zero isoline of `height`."""
    section_mm2 = np.linalg.norm(graph.compute_vector_area(height > 0))
    return float(4 * section_mm2 / measure_isoline_length_mm(graph.surface, height))


def restrict_sign(height: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Make `height` positive exactly on `region`, and non-zero so that no cut meets a vertex."""
    return np.asarray(np.where(region, 1, -1) * abs(height).clip(min=1e-3))


def fit_cut_contour(
    graph: SurfaceGraph, initial: np.ndarray, allowed: np.ndarray, blur_mm: float
) -> np.ndarray | None:
    """Return a field whose zero isoline smooths the boundary of `initial`, or None on failure.

    The isoline stays within `allowed`, and is planar if that is nearby and no longer.
    """
    surface = graph.surface
    initial = graph.fill_holes(graph.keep_largest_component(initial & allowed))
    if not initial.any() or initial.all():
        return None
    blurred = graph.blur_region(initial, blur_mm)
    blurred -= np.quantile(blurred, 1 - initial.mean())  # a 0.5 threshold would shrink it
    region = graph.fill_holes(graph.keep_largest_component((blurred > 0) & allowed))
    if not region.any() or (region & ~allowed).any():
        return None
    curved = restrict_sign(blurred, region)
    length_mm, normal = (
        measure_isoline_length_mm(surface, curved),
        graph.compute_vector_area(region),
    )
    height = (surface.points - graph.find_boundary_points_mm(region).mean(axis=0)) @ normal
    height /= np.linalg.norm(normal)
    above = max(
        graph.find_components(height > 0),
        key=lambda component: graph.measure_area_mm2(component & region),
    )
    above = graph.fill_holes(above)
    planar = restrict_sign(height, above)
    is_near = graph.measure_area_mm2(above ^ region) < MAX_PLANE_DISTANCE_MM * length_mm
    if (
        is_near
        and allowed[above].all()
        and measure_isoline_length_mm(surface, planar) < 1.02 * length_mm
    ):
        return planar
    return curved


def list_veins(graph: SurfaceGraph) -> list[tuple[Part, np.ndarray, float]]:
    """Return each vein's part, region with its branches, and maximum sleeve, largest first."""
    part, veins = graph.surface.point_data["part"], []
    components_by_part: dict[Part, list[np.ndarray]] = {
        name: graph.find_components(part == name, MIN_COMPONENT_MM2.get(name, 0)) for name in VEINS
    }
    trunk = components_by_part.pop(Part.LCPV)
    if trunk and not all(components_by_part[name] for name in LEFT_VEINS):
        merged = graph.find_components(np.isin(part, (Part.LCPV, *LEFT_VEINS)))
        components_by_part[Part.LCPV] = [
            next(component for component in merged if component[trunk[0]].all())
        ]
    for name, components in components_by_part.items():
        max_sleeve_mm = BRANCH_SLEEVE_MM if trunk and name in LEFT_VEINS else SLEEVE_MM
        for component in components if name == Part.ACCESSORY_VEIN else components[:1]:
            veins.append((name, graph.fill_holes(component), max_sleeve_mm))
    return sorted(veins, key=lambda vein: -graph.measure_area_mm2(vein[1]))


def select_openings(graph: SurfaceGraph, edge_length_mm: float) -> tuple[list[Opening], list[int]]:
    """Return the openings of a connected genus-0 surface, and the labels of those left closed."""
    data = graph.surface.point_data
    openings, unopened = [], []
    occupied, stems = (
        graph.keep_largest_component(data["part"] == Part.LAA),
        np.zeros(len(data["part"]), bool),
    )

    def add_opening(label: int, initial: np.ndarray, allowed: np.ndarray, blur_mm: float) -> None:
        height = fit_cut_contour(graph, initial, allowed & ~occupied, blur_mm)
        if height is None or measure_opening_width_mm(graph, height) < max(
            MIN_OPENING_WIDTH_MM, 2 * edge_length_mm
        ):
            unopened.append(label)
        else:
            openings.append(Opening(label, height))
            occupied[graph.dilate_region(height > 0, 2)] = True

    for part, vein, max_sleeve_mm in list_veins(graph):
        if not stems[vein].all():
            stems |= vein
            add_opening(part, find_distal_region(graph, vein, max_sleeve_mm), vein, VEIN_BLUR_MM)
    add_opening(MITRAL, data["mitral"] > 0, ~stems, VALVE_BLUR_MM)
    return openings, unopened
