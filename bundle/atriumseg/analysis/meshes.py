"""The optional meshes: the open surface, atrialmtk's inputs and the remeshed surface."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from atriumseg.analysis.options import Options
from atriumseg.analysis.result import Result
from atriumseg.anatomy.names import VEINS
from atriumseg.geometry.image import compute_bounding_box, compute_box_affine
from atriumseg.io.names import join_names
from atriumseg.io.parts import Part
from atriumseg.mesh.neighbours import build_kd_tree
from atriumseg.mesh.rims import MITRAL
from atriumseg.mesh.surface import Surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.atrialmtk import FOUR_VEINS, build_atrialmtk_inputs
from atriumseg.meshing.genus_zero import TopologyEdit, make_genus_zero
from atriumseg.meshing.open_surface import open_surface
from atriumseg.meshing.openings import Opening, get_opening_title, select_openings
from atriumseg.meshing.remesh import remesh_surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.qc.components import clean_mask
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.errors import AtriumsegError, format_error
from atriumseg.wall.gaps import transfer_loops

OPEN_EDGE_MM, ATRIALMTK_EDGE_MM = 1.0, 0.4
MAX_HANDLE_MESSAGES = 3


def list_titles(labels: Iterable[int]) -> list[str]:
    """Return the titles of the part or opening `labels`, without duplicates."""
    return [get_opening_title(label) for label in dict.fromkeys(labels)]


def locate_cut(cut: TopologyEdit, result: Result) -> dict[str, Any]:
    """Return the parts, LPS position and voxel index of `cut`, as a diagnostic's parameter."""
    index = apply_affine(np.linalg.inv(result.reference.affine), cut.points_mm.mean(axis=0))
    return {
        "parts": list_titles(cut.parts),
        "lps_mm": [round(value) for value in apply_affine(result.affine, index)],
        "voxel": [round(value) for value in index],
    }


def describe_cuts(cuts: list[TopologyEdit], result: Result) -> Iterator[Diagnostic]:
    """Yield one diagnostic for each cut, or one summary of more than MAX_HANDLE_MESSAGES."""
    if len(cuts) > MAX_HANDLE_MESSAGES:
        location = locate_cut(max(cuts, key=lambda cut: len(cut.points_mm)), result)
        yield Diagnostic.from_code(
            Code.MANY_HANDLES_REMOVED, handle_count=len(cuts), location=location
        )
        return
    for cut in cuts:
        location, operation = locate_cut(cut, result), "plugged" if cut.is_plug else "cut"
        yield Diagnostic.from_code(Code.HANDLE_REMOVED, location=location, operation=operation)


def add_atrialmtk_inputs(
    result: Result, graph: SurfaceGraph, openings: list[Opening], edge_length_mm: float | None
) -> Result:
    """Return `result` with atrialmtk's inputs. Raises if a part that they need is missing."""
    required = [opening for opening in openings if opening.label in (*FOUR_VEINS, MITRAL)]
    has_appendage = bool((graph.surface.point_data["part"] == Part.LAA).any())
    present = [opening.label for opening in required] + [Part.LAA] * has_appendage
    if missing := [label for label in (*FOUR_VEINS, Part.LAA, MITRAL) if label not in present]:
        titles = join_names(f"the {title}" for title in list_titles(missing))
        raise AtriumsegError(f"it needs {titles}, which this surface lacks")
    opened, has_accessory_vein = result.anatomical_open_surface, len(openings) > len(required)
    if opened is None or has_accessory_vein or edge_length_mm is None:
        opened = open_surface(graph, required, edge_length_mm or ATRIALMTK_EDGE_MM)
        opened = transfer_loops(result.anatomical_surface, opened)
    if has_accessory_vein:
        result = result.add_diagnostics([Diagnostic.from_code(Code.ATRIALMTK_VEIN_CLOSED)])
    return replace(result, atrialmtk=build_atrialmtk_inputs(opened))


def check_openings(
    closed_labels: list[int], surface: Surface, largest: Surface
) -> Iterator[Diagnostic]:
    """Yield warnings for `closed_labels`, and for veins outside the `largest` component."""
    if closed_labels:
        yield Diagnostic.from_code(Code.OPENINGS_CLOSED, parts=list_titles(closed_labels))
    missing_parts = np.setdiff1d(surface.point_data["part"], largest.point_data["part"])
    if detached_veins := [vein for vein in VEINS if vein in missing_parts]:
        yield Diagnostic.from_code(Code.VEINS_DETACHED, parts=list_titles(detached_veins))


def select_cuts_near(
    opened: Surface, cuts: list[TopologyEdit], radius_mm: float
) -> list[TopologyEdit]:
    """Return the `cuts` within `radius_mm` of `opened`. Others were removed with their vein."""
    if not cuts:
        return []
    tree = build_kd_tree(opened.points)
    return [cut for cut in cuts if tree.query(cut.points_mm)[0].min() < radius_mm]


def add_open_surface(result: Result, options: Options) -> Result:
    """Return `result` with its open surface. A failure becomes a warning."""
    surface, edge_mm = result.anatomical_surface, options.edge_length or OPEN_EDGE_MM
    try:
        affine = compute_box_affine(result.reference.affine, compute_bounding_box(result.mask))
        labels = result.parts_in_box * clean_mask(result.parts_in_box > 0).array
        closed, cuts = make_genus_zero(surface, labels, affine)
        openings, closed_labels = select_openings(graph := SurfaceGraph(closed), edge_mm)
        opened = transfer_loops(surface, open_surface(graph, openings, edge_mm))
    except Exception as error:
        warning = Diagnostic.from_code(Code.OPENING_FAILED, reason=format_error(error))
        return result.add_diagnostics([warning])
    cuts = select_cuts_near(opened, cuts, result.reference.spacing_mm.max() + edge_mm)
    result = replace(result, anatomical_open_surface=opened).add_diagnostics(
        [*check_openings(closed_labels, surface, closed), *describe_cuts(cuts, result)]
    )
    if "atrialmtk" not in options.formats:
        return result
    try:
        return add_atrialmtk_inputs(result, graph, openings, options.edge_length)
    except Exception as error:
        warning = Diagnostic.from_code(Code.ATRIALMTK_FAILED, reason=format_error(error))
        return result.add_diagnostics([warning])


def needs_open_surface(options: Options) -> bool:
    """Return whether `options` requests the open surface, or a format that is built from it."""
    return bool(options.open or {"atrialmtk", "carp"} & set(options.formats))


def remesh_with_point_data(surface: Surface, edge_length_mm: float) -> Surface:
    """Return `surface` remeshed to `edge_length_mm`, with its point data and loops."""
    remeshed = transfer_point_data(surface, remesh_surface(surface, edge_length_mm))
    return transfer_loops(surface, remeshed)


def build_meshes(result: Result, options: Options) -> Result:
    """Return `result` with the meshes that `options` requests."""
    if options.edge_length is None:
        return add_open_surface(result, options) if needs_open_surface(options) else result
    # The two surfaces are independent, and NumPy and SciPy release the GIL.
    with ThreadPoolExecutor(1) as executor:
        remeshing = executor.submit(
            remesh_with_point_data, result.anatomical_surface, options.edge_length
        )
        if needs_open_surface(options):
            result = add_open_surface(result, options)
    try:
        return replace(result, anatomical_surface=remeshing.result())
    except AtriumsegError as error:
        warning = Diagnostic.from_code(Code.REMESHING_FAILED, reason=format_error(error))
        return result.add_diagnostics([warning])
