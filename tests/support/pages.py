"""Browser automation for the reports, and output directories to test them with."""

import base64
import io
from contextlib import contextmanager

import numpy as np
from PIL import Image

from atriumseg.app import cli
from helpers import make_affine, make_ball, voxelise, write_image

WIDTHS = (1280, 1000, 640)
# The first frame runs pending draws, and the second runs those that a resize requested.
WAIT_UNTIL_RENDERED_JS = """async () => {
    const waitForFrame = () => new Promise(requestAnimationFrame), start = Date.now();
    do await waitForFrame();
    while (document.querySelector("[data-state=loading]") && Date.now() - start < 3e4);
    await waitForFrame();
}"""


def write_sphere_cases(directory, radii):
    """Run `surface` on spheres, given as `radii` by case name. Return the output directory."""
    for name, radius in radii.items():
        write_image(
            directory / f"masks/{name}.nrrd",
            *voxelise(make_ball(radius), make_affine((2, 2, 2)), 24),
        )
    cli.main(["surface", f"{directory}/masks", "-o", f"{directory}/out"])
    return directory / "out"


@contextmanager
def open_monitored_page(browser):
    """Yield a page, and assert that it had no script error, dialog or network request."""
    page, errors = browser.new_page(viewport={"width": WIDTHS[0], "height": 720}), []
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.accept()))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("file:", "data:", "blob:")) or errors.append(request.url)
        ),
    )
    yield page
    page.close()
    assert errors == [], errors


def wait_until_rendered(page):
    page.evaluate(WAIT_UNTIL_RENDERED_JS)


def open_report(page, directory, width=WIDTHS[0], link="", clear_storage=True):
    """Load the report in `directory` at the URL fragment `link`, in a window of `width`."""
    if clear_storage and page.url.startswith("file:"):
        page.evaluate("localStorage.clear()")
    page.set_viewport_size({"width": width, "height": 720})
    page.goto("about:blank")
    page.goto((directory / "report.html").as_uri() + link)
    wait_until_rendered(page)


def reload_page(page):
    page.reload()
    wait_until_rendered(page)


def press_keys(page, *keys):
    """Press `keys`, and wait once for rendering, so only the last key may change the case."""
    for key in keys:
        page.keyboard.press(key)
    wait_until_rendered(page)


def click_element(page, selector):
    page.click(selector)
    wait_until_rendered(page)


def download_file(page, selector, downloads, name):
    """Click `selector`, and return the path of the file `name` that it downloads."""
    if page.context.browser.browser_type.name == "chromium":
        with page.expect_download() as download:
            page.click(selector)
        assert download.value.suggested_filename == name
        return download.value.path()
    page.click(selector)  # Playwright emits no download event in Firefox
    for _ in range(300):
        if (path := downloads / name).exists() and path.stat().st_size:
            break
        page.wait_for_timeout(100)
    return path


def get_text(page, selector):
    return page.text_content(selector)


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def decode_image(data_url, mode="RGB"):
    image = Image.open(io.BytesIO(base64.b64decode(data_url.split(",")[1])))
    return np.array(image.convert(mode), int)


def read_canvas(page, panel):
    """Return the canvas of `panel` as an RGBA array."""
    return decode_image(page.eval_on_selector(f"#{panel} canvas", "c => c.toDataURL()"), "RGBA")


def compute_centroid(mask):
    """Return the centroid of `mask`, as fractions of its height and width."""
    assert mask.sum() > 20
    return np.argwhere(mask).mean(axis=0) / mask.shape
