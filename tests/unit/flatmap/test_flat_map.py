"""The flat map's coordinates and image, and the mean map of an output directory."""

import copy
import re
import shutil
from dataclasses import asdict, replace
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest
from nibabel.affines import apply_affine
from PIL import Image
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, KDTree
from scipy.spatial.transform import Rotation

from atria import DEFAULT_TUBES, VARIANTS, Tube, make_atrium, make_tube
from atriumseg.analysis.pipeline import compute_flat_point_data
from atriumseg.anatomy.parts import find_parts
from atriumseg.anatomy.segments import label_segments
from atriumseg.flatmap.raster import PIXEL_UV, rasterise_surface, rasterise_vertex_values
from atriumseg.flatmap.untangling import untangle_mesh
from atriumseg.mesh.extract import extract_surface
from atriumseg.mesh.graphs import build_adjacency, get_half_edges
from atriumseg.mesh.read import read_vtk
from atriumseg.meshing.remesh import remesh_surface
from atriumseg.meshing.transfer import transfer_point_data
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.flat_map import update_mean_map, write_flat_map
from atriumseg.store.record_schema import EMPTY_RECORD
from atriumseg.store.review import ReviewEntry
from atriumseg.support.diagnostics import Code, list_codes
from atriumseg.support.files import hash_file
from atriumseg.wall.protocol import parse_protocol
from helpers import read_result_json, write_image

ARCH = np.array([[-12, -15, -5], [-12, -29, -5], [0, -29, -8], [0, -15, -8]], float)
ATRIA = VARIANTS | {
    "fused": DEFAULT_TUBES
    | {"bridge": Tube(DEFAULT_TUBES["laa"].end, DEFAULT_TUBES["lspv"].end, 2.5)},
    "arch": DEFAULT_TUBES | {f"arch{n}": Tube(ARCH[n], ARCH[n + 1], 2.5) for n in range(3)},
    "roof vein": DEFAULT_TUBES | {"roof": make_tube((-0.15, 0.1, 1), (-0.1, 0.1, 1), 4.0)},
}
# The standard coordinates in docs/wall.md.
OSTIA = {1: -0.44 + 0.07j, 2: -0.44 - 0.27j, 3: 0.315 + 0.15j, 4: 0.265 - 0.23j, 7: -0.44 - 0.1j}
SEGMENTS = {3: -0.08 - 0.1j, 4: 0.15 + 0.75j, 5: -0.43 + 0.57j, 6: -0.85, 7: -0.8j, 8: 0.8}


@cache
def build_flat_map(name, seed=0):
    axes = Rotation.random(random_state=seed).as_matrix() * [1, 1, -1] if seed else None
    mask, affine = make_atrium(ATRIA[name], (1.2, 1.2, 2.5) if seed else (1.4, 1.4, 1.4), axes)
    parts = find_parts(mask, affine, surface := extract_surface(mask, affine))
    labels = {
        "part": parts.point_labels,
        "mitral": parts.mitral,
        "segment": label_segments(surface, parts),
    }
    flat, diagnostics = compute_flat_point_data(replace(surface, point_data=labels), parts)
    assert diagnostics == []
    return replace(surface, point_data=labels | flat), parts


def get_uv(surface):
    return surface.point_data["flat_x"].astype(float) + 1j * surface.point_data["flat_y"]


def compute_flat_areas(uv, triangles):
    """Return the signed areas of the mapped triangles, by the shoelace formula."""
    x, y = uv.real[triangles], uv.imag[triangles]
    signed_areas = (x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1) / 2
    return signed_areas[np.isfinite(signed_areas)]


def attach_ratios(surface, iir, excluded=False):
    data = {"iir": iir + np.zeros(len(surface.points)), "excluded": excluded}
    data["excluded"] = data["excluded"] | (surface.point_data["segment"] == 0)
    return replace(surface, point_data=surface.point_data | data)


def read_colour(path, uv):
    with Image.open(path) as image:
        pixel = round(560 + 500 * uv.real), round(560 - 500 * uv.imag)
        return image.convert("RGB").getpixel(pixel)


def read_hue(path, uv):
    red, green, blue = read_colour(path, uv)
    if red == green == blue:
        return "white" if red == 255 else "grey"
    return "blue" if blue > red else "yellow" if green > red / 2 else "red"


@pytest.mark.parametrize(("name", "seed"), [*((name, 0) for name in ATRIA), ("usual", 1)])
def test_wall_maps_bijectively_to_standard_layout(name, seed):
    surface, parts = build_flat_map(name, seed)
    uv, segment = get_uv(surface), surface.point_data["segment"]
    is_mapped, flat_areas = np.isfinite(uv), compute_flat_areas(uv, surface.triangles)
    assert flat_areas.min() > 0 and 0.85 * np.pi < flat_areas.sum() < np.pi
    assert abs(uv[is_mapped]).max() < 1 and not is_mapped[segment == 0].any()
    has_handle = len(surface.points) - len(surface.triangles) // 2 < 2
    assert has_handle == (name in ("fused", "arch"))
    assert is_mapped[segment > 0].mean() >= (0.99 if has_handle else 1)

    a, b = get_half_edges(surface.triangles)
    assert abs(uv[b[parts.mitral[a] & is_mapped[b]]]).min() > 0.93
    for vein in (7, 3, 4) if name == "trunk" else (1, 2, 3, 4):
        ostium = b[(parts.point_labels[a] == vein) & is_mapped[b] & np.isin(segment[b], (1, 2))]
        assert abs(uv[ostium].mean() - OSTIA[vein]) < 0.06
    for label, expected_uv in SEGMENTS.items():
        assert segment[np.nanargmin(abs(uv - expected_uv))] == label


def test_coordinates_are_independent_of_voxel_grid():
    (first, _), (second, _) = build_flat_map("usual"), build_flat_map("usual", 1)
    first_mapped, second_mapped = (np.isfinite(get_uv(surface)) for surface in (first, second))
    tree = KDTree(get_uv(second)[second_mapped, None].view(float))
    matched_mm = second.points[second_mapped][
        tree.query(get_uv(first)[first_mapped, None].view(float))[1]
    ]
    distances_mm = np.linalg.norm(first.points[first_mapped] - matched_mm, axis=1)
    assert np.median(distances_mm) < 2 and np.percentile(distances_mm, 95) < 5


@pytest.mark.parametrize("seed", range(3))
def test_untangling_removes_flips_and_preserves_boundary(seed):
    rng, boundary = np.random.default_rng(seed), np.arange(40)
    inner = 0.95 * np.sqrt(rng.random(500)) * np.exp(2j * np.pi * rng.random(500))
    uv = np.append(np.exp(2j * np.pi * boundary / 40), inner)
    triangles = Delaunay(uv[:, None].view(float)).simplices
    uv[40:] = rng.permutation(inner) if seed else inner + rng.normal(0, 0.02, 500)
    assert compute_flat_areas(uv, triangles).min() < 0
    untangled = untangle_mesh(
        uv, triangles, build_adjacency(*get_half_edges(triangles), len(uv)), boundary
    )
    assert compute_flat_areas(untangled, triangles).min() > 0
    assert np.allclose(untangled[boundary], uv[boundary])


def test_untangling_expands_degenerate_triangles():
    """The mesh is concentric squares, each a third as wide as the previous one."""
    uv = (0.33 ** np.arange(16)[:, None] * 1j ** np.arange(4)).ravel()
    uv = np.append(uv * np.exp(0.25j * np.pi * (np.arange(64) // 4)), 0)
    first, second = np.arange(64), np.roll(np.arange(64).reshape(-1, 4), -1, axis=1).ravel()
    triangles = np.vstack(
        [np.c_[first, second, (first + 4).clip(max=64)], np.c_[second, second + 4, first + 4][:60]]
    )
    assert 0 < compute_flat_areas(uv, triangles).min() < 1e-14
    untangled = untangle_mesh(
        uv, triangles, build_adjacency(*get_half_edges(triangles), len(uv)), np.arange(4)
    )
    assert compute_flat_areas(untangled, triangles).min() > 1e-10


def test_missing_vein_gives_diagnostic_and_no_file(tmp_path):
    surface, parts = build_flat_map("usual")
    parts = replace(parts, point_labels=np.where(parts.point_labels == 4, 0, parts.point_labels))
    labels = {
        "part": parts.point_labels,
        "mitral": parts.mitral,
        "segment": label_segments(surface, parts),
    }
    flat, diagnostics = compute_flat_point_data(
        surface := replace(surface, point_data=labels), parts
    )
    assert not flat and list_codes(diagnostics) == [Code.FLAT_MAP_FAILED]
    write_flat_map(tmp_path, attach_ratios(surface, 1), EMPTY_RECORD)
    assert not any(tmp_path.iterdir())


def test_raster_interpolates_ratio_at_pixel_centres():
    surface, _ = build_flat_map("middle")
    uv = get_uv(surface)
    raster = rasterise_surface(
        attach_ratios(surface, np.nan_to_num(1 + 0.3 * uv.real - 0.2 * uv.imag))
    )
    y, x = np.mgrid[1 - 1 / 256 : -1 : -1 / 128, 1 / 256 - 1 : 1 : 1 / 128]
    inner = np.isfinite(raster.iir) & (np.hypot(x, y) < 0.92)
    assert abs(raster.iir - (1 + 0.3 * x - 0.2 * y))[inner].max() < 0.002
    assert np.array_equal(raster.segment > 0, np.isfinite(raster.iir))
    assert raster.segment[(np.hypot(x, y) > 0.9) & (np.hypot(x, y) < 1)].all()


def test_rasterised_values_match_scipy_interpolation():
    rng = np.random.default_rng(0)
    points, values = rng.uniform(-0.9, 0.9, (60, 2)), rng.random(60)
    triangulation = Delaunay(points)
    actual = rasterise_vertex_values(triangulation.simplices, points @ [1, 1j], values)
    expected = LinearNDInterpolator(triangulation, values)(PIXEL_UV.real, PIXEL_UV.imag)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_image_colours_threshold_bands_and_excluded_wall(tmp_path):
    surface, _ = build_flat_map("usual")
    segment = surface.point_data["segment"]
    iir = np.select([segment == 3, segment == 8], [1.21, 1.33], 1.19)
    write_flat_map(tmp_path, attach_ratios(surface, iir, segment == 7), EMPTY_RECORD)
    hues = {-0.08 + 0.15j: "yellow", 0.8 + 0.2j: "red", 0.75j: "blue", 0.2 - 0.8j: "grey"}
    for uv, hue in (hues | {OSTIA[1] + 0.07j: "white", 0.9 + 0.9j: "white"}).items():
        assert read_hue(tmp_path / "flat_map.png", uv) == hue


@pytest.mark.parametrize(("edge_mm", "excluded", "hue"), [(12, False, "blue"), (5, True, "grey")])
def test_coarse_or_fully_excluded_surface_is_drawn(tmp_path, edge_mm, excluded, hue):
    surface = attach_ratios(build_flat_map("middle")[0], 1, excluded)
    write_flat_map(
        tmp_path, transfer_point_data(surface, remesh_surface(surface, edge_mm)), EMPTY_RECORD
    )
    assert read_hue(tmp_path / "flat_map.png", 0.75j) == hue


def test_colour_scale_distinguishes_bright_scar(tmp_path):
    surface, _ = build_flat_map("usual")
    ratios = np.select([surface.point_data["segment"] == n for n in (4, 7)], [1.6, 2.2], 2.9)
    write_flat_map(tmp_path, attach_ratios(surface, ratios), EMPTY_RECORD)
    colours = [read_colour(tmp_path / "flat_map.png", uv) for uv in (0.75j, 0.2 - 0.8j, 0.8 + 0.2j)]
    assert (np.diff([red for red, _, _ in colours]) < -30).all()


def test_vector_file_has_ordered_ticks_protocol_and_warning(tmp_path):
    protocol = parse_protocol([1.61, 1.6, 4], 3.3, protocol="khurram")
    thresholds = [asdict(threshold) for threshold in protocol.build_thresholds(0.1)]
    warning, settings = "<b>Blood & wall</b>", asdict(protocol) | {"shares": thresholds}
    record = copy.replace(
        EMPTY_RECORD, wall_method=protocol.method, wall_settings=settings, warnings=[warning]
    )
    surface = attach_ratios(build_flat_map("usual")[0], 1)
    write_flat_map(tmp_path, surface, record)
    root = ElementTree.parse(tmp_path / "flat_map.svg").getroot()
    assert root.find(".//{*}image") is None and root.find(".//{*}b") is None
    rows = {element.text: float(element.get("y")) for element in root.iterfind(".//{*}text")}
    for expected in (protocol.method, "khurram", warning, "not true to area"):
        assert any(expected in text for text in rows)
    ticks = sorted((text for text in rows if re.match(r"\d\.\d\d", text)), key=rows.get)
    assert [float(tick[:4]) for tick in ticks] == [
        4,
        3,
        2,
        1.61,
        1.6,
        1.33,
        1.32,
        1.2,
        1,
        0.97,
        0.6,
    ]
    assert np.diff([rows[tick] for tick in ticks]).min() > 25


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Return a directory and summaries of cases with uniform ratios. The last omits its septum."""
    output_directory, records, (surface, _) = (
        tmp_path_factory.mktemp("cohort"),
        [],
        build_flat_map("usual"),
    )
    for case, iir in (("a", 0.9), ("b", 1.0), ("c", 1.85)):
        excluded = (surface.point_data["segment"] == 8) & (case == "c")
        write_flat_map(output_directory / case, attach_ratios(surface, iir, excluded), EMPTY_RECORD)
        files = {path.name: hash_file(path) for path in (output_directory / case).iterdir()}
        record = copy.replace(
            EMPTY_RECORD,
            case=case,
            wall_method="usual",
            measurements={"mean_iir": iir},
            files=files,
        )
        records.append(CaseSummary(record, mask_hash="m1"))
    return output_directory, records


@pytest.mark.parametrize(
    ("change", "hue"),
    [
        ({}, "yellow"),
        ({"wall_method": "another"}, "blue"),
        ({"review": ReviewEntry("reject", mask="m1")}, "blue"),
        ({"is_edited": True}, "blue"),
        ({"measurements": {"mean_iir": None}}, "blue"),
        ({"files": {"flat_map.npz": "0"}}, "blue"),
        ({"wall_warnings": ["Noisy."]}, "blue"),
        ({"wall_warnings": ["Noisy."], "review": ReviewEntry("accept", mask="m1")}, "yellow"),
    ],
)
def test_mean_map_includes_only_valid_cases_of_one_method(cohort, change, hue):
    output_directory, (*others, last) = cohort
    record_changes = {key: value for key, value in change.items() if key not in vars(last)}
    case_changes = {key: value for key, value in change.items() if key in vars(last)}
    last = copy.replace(last, record=copy.replace(last.record, **record_changes), **case_changes)
    update_mean_map(output_directory, [*others, last])
    assert read_hue(output_directory / "flat_map_mean.png", 0.75j) == hue
    assert read_hue(output_directory / "flat_map_mean.png", 0.8 + 0.2j) == "blue"


def test_stale_mean_map_is_removed_and_edited_file_is_backed_up(cohort, tmp_path):
    output_directory, mean_path = (
        shutil.copytree(cohort[0], tmp_path / "out"),
        tmp_path / "out/flat_map_mean.png",
    )
    update_mean_map(output_directory, cohort[1])
    update_mean_map(output_directory, [])
    assert not list(output_directory.glob("flat_map_mean.*"))
    for number, records in enumerate((cohort[1], []), 1):
        update_mean_map(output_directory, cohort[1])
        mean_path.write_text("user-edited")
        update_mean_map(output_directory, records)
        assert (output_directory / f"flat_map_mean.kept{number}.png").read_text() == "user-edited"
        assert mean_path.exists() == bool(records)


def test_scar_has_expected_coordinates_in_every_output(command, tmp_path):
    mask, affine = make_atrium(spacing=(1.5, 1.5, 1.5))
    x, y, z = np.moveaxis(apply_affine(affine, np.moveaxis(np.indices(mask.shape), 0, -1)), -1, 0)
    wall = ndimage.binary_dilation(mask, iterations=2) & ~mask
    image = np.select(
        [mask, wall & (y > 0) & (np.hypot(x + 2, z - 9) < 9), wall], [100, 190, 70], 30
    )
    image = image + np.random.default_rng(0).normal(0, 3, mask.shape)
    scan, output_directory = (
        write_image(tmp_path / "scan.nrrd", image.clip(0), affine),
        tmp_path / "out",
    )
    options = "--image", scan, "--wall-map", "--edge-length", 2
    command(
        "surface", write_image(tmp_path / "a.nrrd", mask, affine), "-o", output_directory, *options
    )
    for path in (output_directory / "a/flat_map.png", output_directory / "flat_map_mean.png"):
        assert (read_hue(path, -0.1 - 0.2j), read_hue(path, 0.75j)) == ("red", "blue")
        assert path.name in (output_directory / "report.html").read_text(encoding="utf-8")
    surface = read_vtk(output_directory / "a/surface.vtk")
    assert abs(get_uv(surface)[surface.point_data["iir"] > 1.5].mean() - SEGMENTS[3]) < 0.15

    before = read_result_json(output_directory / "a")["files"]
    command("surface", output_directory / "a/mask.nrrd", "-o", output_directory, "--format", "stl")
    assert (
        read_result_json(output_directory / "a")["files"]["flat_map.png"] == before["flat_map.png"]
    )
    write_image(output_directory / "a/mask.nrrd", np.roll(mask, 1, axis=0), affine)
    (tmp_path / "scan.nrrd").unlink()
    command("surface", output_directory / "a/mask.nrrd", "-o", output_directory)
    assert not list(output_directory.glob("**/flat_map*"))
