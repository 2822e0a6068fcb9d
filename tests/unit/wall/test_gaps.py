"""The gaps of rings that are painted on the vertices of the phantom's variants."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from atria import DEFAULT_TUBES, VARIANTS, Tube, make_atrium
from atriumseg.analysis.pipeline import label_parts
from atriumseg.geometry.image import Image
from atriumseg.io.parts import Part
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.surface_graph import SurfaceGraph
from atriumseg.meshing.remesh import remesh_surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.wall.gaps import GAP_KEYS, LoopLabel, map_gaps, transfer_loops
from atriumseg.wall.scar import ScarMap
from rings import select_right_gap, select_right_ring

BRIDGES = {
    f"{name} fused": Tube(DEFAULT_TUBES[name].end, DEFAULT_TUBES["lspv"].end, 2.5)
    for name in ("laa", "lipv")
}
ATRIA = VARIANTS | {name: DEFAULT_TUBES | {"bridge": tube} for name, tube in BRIDGES.items()}
THRESHOLD, BRIGHT = 1.4, 2.0


@cache
def build_surface(name="usual"):
    mask, affine = make_atrium(ATRIA[name], (1.4, 1.4, 1.4))
    return label_parts(Image(mask, affine), extract_surface(mask, affine), None)[1]


def map_ratios(surface, ratios, valid=True):
    valid = valid & (surface.point_data["mitral"] == 0)
    return map_gaps(surface, ScarMap(surface, ratios, valid, 1, THRESHOLD - 1, THRESHOLD - 1))


def paint_right_ring(*gaps):
    """Return the usual phantom's ratios. A gap is a position, a length in mm and a ratio."""
    points_mm = build_surface().points
    ring = select_right_ring(points_mm)
    ratios = np.where(ring, BRIGHT, 1.0)
    for position, length_mm, ratio in gaps:
        ratios[ring & select_right_gap(points_mm, position, length_mm)] = ratio
    return ratios


def test_closed_ring_has_no_gap_and_unablated_side_has_relative_gap_of_1():
    result = map_ratios(build_surface(), paint_right_ring())
    values = result.measurements
    assert None not in values.values() and tuple(values) == GAP_KEYS
    assert {values[key] for key in GAP_KEYS if key.startswith("right")} == {0}
    assert (values["left_relative_gap"], values["left_gap_count"]) == (1, 1)
    assert [(gap.side, gap.position) for gap in result.gaps] == [("left", "circumferential")]
    # One vein's loop has to cross the carina, which the ring around both spares.
    assert values["rspv_gap_mm"] > 5 and values["ripv_gap_mm"] > 5
    # With no scar it shrinks to the vein, whose radius is 6 mm.
    assert values["lipv_gap_mm"] == pytest.approx(2 * np.pi * 6, rel=0.15)


def test_gaps_have_their_length_position_and_labels():
    surface = build_surface()
    ratios = paint_right_ring(("inferior", 12, 1), ("superior", 6, 1), ("posterior", 1.5, 1))
    result = map_ratios(surface, ratios)
    first, second = (gap for gap in result.gaps if gap.side == "right")
    assert (first.position, second.position) == ("inferior", "superior")
    assert (first.length_mm, second.length_mm) == pytest.approx((12, 6), abs=1.5)
    assert select_right_gap(np.array([first.x_mm, first.y_mm, first.z_mm]), "inferior", 4)
    assert result.measurements["right_gap_count"] == 2
    assert result.measurements["right_gap_mm"] == pytest.approx(19.5, abs=2.5)
    loop, scar = result.point_data["loop"], result.point_data["scar"]
    assert loop.dtype == scar.dtype == np.uint8
    assert scar[loop == LoopLabel.SCAR].all() and not scar[loop == LoopLabel.GAP].any()


@pytest.mark.parametrize(
    ("ratio", "expected_mm"), [(1, (10, 10, 10)), (1.35, (0, 10, 10)), (1.45, (0, 0, 10))]
)
def test_range_shows_gap_near_threshold(ratio, expected_mm):
    result = map_ratios(build_surface(), paint_right_ring(("inferior", 10, ratio)))
    measured = [result.measurements[f"right_gap_{key}"] for key in ("min_mm", "mm", "max_mm")]
    assert measured == pytest.approx(expected_mm, abs=1.5)
    min_length_mm = sum(gap.min_length_mm for gap in result.gaps if gap.side == "right")
    assert min_length_mm == pytest.approx(expected_mm[0], abs=1.5)


@pytest.mark.parametrize(("name", "vein"), [("usual", "lipv"), ("trunk", "lcpv")])
def test_ring_on_sleeve_or_trunk_is_closed(name, vein):
    surface = build_surface(name)
    part = surface.point_data["part"]
    depths_mm = SurfaceGraph(surface).compute_distances_mm(part == Part.BODY)
    ring = (part == Part[vein.upper()]) & (depths_mm < 5)
    result = map_ratios(surface, np.where(ring, BRIGHT, 1))
    assert result.measurements["left_gap_mm" if vein == "lcpv" else f"{vein}_gap_mm"] == 0
    assert result.point_data["scar"][ring].all() and result.point_data["sleeve"][ring].all()


@pytest.mark.parametrize("name", ATRIA)
def test_loops_separate_every_vein_from_valve(name):
    surface = build_surface(name)
    graph, data = SurfaceGraph(surface), surface.point_data
    noise = np.random.default_rng(len(name)).random(len(surface.points)) < 0.01
    result = map_ratios(surface, np.where(graph.dilate_region(noise, 2), BRIGHT, 1))
    is_free = result.point_data["loop"] == 0
    if name in BRIDGES:
        is_free &= ~BRIDGES[name]._replace(radius=6).contains(surface.points)
    components = graph.find_components(is_free)
    (outside,) = (component for component in components if data["mitral"][component].any())
    is_vein = ~np.isin(data["part"], (Part.BODY, Part.LAA))
    assert not (outside & is_vein & (result.point_data["sleeve"] == 0)).any()


def test_missing_vein_leaves_its_side_empty():
    surface = build_surface()
    part = np.where(surface.point_data["part"] == Part.LIPV, 0, surface.point_data["part"])
    surface = replace(surface, point_data=surface.point_data | {"part": part})
    values = map_ratios(surface, paint_right_ring()).measurements
    assert [key for key in values if values[key] is None] == [k for k in GAP_KEYS if k[0] == "l"]


def test_excluded_part_of_ring_is_not_reported_as_gap():
    surface = build_surface()
    valid = ~select_right_gap(surface.points, "inferior", 10)
    result = map_ratios(surface, paint_right_ring(), valid)
    assert result.measurements["right_gap_mm"] is None
    assert [gap.side for gap in result.gaps] == ["left"]


def test_loops_are_transferred_to_remeshed_surface():
    surface = build_surface()
    data = map_ratios(surface, paint_right_ring(("inferior", 10, 1))).point_data
    surface = replace(surface, point_data=surface.point_data | data)
    target = transfer_loops(surface, transfer_point_data(surface, remesh_surface(surface, 3)))
    loop = target.point_data["loop"]
    assert len(SurfaceGraph(target).find_components(loop > 0)) == 2
    assert np.array_equal(target.point_data["scar"][loop > 0], loop[loop > 0] == LoopLabel.SCAR)
