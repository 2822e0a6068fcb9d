"""Two canvases with the same drawing methods: a palette PNG, and an SVG.

A position is x + iy in pixels, and a colour is an index into the canvas's RGB `colours`.
"""

import io
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Any
from xml.etree import ElementTree

import numpy as np
from contourpy import contour_generator
from PIL import Image, ImageDraw, ImageFont

DPI, MM_PER_INCH = 300, 25.4
FOREGROUND_RGB = (20, 20, 20)
# Each colour is blended with the foreground at this many levels, for antialiased lines and text.
COVERAGE_LEVELS, SUPERSAMPLING = 4, 2
SVG_ANCHORS = {"l": "start", "m": "middle"}
BASELINE_OFFSET_EM = 0.35


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def flatten_points(points: np.ndarray) -> list[float]:
    """Return the complex `points` as x, y, x, y..."""
    return list(np.ascontiguousarray(points, complex).view(float).tolist())


class PngCanvas:
    """A palette image. `fills` holds colour indices, and `coverage` the foreground's opacity."""

    def __init__(self, size: tuple[int, int], colours: np.ndarray, background: int) -> None:
        self.colours, self.fills = colours, Image.new("L", size, background)
        self.coverage = Image.new("L", (SUPERSAMPLING * size[0], SUPERSAMPLING * size[1]))
        self.fill_draw, self.coverage_draw = (
            ImageDraw.Draw(self.fills),
            ImageDraw.Draw(self.coverage),
        )

    def draw_disc(
        self, corner: complex, diameter: int, levels: np.ndarray, mask: np.ndarray, mask_colour: int
    ) -> None:
        """Fill a disc with the square image `levels`, and with `mask_colour` where `mask` is true.

        A level's integer part is its colour.
        """
        size = diameter, diameter

        def upsample_image(values: np.ndarray) -> np.ndarray:
            image = Image.fromarray(values.astype(np.float32))
            return np.asarray(image.resize(size, Image.Resampling.BILINEAR))

        colours = upsample_image(levels).astype(np.uint8)
        if mask.any():
            colours[upsample_image(mask) > 0.5] = mask_colour
        disc, image = Image.new("1", size), Image.fromarray(colours)
        ImageDraw.Draw(disc).ellipse((1, 1, diameter - 2, diameter - 2), 1)
        self.fills.paste(image, (round(corner.real), round(corner.imag)), disc)

    def fill_polygon(self, points: np.ndarray, colour: int) -> None:
        self.fill_draw.polygon(flatten_points(points), colour)
        self.coverage_draw.polygon(flatten_points(SUPERSAMPLING * points), 0)

    def draw_lines(
        self, lines: Sequence[np.ndarray], width: int, colour: int | None = None
    ) -> None:
        """Draw the polylines `lines`, in the foreground colour if `colour` is None."""
        layers = [(self.coverage_draw, SUPERSAMPLING, 255 if colour is None else 0)]
        if colour is not None:
            layers.append((self.fill_draw, 1, colour))
        for draw, scale, value in layers:
            for line in lines:
                draw.line(points := flatten_points(scale * line), value, scale * width)
                for end in (points[:2], points[-2:]):
                    draw.circle(end, scale * width / 2 - 0.5, value)

    def draw_text(self, position: complex, text: str, size: int, anchor: str = "l") -> None:
        """Draw `text` centred vertically on `position`. `anchor` is `l` (left) or `m` (middle)."""
        position, font = SUPERSAMPLING * position, load_font(SUPERSAMPLING * size)
        self.coverage_draw.text((position.real, position.imag), text, 255, font, f"{anchor}m")

    def encode(self) -> bytes:
        levels = [round(value * (COVERAGE_LEVELS - 1) / 255) for value in range(256)]
        shades = np.asarray(self.coverage.reduce(SUPERSAMPLING).point(levels))
        image = Image.fromarray(np.asarray(self.fills) * COVERAGE_LEVELS + shades)
        opacities, colours = np.linspace(0, 1, COVERAGE_LEVELS)[:, None], self.colours[:, None]
        image.putpalette(
            bytes((colours + opacities * (FOREGROUND_RGB - colours)).round().astype("u1"))
        )
        image.save(content := io.BytesIO(), "png", compress_level=1, dpi=(DPI, DPI))
        return content.getvalue()


def format_path(points: np.ndarray, offsets: Sequence[int], decimals: int = 0) -> str:
    """Return relative SVG path data for the polylines that `offsets` delimit in `points`."""
    steps = np.diff(points.round(decimals), prepend=0).round(decimals).view(float)
    numbers = list(map(str, (steps if decimals else steps.astype(int)).tolist()))
    return "".join(f"m{' '.join(numbers[2 * a : 2 * b])}" for a, b in pairwise(offsets))


class SvgCanvas:
    """An SVG with the printed size of `PngCanvas`, filled contours and editable text."""

    def __init__(self, size: tuple[int, int], colours: np.ndarray, background: int) -> None:
        self.colours = colours
        width, height = (f"{length * MM_PER_INCH / DPI:.2f}mm" for length in size)
        attributes = {"font-family": "Helvetica, Arial, sans-serif", "fill-rule": "evenodd"}
        attributes |= {"stroke-linecap": "round", "stroke-linejoin": "round"}
        attributes |= {"xmlns": "http://www.w3.org/2000/svg", "viewBox": "0 0 {} {}".format(*size)}
        self.root = ElementTree.Element("svg", attributes, width=width, height=height)
        self.add_element("rect", width=size[0], height=size[1], fill=self.format_colour(background))

    def add_element(
        self, tag: str, parent: ElementTree.Element | None = None, **attributes: object
    ) -> ElementTree.Element:
        strings = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(self.root if parent is None else parent, tag, strings)

    def format_colour(self, colour: int | None) -> str:
        return (
            "#"
            + bytes(map(round, FOREGROUND_RGB if colour is None else self.colours[colour])).hex()
        )

    def draw_disc(
        self, corner: complex, diameter: int, levels: np.ndarray, mask: np.ndarray, mask_colour: int
    ) -> None:
        """Draw `PngCanvas.draw_disc` as stacked superlevel sets, which leaves no seams."""
        radius, clip = diameter / 2, self.add_element("clipPath", id="disc")
        self.add_element("circle", clip, cx=corner.real + radius, cy=corner.imag + radius, r=radius)
        group = self.add_element("g", clip_path="url(#disc)")
        centres = (np.arange(-1, len(levels) + 1) + 0.5) * diameter / len(levels)
        x, y = corner.real + centres, corner.imag + centres
        level_contours, mask_contours = (
            contour_generator(x, y, np.pad(image, 1, "edge"), fill_type="ChunkCombinedOffset")
            for image in (levels, mask.astype(float))
        )
        colours = range(int(levels.min()), int(levels.max()) + 1)
        regions: dict[int, Any] = {
            colour: level_contours.filled(colour - 1e-6, np.inf) for colour in colours
        }
        if mask.any():
            regions[mask_colour] = mask_contours.filled(0.5, np.inf)
        for colour, ((points,), (offsets,)) in regions.items():
            path = format_path(np.asarray(points) @ [1, 1j], np.asarray(offsets).tolist())
            self.add_element("path", group, d=path, fill=self.format_colour(colour))

    def fill_polygon(self, points: np.ndarray, colour: int) -> None:
        path = format_path(points, [0, len(points)], 1)
        self.add_element("path", d=path, fill=self.format_colour(colour))

    def draw_lines(
        self, lines: Sequence[np.ndarray], width: int, colour: int | None = None
    ) -> None:
        if len(lines):
            path = format_path(np.concatenate(lines), [0, *accumulate(map(len, lines))], 1)
            stroke = self.format_colour(colour)
            self.add_element("path", d=path, fill="none", stroke=stroke, stroke_width=width)

    def draw_text(self, position: complex, text: str, size: int, anchor: str = "l") -> None:
        x, y = round(position.real, 1), round(position.imag + BASELINE_OFFSET_EM * size, 1)
        element = self.add_element("text", x=x, y=y, font_size=size, fill=self.format_colour(None))
        element.set("text-anchor", SVG_ANCHORS[anchor])
        element.text = text

    def encode(self) -> bytes:
        return bytes(ElementTree.tostring(self.root, "utf-8", xml_declaration=True))


type Canvas = PngCanvas | SvgCanvas
CANVASES: dict[str, type[PngCanvas | SvgCanvas]] = {"png": PngCanvas, "svg": SvgCanvas}
