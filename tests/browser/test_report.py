"""The report's viewer and layout, in a real browser."""

import json
import re
import shutil
from dataclasses import asdict, replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageColor

from atriumseg.anatomy.measurements import PART_MEASUREMENTS
from atriumseg.anatomy.names import Segment
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.parts import Part
from atriumseg.io.scan import Scan
from atriumseg.mesh.extract import extract_surface
from atriumseg.report import view
from atriumseg.report.flat_image import COLOUR_STOPS
from atriumseg.report.page import write_report
from atriumseg.report.regions import SEGMENT_STYLES
from atriumseg.report.view import build_view_script
from atriumseg.store.summary import write_summary
from atriumseg.wall.gaps import Gap
from atriumseg.wall.protocol import WallProtocol
from helpers import ROOT, make_affine, make_ball, reorder_axes, voxelise
from pages import (
    WIDTHS,
    click_element,
    compute_centroid,
    download_file,
    get_text,
    get_texts,
    open_monitored_page,
    open_report,
    press_keys,
    read_canvas,
    wait_until_rendered,
)

MAX_UNCERTAINTY_MM = np.array([-9.0, 12, 8])
THRESHOLDS = [
    {"key": "above", "label": "Blood + 3 SD", "iir": 1.4},
    {"key": "iir_above_0_97_percent", "label": "IIR > 0.97", "iir": 0.97},
]
CALIPERS_MM = {"ap_diameter_mm": np.array([[0, -22, 0.6], [0, 22, 0.6]])}
GAP = Gap("left", 12.34, "left_antrum", "posterior", 10.0, 0.0, 21.4, 5.0)


def is_in_vein(x, y, z):
    """The vein is on the patient's left, and posterior."""
    return (x > 0) & (x < 42) & ((y - 6) ** 2 + z**2 < 7**2) & ~make_ball(22)(x, y, z)


def voxelise_reordered(shape):
    """Voxelise `shape` with the slice axis first, superior to inferior, and mirrored."""
    return reorder_axes(*voxelise(shape, make_affine((1.5, 1.5, 2)), 70), (1, 2, 0), (-1, 1, -1))


def build_atrium_view():
    """A ball with a vein. The scan has an anterior left marker, and the wall a superior one."""
    (body, affine), (tube, _) = voxelise_reordered(make_ball(22)), voxelise_reordered(is_in_vein)
    mask, marker = body | tube, voxelise_reordered(lambda x, y, z: (x > 25) & (y < -25))[0]
    scan = Scan((100 * mask + 200 * marker).astype(np.int16), affine, affine, "atrium")
    surface = extract_surface(mask, affine)
    x, y, z = surface.points.T
    in_vein, mitral = (x > 0) & (x**2 + y**2 + z**2 > 24**2), z < -18
    walls = np.where(y > 0, Segment.POSTERIOR, Segment.ANTERIOR)
    data = {"part": Part.LSPV * in_vein, "mitral": mitral, "excluded": in_vein | mitral}
    data |= {"segment": walls * ~data["excluded"], "iir": np.where(z > 12, 2.9, 1.0)}
    data["segment"][(y < -15) & (abs(z) < 8)] = Segment.NONE
    data |= {"scar": z > 12, "loop": (abs(z - 5) < 1) * ~in_vein * np.where(y > 18, 2, 1)}
    parts = (mask + Part.LSPV * tube.astype(np.uint8))[compute_bounding_box(mask)]
    surface = replace(surface, point_data=data)
    return build_view_script(scan, mask, surface, parts, MAX_UNCERTAINTY_MM, CALIPERS_MM)


def build_record(name, **overrides):
    values = dict.fromkeys((*PART_MEASUREMENTS, "body_volume_ml", "ap_diameter_mm"), 123.4)
    values |= {"volume_ml": 50.0, "confidence": 0.97, "above": 21.5, "body_sphericity_percent": 80}
    record = {"case": name, "status": "ok", "messages": [], "files": {"view.js": "0"}, "mask": "m0"}
    return (
        record | values | {"wall_rule": asdict(WallProtocol()) | {"shares": THRESHOLDS}} | overrides
    )


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The atrium, a case whose script is damaged, and 38 whose directories are missing."""
    directory = tmp_path_factory.mktemp("report")
    for name, script in (("atrium", build_atrium_view()), ("damaged", "showView({});")):
        (directory / name).mkdir()
        (directory / name / "view.js").write_text(script)
    for path in ("atrium/flat_map.png", "flat_map_mean.png"):
        Image.new("RGB", (300, 200), "red").save(directory / path)
    files = {"view.js": "0", "flat_map.png": "0"}
    others = [build_record(f"WMDG2EFA6L2SNDZXIR{n:02}", volume_ml=100.0 + n) for n in range(38)]
    segments = {
        segment.key: {"area_mm2": 100 * segment, "above": segment + 0.25, "mean_iir": 1.1}
        for segment in (Segment.POSTERIOR, Segment.ANTERIOR)
    }
    atrium = build_record(
        "atrium",
        files=files,
        wall_segments=segments,
        iir_above_0_97_percent=90.0,
        gaps=[asdict(GAP)],
        scar_percent=22.7,
        series_number=12,
        image_type="ORIGINAL\\<b>M",
        messages=["A message that is long enough to wrap in the case table and above the panels."],
    )
    write_report(directory, [atrium, build_record("damaged"), *others])
    return directory


@pytest.fixture(scope="module")
def page(browser):
    with open_monitored_page(browser) as page:
        yield page


def find_outline(pixels):
    return np.argwhere(pixels[..., 0] - pixels[..., 1] > 100)


def find_blue(pixels):
    return pixels[..., 2] - pixels[..., 0] > 30


def get_slice_numbers(page):
    """Return the numbers of the axial, coronal and sagittal slices."""
    return [int(text.split()[0]) for text in get_texts(page, ".plane output")]


def compute_slice_numbers(mm):
    return (
        (np.linalg.inv(voxelise_reordered(make_ball(1))[1]) @ [*mm, 1]).round()[[0, 2, 1]].tolist()
    )


def locate_point(page, panel, x_fraction=0.5, y_fraction=0.5):
    viewport = page.locator(f"#{panel} .viewport")
    viewport.scroll_into_view_if_needed()
    box = viewport.bounding_box()
    return round(box["x"] + x_fraction * box["width"]), round(box["y"] + y_fraction * box["height"])


def drag_pointer(page, panel, dx, dy, button="left"):
    x, y = locate_point(page, panel)
    page.mouse.move(x, y)
    page.mouse.down(button=button)
    page.mouse.move(x + dx, y + dy, steps=2)
    page.mouse.up(button=button)
    wait_until_rendered(page)


def read_compass(page):
    """Return the orientation letters, from the left of the panel to its right."""
    letters = page.eval_on_selector_all(
        "#surface .orientation", "m => m.map(s => [s.offsetLeft, s.innerText])"
    )
    return "".join(letter for _, letter in sorted(letters))


@pytest.mark.parametrize("width", WIDTHS)
def test_case_opens_at_max_uncertainty_with_scan_indices(page, output_directory, width):
    open_report(page, output_directory, width)
    assert get_slice_numbers(page) == compute_slice_numbers(MAX_UNCERTAINTY_MM)
    assert get_text(page, "#axial output").endswith(" of 0–70")
    assert get_texts(page, ".corner") == ["S 8.6 mm", "A -12.4 mm", "R 8.6 mm"]
    assert page.locator(".annotations .uncertainty").count() == 4
    press_keys(page, "r", "ArrowRight", "ArrowRight", "ArrowRight")
    assert (get_slice_numbers(page)[0], get_text(page, "#axial .corner")) == (32, "S 6.6 mm")
    click_element(page, "#max-uncertainty")
    assert get_slice_numbers(page) == compute_slice_numbers(MAX_UNCERTAINTY_MM)


@pytest.mark.parametrize("width", WIDTHS)
def test_slices_are_oriented_and_parts_labelled(page, output_directory, width):
    open_report(page, output_directory, width)
    press_keys(page, "r", "h")
    axial = read_canvas(page, "axial")
    row, column = compute_centroid(axial.min(axis=2) > 250)
    assert row < 0.3 < 0.7 < column  # anterior is up, and the patient's left is on the right
    assert (compute_centroid(find_blue(axial)) > (0.5, 0.65)).all()
    assert get_texts(page, "#axial .region") == ["LSPV"]
    for panel in ("axial", "coronal", "sagittal"):
        height, outline_width = np.ptp(find_outline(read_canvas(page, panel)), axis=0)
        assert height == pytest.approx(outline_width, rel=0.07)
    press_keys(page, *["ArrowRight"] * 9)  # 18.6 mm from the centre, at a radius of 22 mm
    diameter_ratio = np.ptp(find_outline(read_canvas(page, "axial"))[:, 0]) / np.ptp(
        find_outline(axial)[:, 0]
    )
    assert diameter_ratio == pytest.approx(0.53, abs=0.05)
    press_keys(page, "o")
    assert not len(find_outline(read_canvas(page, "axial")))


@pytest.mark.parametrize("width", WIDTHS)
def test_surface_fits_and_compass_rotates(page, output_directory, width):
    open_report(page, output_directory, width)
    for key, title, ends, is_left in (
        ("1", "Posterior", "LR", True),
        ("2", "Anterior", "RL", False),
    ):
        press_keys(page, key)
        assert get_text(page, "#surface output") == title
        assert read_compass(page)[0] + read_compass(page)[-1] == ends
        assert (compute_centroid(find_blue(read_canvas(page, "surface")))[1] < 0.5) == is_left
    for key in "345612":
        press_keys(page, key)
        is_opaque = read_canvas(page, "surface")[..., 3] > 0
        assert 0.2 < is_opaque.mean() == pytest.approx(is_opaque[5:-5, 5:-5].sum() / is_opaque.size)
    drag_pointer(page, "surface", 120, 0)  # rotates the right side toward the camera
    assert (get_text(page, "#surface output"), read_compass(page)[0] + read_compass(page)[-1]) == (
        "Oblique",
        "PA",
    )
    click_element(page, "#reset")
    assert get_text(page, "#surface output") == "Posterior"


@pytest.mark.parametrize("width", WIDTHS)
def test_colourings_have_legends_and_labels(page, output_directory, width):
    open_report(page, output_directory, width)
    legend = ["Body", "Left superior vein", "Mitral valve", "Ostium", "Maximum uncertainty"]
    assert get_texts(page, "#legend > span") == legend
    assert "LSPV" in get_texts(page, "#surface .region")
    click_element(page, "button[value=segments]")
    assert get_texts(page, "#surface .region") == ["Posterior"]
    press_keys(page, "c")
    assert re.match(
        r"Image intensity ratio \(IIR\).*Blood \+ 3 SD: 21.5% Not", get_text(page, "#legend")
    )
    pixels = read_canvas(page, "surface")
    red, green, blue, alpha = pixels.transpose(2, 0, 1)
    above, below = find_enhanced(pixels), find_blue(pixels)
    assert compute_centroid(above)[0] < 0.35 < compute_centroid(below)[0]
    in_vein = (alpha > 0) & (np.arange(red.shape[1]) < 0.25 * red.shape[1])
    assert in_vein.sum() > 500
    assert abs(red - green)[in_vein].max() < 10 > abs(blue - green)[in_vein].max()


@pytest.mark.parametrize("width", WIDTHS)
def test_crosshairs_zoom_window_and_enlarging(browser, page, output_directory, width):
    open_report(page, output_directory, width)
    press_keys(page, "r")
    page.mouse.click(*locate_point(page, "surface", 0.12, 0.5))
    wait_until_rendered(page)
    assert get_texts(page, "#sagittal .region") == ["LSPV"]
    pixels = read_canvas(page, "axial")
    row, column = (find_outline(pixels).min(axis=0) + find_outline(pixels).max(axis=0)) / 2
    page.mouse.click(*locate_point(page, "axial", column / pixels.shape[1], row / pixels.shape[0]))
    press_keys(page, "h")
    assert get_slice_numbers(page)[1] == pytest.approx(compute_slice_numbers((0, 0, 0))[1], abs=1)
    assert get_texts(page, "#sagittal .region") == []
    before = read_canvas(page, "coronal")
    press_keys(page, "+")
    sizes = [
        np.ptp(find_outline(pixels)[:, 0]) for pixels in (before, read_canvas(page, "coronal"))
    ]
    assert sizes[1] / sizes[0] == pytest.approx(1.25, abs=0.03)
    drag_pointer(page, "coronal", 0, 60, "right")
    assert np.median(read_canvas(page, "coronal")[before[..., 0] > 150, 1]) == pytest.approx(
        194, abs=4
    )
    top = find_outline(read_canvas(page, "coronal"))[:, 0].min()
    drag_pointer(page, "coronal", 0, 15, "middle")
    assert find_outline(read_canvas(page, "coronal"))[:, 0].min() - top == pytest.approx(15, abs=1)
    press_keys(page, "r", "e")
    assert page.locator(".panel:visible").count() == 1
    assert read_canvas(page, "coronal").shape[1] > 1.9 * before.shape[1]
    if browser.browser_type.name == "chromium":
        page.mouse.dblclick(*locate_point(page, "coronal"))
    else:  # Playwright sends Firefox two single clicks
        page.dispatch_event("#coronal .viewport", "dblclick")
    assert page.locator(".panel:visible").count() == 4


def test_trackpad_accumulates_and_alt_left_is_not_intercepted(page, output_directory):
    open_report(page, output_directory)
    start = get_slice_numbers(page)[0]
    wheel = """(viewport, deltas) => deltas.forEach((deltaY) =>
        viewport.dispatchEvent(new WheelEvent("wheel", { deltaY, cancelable: true })))"""
    for deltas, slices in (([3] * 15, 1), ([120], 2), ([-120, -120], 0)):
        page.eval_on_selector("#axial .viewport", wheel, deltas)
        wait_until_rendered(page)
        assert get_slice_numbers(page)[0] == start + slices
    key = "(altKey) => dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowLeft', altKey, cancelable: true}))"  # noqa: E501
    assert [page.evaluate(key, alt) for alt in (True, False)] == [True, False]


@pytest.mark.parametrize("width", WIDTHS)
def test_nothing_overflows_and_sorting_scrolls_to_top(page, output_directory, width):
    open_report(page, output_directory, width)
    page.select_option("#column", "lspv_ostium_area_mm2")
    for colouring in ("wall", "parts"):
        click_element(page, f"button[value={colouring}]")
        list_overflows = """(boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth + 1
            || (box.id === "viewer" && box.scrollHeight > box.clientHeight + 1))
            .map((box) => box.id)"""
        boxes = "html, #rows, .messages, #viewer, #legend, #details, figcaption"
        assert page.eval_on_selector_all(boxes, list_overflows) == []
    assert page.locator("#by-body_volume_ml").is_visible()
    assert page.locator("#hints").bounding_box()["y"] < 700
    assert "the least confident first" in get_text(page, "#sort-order")
    page.eval_on_selector("#rows", "rows => rows.scrollTop = 500")
    for _ in range(2):
        page.click("#by-volume_ml")
    assert page.eval_on_selector("#rows", "rows => rows.scrollTop") == 0
    assert get_texts(page, ".name")[0].endswith("37")
    assert get_text(page, "#sort-order") == "By Volume, descending."
    press_keys(page, "?")
    assert page.locator("#shortcuts").is_visible()


def test_details_show_measurements_and_flat_maps(page, output_directory):
    open_report(page, output_directory)
    rows = get_texts(page, "#details tr")
    assert {"Appendage123.4mL", "LSPV123123.4123.4", "Blood + 3 SD21.5%"} <= set(rows)
    page.wait_for_function("[...document.querySelectorAll('#details img')].every(i => i.complete)")
    assert page.eval_on_selector_all("#details img", "m => m.map(i => i.naturalWidth)") == [300] * 2
    page.click("#details .thumbnail")
    assert page.locator("#flat-map img").is_visible()


def test_loading_case_takes_no_verdict(page, output_directory):
    open_report(page, output_directory)
    message = page.evaluate("""() => {
        for (const key of ["ArrowDown", "a"]) dispatchEvent(new KeyboardEvent("keydown", { key }));
        return document.getElementById("placeholder").innerText;
    }""")
    assert (message, get_text(page, "#progress")) == ("Loading…", "0 of 40 reviewed")


def test_missing_or_damaged_view_is_reported(page, output_directory):
    open_report(page, output_directory)
    for fault in ("damaged/view.js is damaged", "IR00/view.js is missing"):
        press_keys(page, "ArrowDown")
        assert fault in get_text(page, "#placeholder")
        assert page.locator(".panel:visible").count() == 0
        assert page.is_disabled("#accept")


def test_print_layout_has_rows_surface_and_verdict(page, output_directory, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be told to lay a page out for printing")
    open_report(page, output_directory)
    page.fill("#note", "blurred")
    press_keys(page, "Escape", "x")
    press_keys(page, "ArrowUp")
    page.emulate_media(media="print")
    try:
        assert (
            page.locator("#printed-verdict:visible").inner_text()
            == "Verdict: reject. Note: blurred"
        )
        # Chromium repeats a heading on later pages only if it has no box of a button.
        assert page.eval_on_selector("#by-name button", "b => b.getClientRects().length") == 0
        rows, last = (page.locator(s).last.bounding_box() for s in ("#rows", "#rows tbody"))
        assert 720 < last["y"] < rows["y"] + rows["height"]
        assert page.locator("#surface canvas").bounding_box()["height"] > 200
        assert page.locator("#by-ap_diameter_mm").is_visible()
    finally:
        page.emulate_media(media="screen")


def test_stored_format_1_opens(page, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format1/study.zip", tmp_path)
    write_summary(tmp_path / "out")
    open_report(page, tmp_path / "out")
    visited_cases = set()
    for _ in range(4):
        visited_cases.add(name := get_text(page, "#title"))
        volume_ml = json.loads((tmp_path / "out" / name / "result.json").read_text())["volume_ml"]
        assert f"Volume{volume_ml:.1f}mL" in get_texts(page, "#details tr")
        assert len(find_outline(read_canvas(page, "axial"))) > 100
        assert (read_canvas(page, "surface")[..., 3] > 0).mean() > 0.3
        assert get_text(page, "#axial output").endswith("shown")
        page.mouse.click(*locate_point(page, "surface"))
        press_keys(page, "c", "l", "a")
    assert len(visited_cases) == 4
    # The fourth case has an edited mask that is not yet measured.
    assert get_text(page, "#progress") == "3 of 4 reviewed"


def test_stored_format_2_opens(page, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format2/view.zip", tmp_path)
    write_summary(tmp_path)
    open_report(page, tmp_path)
    assert "Volume84.8mL" in get_texts(page, "#details tr")
    assert len(find_outline(read_canvas(page, "axial"))) > 100
    images = []
    for colouring in ("wall", "parts"):
        click_element(page, f"button[value={colouring}]")
        images.append(read_canvas(page, "surface"))
        assert (images[-1][..., 3] > 0).mean() > 0.15
    assert (images[0] != images[1]).any(axis=2).mean() > 0.1


def test_stored_format_3_opens(page, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format3/view.zip", tmp_path)
    write_summary(tmp_path)
    open_report(page, tmp_path)
    record = json.loads((tmp_path / "a/result.json").read_text("utf-8"))
    assert len(find_outline(read_canvas(page, "axial"))) > 100
    click_element(page, "#details button:text-is('AP')")
    assert f"AP {record['ap_diameter_mm']:.1f} mm" in get_texts(page, "#axial .diameter")
    click_element(page, "#gaps button")
    assert find_gap_colour(read_canvas(page, "surface")).sum() > 100
    press_keys(page, "1")
    click_element(page, "button[value=wall]")
    surface = read_canvas(page, "surface")
    assert compute_centroid(find_enhanced(surface))[1] < compute_centroid(find_blue(surface))[1]


def test_500_cases_load_only_selected_and_next_view(page, output_directory, tmp_path):
    for name in "012":
        shutil.copytree(output_directory / "atrium", tmp_path / name)
    write_report(tmp_path, [build_record(str(n)) for n in range(500)])
    open_report(page, tmp_path)
    page.wait_for_function("viewCache.size > 1")
    assert page.evaluate("[...viewCache.keys()].map(({ name }) => name)") == ["0", "1"]
    assert page.locator("#rows tbody").count() == 500
    assert (tmp_path / "report.html").stat().st_size < 500_000


def find_enhanced(pixels):
    """Return the pixels with a colour of enhancement, from red to purple."""
    return pixels[..., 0] - pixels[..., 1] > 40


def find_gap_colour(pixels):
    return (pixels[..., 0] < 50) & (pixels[..., 1] > 130) & (pixels[..., 2] > 180)


def test_contours_follow_the_colouring(page, output_directory):
    """The ratio is 2.9 above z = 12 mm, and 1.0 below."""
    open_report(page, output_directory)
    press_keys(page, "r", "h", "c", "c")
    coronal, axial = read_canvas(page, "coronal"), read_canvas(page, "axial")
    red_rows, blue_rows = (np.argwhere(find(coronal))[:, 0] for find in (find_enhanced, find_blue))
    assert red_rows.max() == pytest.approx(blue_rows.min(), abs=3)
    radius_pixels = np.ptp(np.argwhere(find_blue(axial))[:, 0]) / 2
    assert np.ptp(red_rows) / radius_pixels == pytest.approx(10 / 22, abs=0.06)
    assert not find_enhanced(axial).any()
    ratios, colours = zip(*COLOUR_STOPS, strict=True)
    for ratio in (1.0, 2.9):  # the flat map's colours
        channels = np.transpose([ImageColor.getrgb(colour) for colour in colours])
        expected = [np.interp(ratio, ratios, channel) for channel in channels]
        assert (abs(coronal[..., :3] - expected).max(axis=2) < 2).sum() > 50
    ticks = page.eval_on_selector_all("#legend .tick", "ticks => ticks.map(tick => tick.title)")
    assert {"0.97", "1.4"} <= set(ticks)
    assert [text.split(":")[0] for text in get_texts(page, "#legend .percentage")] == [
        "IIR > 0.97",
        "Blood + 3 SD",
    ]
    click_element(page, "button[value=segments]")
    assert "Wall with no segment found" in get_text(page, "#legend")
    axial = read_canvas(page, "axial")[..., :3]
    posterior, anterior = (
        abs(axial - ImageColor.getrgb(SEGMENT_STYLES[segment][1])).max(axis=2) < 5
        for segment in (Segment.POSTERIOR, Segment.ANTERIOR)
    )
    assert compute_centroid(anterior)[0] < 0.45 < 0.55 < compute_centroid(posterior)[0]


def test_segment_table_is_linked_to_the_views(page, output_directory):
    open_report(page, output_directory)
    rows = [text.split("\t") for text in page.locator(".segments tbody tr").all_inner_texts()]
    assert [cell.strip() for cell in rows[3]] == ["Anterior", "4.2", "1.10", "400"]
    assert [cell.strip() for cell in rows[0]] == ["Left antrum", "–", "–", "–"]
    assert "not true to area" in get_text(page, "#details")
    click_element(page, ".segments button:text('Anterior')")
    assert read_compass(page)[0] + read_compass(page)[-1] == "RL"
    assert get_texts(page, ".segments :is(.selected, .probed) button") == ["Anterior"]
    press_keys(page, "r")
    page.mouse.click(*locate_point(page, "surface", 0.6, 0.2))
    wait_until_rendered(page)
    assert get_texts(page, ".segments :is(.selected, .probed) button") == ["Posterior"]
    assert get_text(page, ".probe") == "At the crosshairs: Posterior, IIR 2.90"


def test_gap_table_is_linked_to_scar_colouring(page, output_directory):
    open_report(page, output_directory)
    press_keys(page, "2", "h")
    assert get_texts(page, "#gaps td") == ["Left, posterior", "left antrum", "12.3"]
    click_element(page, "#gaps button")
    legend = [
        "Wall",
        "Scar",
        "Loop in scar",
        "Gap",
        "Not counted",
        "Scar: 22.7% ",
        "Maximum uncertainty",
    ]
    assert get_texts(page, "#legend > span") == legend
    expected = compute_slice_numbers((GAP.x_mm, GAP.y_mm, GAP.z_mm))
    assert get_slice_numbers(page) == pytest.approx(expected, abs=1)
    surface, axial = read_canvas(page, "surface"), read_canvas(page, "axial")
    assert (
        compute_centroid(find_enhanced(surface))[0] < compute_centroid(find_gap_colour(surface))[0]
    )
    assert compute_centroid(find_gap_colour(axial))[0] > 0.65


def test_caliper_spans_its_diameter(page, output_directory):
    open_report(page, output_directory)
    click_element(page, "#details button:text('AP')")
    press_keys(page, "h")
    assert get_slice_numbers(page)[0] == compute_slice_numbers((0, 0, 0.6))[0]
    assert get_texts(page, ".plane .diameter") == ["AP 123.4 mm"] * 2
    rows, panel_top = (
        find_outline(read_canvas(page, "axial"))[:, 0],
        page.locator("#axial .viewport").bounding_box()["y"],
    )
    top, bottom = page.eval_on_selector(
        "#axial .caliper:not(.projected)",
        "line => ['top', 'bottom'].map((side) => line.getBoundingClientRect()[side])",
    )
    assert [top - panel_top, bottom - panel_top] == pytest.approx([rows.min(), rows.max()], abs=4)
    press_keys(page, "d")
    assert page.locator(".caliper").count() == 0


def test_zoom_pan_and_double_click(browser, page, output_directory):
    open_report(page, output_directory)
    press_keys(page, "r", *"+" * 7, *["ArrowRight"] * 9)
    coronal = read_canvas(page, "coronal")
    top_row = find_outline(coronal)[:, 0].min()  # 3.4 mm above the crosshairs
    assert 0 < top_row < coronal.shape[0] / 2
    press_keys(page, "r")
    before = read_canvas(page, "surface")[..., 3] > 0
    drag_pointer(page, "surface", 8, -6, "middle")
    shift = compute_centroid(read_canvas(page, "surface")[..., 3] > 0) - compute_centroid(before)
    assert shift * before.shape / 2 == pytest.approx([-6, 8], abs=0.5)
    press_keys(page, "+", "+", "ArrowDown")
    press_keys(page, "ArrowUp")
    assert ((read_canvas(page, "surface")[..., 3] > 0) == before).all()
    if browser.browser_type.name == "chromium":
        slice_numbers = get_slice_numbers(page)
        page.mouse.dblclick(*locate_point(page, "axial", 0.7, 0.3))
        wait_until_rendered(page)
        assert page.locator(".panel:visible").count() == 1
        assert get_slice_numbers(page) == slice_numbers


def test_labels_are_separated_and_inside_the_panel(page, output_directory):
    open_report(page, output_directory)
    frame, *boxes = page.evaluate("""() => {
      const viewport = document.querySelector("#axial .viewport");
      const labels = ["LSPV", "LIPV", "LAA"].map((text) => ({ kind: "region", x: 0, y: 60, text }));
      showAnnotations(viewport, [{ kind: "orientation", x: 10, y: 60, text: "R" }, ...labels]);
      return [viewport, ...viewport.querySelectorAll("span")].map((n) => n.getBoundingClientRect());
    }""")
    assert len(boxes) == 4
    assert min(box["left"] for box in boxes) >= frame["left"]
    for a, b in combinations(boxes, 2):
        assert (
            max(
                a["left"] - b["right"],
                b["left"] - a["right"],
                a["top"] - b["bottom"],
                b["top"] - a["bottom"],
            )
            >= 0
        )


def write_box_case(directory, shape, affine):
    """Write the report of a small cube in a scan whose axial slices alternate in intensity."""
    mask, intensities = np.zeros(shape, bool), np.full(shape, 50, np.uint8)
    mask[tuple(slice(size // 2 - 3, size // 2 + 3) for size in shape)] = True
    intensities[..., 1::2], intensities[:2] = 100, 0
    surface = extract_surface(mask, affine)
    surface = replace(surface, point_data={"part": np.zeros(len(surface.points))})
    scan, parts = Scan(intensities, affine, affine, "box"), np.ones((6, 6, 6), np.uint8)
    (directory / "box").mkdir(exist_ok=True)
    script = build_view_script(scan, mask, surface, parts, None)
    (directory / "box/view.js").write_text(script)
    write_report(directory, [build_record("box", files={"view.js": str(len(script))})])


def test_fine_scan_keeps_every_slice_or_states_its_subsampling(page, tmp_path, monkeypatch):
    write_box_case(tmp_path, (24, 24, 300), make_affine((1, 1, 0.05)))
    open_report(page, tmp_path)
    page.locator("#axial input").fill("297")  # the last of several images
    press_keys(page, "h", "o")
    (first, *_), bright = get_slice_numbers(page), read_canvas(page, "axial")[..., 0].max()
    page.locator("#axial input").fill("298")
    wait_until_rendered(page)
    assert (first, get_slice_numbers(page)[0]) == (297, 298)
    assert bright - read_canvas(page, "axial")[..., 0].max() > 50
    monkeypatch.setattr(view, "MAX_VOXEL_COUNT", 24 * 24 * 150)
    write_box_case(tmp_path, (24, 24, 300), make_affine((1, 1, 0.05)))
    open_report(page, tmp_path)
    assert [text.endswith("1 in 2 shown") for text in get_texts(page, ".plane output")] == [
        True,
        False,
        False,
    ]


def test_oblique_corner_gives_ras_position_of_crosshairs(page, tmp_path):
    affine = make_affine((2, 2, 2), degrees=(20, 0, 25))
    affine[:3, 3] = 80, -120, 60
    write_box_case(tmp_path, (20, 20, 20), affine)
    open_report(page, tmp_path)
    left, posterior, superior, _ = affine @ [*get_slice_numbers(page)[::-1], 1]
    assert get_texts(page, ".plane .corner") == [
        f"{letter} {mm:.1f} mm at the crosshairs"
        for letter, mm in zip("SAR", (superior, -posterior, -left), strict=True)
    ]


def test_exported_image_has_current_view_at_print_resolution(page, output_directory, downloads):
    open_report(page, output_directory)
    page.hover("#surface")
    press_keys(page, "c", "c", "o", "e")
    pixels = np.asarray(
        Image.open(download_file(page, "#save-image", downloads, "atrium_wall.png")), int
    )
    assert pixels.shape[1] >= 2126
    legend, panel = np.split(pixels, [int(0.1 * len(pixels))])
    assert find_enhanced(legend).any()
    assert (legend[..., :3].max(axis=2) < 60).any()  # text
    assert compute_centroid(find_enhanced(panel))[0] < 0.4 < compute_centroid(find_blue(panel))[0]
    assert (panel[..., :3].max(axis=2) < 10).mean() < 0.01  # no slice panel


def test_methods_paragraph_and_series_tags_are_shown(page, output_directory):
    open_report(page, output_directory)
    assert {"Series12", "TypeORIGINAL\\<b>M"} <= set(get_texts(page, "#details tr"))
    page.click("#show-methods")
    page.evaluate(
        "() => { navigator.clipboard.writeText = async (text) => (window.copied = text); }"
    )
    page.click("#copy-methods")
    assert page.evaluate("window.copied").startswith("The left atrium was analysed in 40 cases")
    press_keys(page, "a", "Escape")
    assert get_text(page, "#progress") == "0 of 40 reviewed"
