"""The evaluation report, whose images are decoded and compared with known shapes."""

import io
import re
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from atria import make_atrium
from atriumseg.app import cli
from atriumseg.evaluation.page import write_scores_page
from helpers import make_affine, make_ball, reorder_axes, voxelise, write_image
from pages import (
    WIDTHS,
    compute_centroid,
    decode_image,
    get_text,
    get_texts,
    open_monitored_page,
)

NAME = "<img src=x onerror=alert(1)> $\\frac$ 心"


def is_in_bulging_sphere(x, y, z):
    """The sphere has an 8 mm bulge in the posterior, left and superior direction."""
    return make_ball(20)(x, y, z) | make_ball(8)(x - 11.5, y - 11.5, z - 11.5)


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    """Evaluate mirrored, slice-first files. The scan has a bright anterior right marker.

    Its noise distinguishes it from a label map.
    """
    directory, rng = tmp_path_factory.mktemp("figures"), np.random.default_rng(0)
    shapes = {
        f"data/{NAME}_label": make_ball(20),
        f"data/{NAME}": lambda x, y, z: (
            100.0 * make_ball(20)(x, y, z) + 200 * ((x < -22) & (y < -22)) + rng.random(x.shape)
        ),
        f"{NAME}/{NAME}": is_in_bulging_sphere,
        f"exact/{NAME}": make_ball(20),
        f"short/{NAME}": lambda x, y, z: make_ball(20)(x, y, z) & (z > -10),
    }
    for name, shape in shapes.items():
        stored = reorder_axes(*voxelise(shape, make_affine((1, 1, 2)), 45), (1, 2, 0), (-1, 1, -1))
        write_image(directory / f"{name}.nrrd", *stored)
    cli.main(
        [
            "evaluate",
            *(f"{directory}/{n}" for n in (NAME, "exact", "short", "data")),
            "-o",
            f"{directory}/out",
        ]
    )
    return directory / "out"


@pytest.fixture(scope="module")
def shared_page(browser):
    with open_monitored_page(browser) as page:
        yield page


@pytest.fixture
def page(shared_page, comparison_directory):
    shared_page.goto((comparison_directory / "report.html").as_uri())
    return shared_page


def read_images(page, section):
    data_urls = (image.get_attribute("src") for image in page.locator(f"#{section} img").all())
    return [decode_image(data_url).transpose(2, 0, 1) for data_url in data_urls]


def test_all_images_load_and_names_are_escaped(page):
    images = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(images) == 3 + 4 + 6 + 1
    assert min(images) > 100
    assert page.locator("#comparison .name").all_inner_texts() == [NAME, "exact", "short"]
    assert page.locator("#cases .name").inner_text() == NAME


def test_hausdorff_slice_shows_dashed_bulge_at_posterior_left(page):
    ((r, g, b),) = read_images(page, "worst")
    label, predicted = (r > 180) & (b < 60), (b > 180) & (r < 120)
    assert (compute_centroid((r > 220) & (g < 110) & (b > 200)) > 0.65).all()
    assert (compute_centroid((r > 240) & (g > 240)) < 0.15).all()
    assert predicted[int(0.75 * len(g)) :].any()
    assert not label[int(0.75 * len(g)) :].any()
    assert ndimage.label(predicted)[1] > 15


def test_slice_numbers_match_scan_indices(page):
    """The file's slices descend from z = 46.6 mm, and the bulge's apex is at z = 16 mm."""
    numbers = [int(caption.split()[1]) for caption in get_texts(page, "#contours figcaption")]
    assert [46.6 - 2 * number for number in numbers] == pytest.approx([-15, -5, 5, 15], abs=1)
    number, last = re.search(
        r"Slice (\d+) of 0–(\d+)", get_text(page, "#worst figcaption")
    ).groups()
    assert (46.6 - 2 * int(number), last) == (pytest.approx(16, abs=3), "46")


def test_surfaces_show_false_positives_and_false_negatives(page):
    images = read_images(page, "surfaces")
    too_large = [(r > 130) & (b < 0.4 * r) for r, _, b in images]
    too_small = [(b > 100) & (r < 0.4 * b) for r, _, b in images]
    bulging, truncated_label = too_large[1], too_small[4]
    assert not np.any([*too_large[2:], *too_small[:4]])
    posterior, anterior = np.array_split(bulging, 2)
    assert (compute_centroid(posterior) < 0.35).all()
    assert anterior.sum() < posterior.sum() / 2
    assert compute_centroid(np.array_split(truncated_label, 2)[0])[0] > 0.7


@pytest.fixture(scope="module")
def missed_case_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("missed")
    for name, label_radius, predicted_radius in (
        ("big", 12, 14),
        ("empty", 14, 0),
        ("small", 16, 15),
    ):
        for subdirectory, radius in (("labels", label_radius), ("predictions", predicted_radius)):
            write_image(
                directory / f"{subdirectory}/{name}.nrrd",
                *voxelise(make_ball(radius), make_affine((2, 2, 2)), 20),
            )
    cli.main(
        ["evaluate", f"{directory}/predictions", f"{directory}/labels", "-o", f"{directory}/out"]
    )
    return directory / "out"


@pytest.mark.parametrize("width", WIDTHS)
def test_missed_case_summary_chart_links_and_sorting(shared_page, missed_case_directory, width):
    page = shared_page
    page.set_viewport_size({"width": width, "height": 720})
    page.goto((missed_case_directory / "report.html").as_uri())
    assert get_text(page, "header .status") == "1 missed"
    rows = [row.split("\t") for row in page.locator("#summary tr").all_inner_texts()]
    next_rows = {row[0]: following for row, following in pairwise(rows)}
    assert (
        next_rows["Dice, %"][:2]
        == next_rows["Volume error, mL"][:2]
        == ["without missed cases", "2"]
    )
    assert f"Lowest Dice of those not missed, {next_rows['Dice, %'][6]}%: big" in get_texts(
        page, "h3"
    )
    bias = float(next_rows["Volume error, mL"][2])
    assert f"The bias is {bias:+.1f} mL" in get_text(page, "#volumes")
    for chart in page.locator(".chart").all():
        screenshot = np.asarray(Image.open(io.BytesIO(chart.screenshot())).convert("RGB"), int)
        for x, y in chart.evaluate(
            "c => [...c.querySelectorAll('a')].map(a => [a.offsetLeft, a.offsetTop])"
        ):
            assert screenshot[y + 7, x + 7, 2] - screenshot[y + 7, x + 7, 0] > 60  # on its blue dot
    point = page.locator("#volumes .chart a").nth(1)
    assert point.get_attribute("aria-label").startswith("small: Dice")
    point.click()
    assert get_text(page, "tbody:target .name") == "small"
    for order in (["empty", "small", "big"], ["big", "small", "empty"]):
        page.get_by_role("button", name="Volume error").click()
        assert [name.split("missed")[0] for name in get_texts(page, "#cases .name")] == order
    count_overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.eval_on_selector_all("html, section", count_overflows) == 0


def test_existing_reports_are_preserved(command, tmp_path):
    mask = write_image(
        tmp_path / "labels/a.nrrd", *voxelise(make_ball(9), make_affine((2, 2, 2)), 12)
    )
    command("surface", mask, "-o", output_directory := tmp_path / "out")
    before = (output_directory / "report.html").read_bytes()
    assert "evaluation.html" in command(
        "evaluate", output_directory, mask.parent, "-o", output_directory
    )
    assert (output_directory / "report.html").read_bytes() == before
    (tmp_path / "report.html").write_text("user-edited")
    command("evaluate", output_directory, mask.parent, "-o", tmp_path)
    assert (tmp_path / "report.kept1.html").read_text() == "user-edited"


def test_worst_case_with_implausible_voxel_size_is_shown(shared_page, tmp_path, command):
    label, affine = make_atrium(spacing=(2, 2, 2))
    for name, scale, prediction in (
        ("enlarged", 3, ndimage.binary_erosion(label)),
        ("good", 1, label),
    ):
        for subdirectory, mask in (("labels", label), ("predictions", prediction)):
            write_image(
                tmp_path / f"{subdirectory}/{name}.nrrd", mask, affine * [scale, scale, scale, 1]
            )
    command("evaluate", tmp_path / "predictions", tmp_path / "labels", "-o", tmp_path / "out")
    page = shared_page
    page.goto((tmp_path / "out/report.html").as_uri())
    assert re.fullmatch(r"Lowest Dice, [\d.]+%: enlarged", get_texts(page, "#contours h3")[0])
    assert page.get_attribute("#dice .chart a", "aria-label").startswith("enlarged")
    assert get_texts(page, "#unmeasured a") == ["enlarged"]
    assert len(get_texts(page, "#worst figcaption")) == 1


def test_pointer_names_nearest_of_overlapping_points(shared_page, tmp_path):
    rows = [
        {"case": f"c{n}", "status": "missed", "fold": None, "dice": 0.9 + n / 1e4, "jaccard": 0.8}
        for n in range(150)
    ]
    page, study = shared_page, SimpleNamespace(spacing=None)
    page.goto(write_scores_page(tmp_path, study, {"predictions": rows}, []).as_uri())
    links = page.locator("#dice .chart a")
    for index in (70, 71, 69):
        links.nth(index).scroll_into_view_if_needed()
        box, next_box = (links.nth(n).bounding_box() for n in (index, index + 1))
        assert next_box["x"] - box["x"] < box["width"] * 0.6
        page.mouse.click(box["x"] + box["width"] / 2 + 1, box["y"] + box["height"] / 2)
        assert get_text(page, "tbody:target .name") == f"c{index}"
