"""Draw a flat map with its legend and caption, as PNG or SVG."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import ImageColor

from atriumseg.anatomy.names import LEFT_VEINS, Segment
from atriumseg.flatmap import layout
from atriumseg.flatmap.raster import PIXEL_UV, Raster, convert_to_pixels, find_nearest_pixels
from atriumseg.io.parts import Part
from atriumseg.report.flat_canvas import CANVASES, Canvas, load_font
from atriumseg.report.flat_layers import CaseLayers
from atriumseg.report.flat_outlines import trace_holes, trace_outlines
from atriumseg.report.regions import SEGMENT_STYLES
from atriumseg.wall.gaps import LoopLabel
from atriumseg.wall.protocol import STANDARD_RATIOS

WIDTH, DISC_SIZE, MARGIN, LEGEND_LEFT = 1560, 1000, 60, 1150
BAR_TOP, BAR_HEIGHT, BAR_WIDTH, TICK_SIZE = 500, 400, 44, 26
KEY_TOP, KEY_ROW_HEIGHT = 950, 36
CAPTION_TOP, CAPTION_SIZE, CAPTION_ROW_HEIGHT, CAPTION_COLUMNS = 1120, 26, 34, 108
# The colour scale is quantised, and each standard threshold is on a boundary between two colours.
MIN_RATIO, MAX_RATIO, COLOUR_COUNT = 0.6, 3.0, 60
FIBROSIS_RATIO, SCAR_RATIO = STANDARD_RATIOS
COLOUR_STOPS = (
    *((MIN_RATIO, "#27488f"), (FIBROSIS_RATIO, "#a9cbe8")),
    *((FIBROSIS_RATIO, "#f6cf57"), (SCAR_RATIO, "#e88340")),
    *((SCAR_RATIO, "#d2402a"), (2.0, "#8c1448"), (MAX_RATIO, "#3f0a5c")),
)
SCALE_TICKS = {MIN_RATIO: " or less", 1.0: "", 2.0: "", MAX_RATIO: " or more"}
GREY, WHITE, GAP_COLOUR, WARNING_COLOUR = range(COLOUR_COUNT, COLOUR_COUNT + 4)
# A title, and (width, colour) strokes from the bottom up. None is the foreground.
LOOP_STYLES = {
    LoopLabel.SCAR: ("Loop in scar", ((12, WHITE), (6, None))),
    LoopLabel.GAP: ("Gap", ((12, None), (7, GAP_COLOUR))),
}
SCAR_OUTLINE = "Outline of scar", ((5, None), (2, WHITE))
SEGMENT_LABEL_UV = {
    Segment.LEFT_ANTRUM: layout.LEFT_CENTRE - 0.37j,
    Segment.RIGHT_ANTRUM: layout.RIGHT_CENTRE - 0.41j,
    Segment.POSTERIOR: -0.085 - 0.08j,
    Segment.ANTERIOR: 0.15 + 0.76j,
    Segment.APPENDAGE: layout.NECK.centre,
    Segment.LATERAL: -0.84 - 0.1j,
    Segment.INFERIOR: -0.03 - 0.78j,
    Segment.SEPTAL: 0.79 + 0j,
}
ACCESSORY_VEIN_LABEL = "PV"
# A label moves to one of this many nearest pixels, to be this far from a loop in flat coordinates.
LABEL_CANDIDATE_COUNT, LABEL_CLEARANCE = 600, 0.05
DISTORTION_NOTE = "The map is not true to area or length; segments.csv has each segment's area."
SLEEVE_NOTE = "The veins' sleeves are drawn inside their ostia."


@dataclass(frozen=True)
class FlatMapText:
    """`notes` are the caption's paragraphs. `thresholds` are ratios with their ticks' suffixes."""

    title: str
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    thresholds: Sequence[tuple[float, str]] = ()


def build_colours() -> np.ndarray:
    """Return the RGB (n, 3) of the scale's steps, followed by GREY and the later indices."""
    ratios = MIN_RATIO + (np.arange(COLOUR_COUNT) + 0.5) * (MAX_RATIO - MIN_RATIO) / COLOUR_COUNT
    stops = np.array([ImageColor.getrgb(colour) for _, colour in COLOUR_STOPS])
    ramp = [np.interp(ratios, [ratio for ratio, _ in COLOUR_STOPS], x) for x in stops.T]
    others = [ImageColor.getrgb(colour) for colour in ("#d0d0d0", "white", "#00e5ff", "#ffe9a8")]
    return np.vstack([np.column_stack(ramp), others]).round()


def convert_to_canvas(uv: np.ndarray | complex) -> np.ndarray:
    """Return the flat coordinates `uv` as complex canvas positions in pixels."""
    return np.asarray(convert_to_pixels(np.asarray(uv), DISC_SIZE) + MARGIN * (1 + 1j))


def build_rectangle(corner: complex, width: float, height: float) -> np.ndarray:
    """Return the four complex vertices of a rectangle with the top left `corner`, in pixels."""
    return corner + np.array([0, width, width + 1j * height, 1j * height])


def draw_label(canvas: Canvas, uv: complex, text: str, size: int) -> None:
    """Draw `text` at `uv`, on a white background with round ends."""
    position, radius = complex(convert_to_canvas(uv)), 0.6 * size
    extension = max(load_font(size).getlength(text) / 2 + 3 - radius, 0)
    circle = layout.CIRCLE[::10]
    canvas.fill_polygon(position + radius * circle + extension * np.sign(circle.real), WHITE)
    canvas.draw_text(position, text, size, "m")


def list_ticks(thresholds: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    """Return the ratio and the label of every tick on the colour bar, in descending order."""
    ticks = {(ratio, "") for ratio in STANDARD_RATIOS} | {*thresholds, *SCALE_TICKS.items()}
    return [(ratio, f"{ratio:.2f}{suffix}") for ratio, suffix in sorted(ticks, reverse=True)]


def separate_positions(positions: np.ndarray, spacing: float, maximum: float) -> np.ndarray:
    """Move the ascending `positions` apart to at least `spacing`, without passing `maximum`."""
    offsets = spacing * np.arange(len(positions))
    lowered = np.maximum.accumulate(positions - offsets)
    return np.asarray(lowered.clip(max=maximum - offsets[-1]) + offsets)


def draw_colour_bar(canvas: Canvas, thresholds: Sequence[tuple[float, str]]) -> None:
    """Draw the scale on a logarithmic axis. A threshold beyond the scale points at its end."""

    def convert_to_rows(ratios: np.ndarray) -> np.ndarray:
        fractions = np.log(MAX_RATIO / ratios.clip(MIN_RATIO, MAX_RATIO))
        return np.asarray(BAR_TOP + BAR_HEIGHT * fractions / np.log(MAX_RATIO / MIN_RATIO))

    canvas.draw_text(complex(LEGEND_LEFT, BAR_TOP - 74), "Image intensity ratio", 30)
    canvas.draw_text(complex(LEGEND_LEFT, BAR_TOP - 40), "(wall / blood pool's mean)", 26)
    rows = convert_to_rows(np.linspace(MIN_RATIO, MAX_RATIO, COLOUR_COUNT + 1))
    for step, bottom in enumerate(rows[:-1]):
        corner = complex(LEGEND_LEFT, BAR_TOP)
        canvas.fill_polygon(build_rectangle(corner, BAR_WIDTH, bottom - BAR_TOP), step)
    ratios, labels = zip(*list_ticks(thresholds), strict=True)
    rows, size = convert_to_rows(np.array(ratios)), min(TICK_SIZE, BAR_HEIGHT // len(labels))
    label_rows, x = separate_positions(rows, size, BAR_TOP + BAR_HEIGHT), LEGEND_LEFT + BAR_WIDTH
    for label, row, label_row in zip(labels, rows, label_rows, strict=True):
        canvas.draw_lines([x + np.array([0, 8, 24]) + 1j * np.array([row, row, label_row])], 2)
        canvas.draw_text(complex(x + 30, label_row), label, max(size, 1))


def draw_legend(canvas: Canvas, text: FlatMapText, layers: CaseLayers) -> None:
    for uv, label in ((1.06j, "Mitral annulus"), (-1.06, "L"), (1.06, "R")):
        canvas.draw_text(complex(convert_to_canvas(uv)), label, 30, "m")
    canvas.draw_text(complex(LEGEND_LEFT, MARGIN - 10), text.title, 36)
    for row, segment in enumerate(SEGMENT_LABEL_UV):
        position = complex(LEGEND_LEFT, 110 + KEY_ROW_HEIGHT * row)
        canvas.draw_text(position + BAR_WIDTH / 2, str(segment.value), 30, "m")
        canvas.draw_text(position + BAR_WIDTH + 20, SEGMENT_STYLES[segment][0], 30)
    draw_colour_bar(canvas, text.thresholds)
    position = complex(LEGEND_LEFT, KEY_TOP)
    canvas.fill_polygon(build_rectangle(position - 13j, BAR_WIDTH, 26), GREY)
    canvas.draw_text(position + BAR_WIDTH + 20, "Not counted", 28)
    for title, strokes in (SCAR_OUTLINE, *LOOP_STYLES.values()) if layers.loop_edges else ():
        position += 1j * KEY_ROW_HEIGHT
        for stroke in strokes:
            canvas.draw_lines([position + np.array([6, BAR_WIDTH - 6])], *stroke)
        canvas.draw_text(position + BAR_WIDTH + 20, title, 28)


def find_hole(holes: Sequence[np.ndarray], uv: complex) -> int:
    """Return the index of the hole that encloses `uv`, or else of the nearest hole."""
    windings = [np.angle((np.roll(hole, 1) - uv) * (hole - uv).conj()).sum() for hole in holes]
    distances = [abs(hole - uv).min() for hole in holes]
    return int(np.where(np.abs(windings) > np.pi, -1, distances).argmin())


def locate_segment_labels(
    segments: np.ndarray, layers: CaseLayers
) -> Iterator[tuple[Segment, complex]]:
    """Yield each segment in the raster `segments`, with a position for its label off the loops."""
    loop_uv = np.concatenate([[], *(edges[:, 0] for edges in layers.loop_edges.values())])
    for segment, default_uv in SEGMENT_LABEL_UV.items():
        if len(segment_uv := PIXEL_UV[segments == segment]):
            target_uv = segment_uv.mean() if segment == Segment.APPENDAGE else default_uv
            order = abs(segment_uv - target_uv).argsort()
            candidates = segment_uv[order[:LABEL_CANDIDATE_COUNT:5]]
            clearances = abs(candidates[:, None] - loop_uv).min(axis=1, initial=LABEL_CLEARANCE)
            yield segment, complex(candidates[clearances.argmax()])


class FlatMapFigure:
    """The outlines and the colours of `raster`, computed once for every file format."""

    def __init__(self, raster: Raster, text: FlatMapText, layers: CaseLayers | None = None) -> None:
        self.raster, self.text, self.layers = raster, text, layers or CaseLayers()
        self.holes, self.borders = trace_outlines(raster.segment)
        veins = (*((Part.LCPV,) if self.layers.has_trunk else LEFT_VEINS), Part.RSPV, Part.RIPV)
        self.veins = [(vein.name, layout.OSTIA[vein].centre) for vein in veins]
        self.veins += [(ACCESSORY_VEIN_LABEL, uv) for uv in self.layers.accessory_veins]
        self.ostia = [find_hole(self.holes, uv) if self.holes else -1 for _, uv in self.veins]

        is_wall, iir = raster.segment > 0, raster.iir.astype(np.float32)
        self.is_excluded = np.isnan(iir[find_nearest_pixels(is_wall)])
        self.lumina = [self.holes[index] for index in set(self.ostia) - {-1}]
        if (sleeve_iir := self.layers.sleeve_iir) is not None:
            iir = np.where(is_wall, iir, sleeve_iir)
            self.is_excluded &= np.isnan(iir)
            self.lumina = trace_holes(is_wall | np.isfinite(iir))
        ratios = np.nan_to_num(iir[find_nearest_pixels(np.isfinite(iir))])
        levels = (ratios - MIN_RATIO) / (MAX_RATIO - MIN_RATIO) * COLOUR_COUNT
        self.levels = levels.clip(0, COLOUR_COUNT - 0.5)
        self.label_positions = dict(locate_segment_labels(raster.segment, self.layers))

    def draw_wall(self, canvas: Canvas) -> None:
        """Draw the disc. A hole that is not an ostium is grey."""
        canvas.draw_disc(MARGIN * (1 + 1j), DISC_SIZE, self.levels, self.is_excluded, GREY)
        for lumen in self.lumina:
            canvas.fill_polygon(convert_to_canvas(lumen), WHITE)
        lines = list(self.borders)
        for index, hole in enumerate(self.holes):
            if index in self.ostia:
                lines.append(np.append(hole, hole[0]))
            else:
                canvas.fill_polygon(convert_to_canvas(hole), GREY)
        canvas.draw_lines([convert_to_canvas(np.append(x[:-1:3], x[-1])) for x in lines], 3)
        canvas.draw_lines([convert_to_canvas(layout.CIRCLE)], 4)
        for stroke in SCAR_OUTLINE[1]:
            canvas.draw_lines(list(map(convert_to_canvas, self.layers.scar_outlines)), *stroke)

    def draw_labels(self, canvas: Canvas) -> None:
        for (name, uv), index in zip(self.veins, self.ostia, strict=True):
            is_unique = index >= 0 and self.ostia.count(index) == 1
            size = 26 if self.layers.sleeve_iir is None else 19
            draw_label(canvas, self.holes[index].mean() if is_unique else uv, name, size)
        for segment, uv in self.label_positions.items():
            draw_label(canvas, uv, str(segment.value), 28)

    def wrap_caption(self) -> list[tuple[str, bool]]:
        """Return the caption's lines, each with whether it belongs to a warning."""
        notes = [DISTORTION_NOTE]
        if self.layers.sleeve_iir is not None:
            notes.append(SLEEVE_NOTE)
        if self.layers.accessory_veins:
            notes.append(f"{ACCESSORY_VEIN_LABEL} is an accessory vein.")
        notes.append("Not clinically validated.")
        paragraphs = [(note, False) for note in (*self.text.notes, " ".join(notes))]
        paragraphs += [(f"Check: {warning}", True) for warning in self.text.warnings]
        return [
            (line, is_warning)
            for paragraph, is_warning in paragraphs
            # The default font has no multiplication sign.
            for line in textwrap.wrap(paragraph.replace("×", "x"), CAPTION_COLUMNS)
        ]

    def encode(self, file_format: str) -> bytes:
        """Return the content of the file, for a `file_format` of `png` or `svg`."""
        lines = self.wrap_caption()
        height = CAPTION_TOP + CAPTION_ROW_HEIGHT * len(lines)
        canvas = CANVASES[file_format]((WIDTH, height), build_colours(), WHITE)
        self.draw_wall(canvas)
        self.draw_labels(canvas)
        for label, edges in self.layers.loop_edges.items():
            for stroke in LOOP_STYLES[label][1]:
                canvas.draw_lines(list(convert_to_canvas(edges)), *stroke)
        draw_legend(canvas, self.text, self.layers)
        for row, (line, is_warning) in enumerate(lines):
            position = complex(MARGIN, CAPTION_TOP + CAPTION_ROW_HEIGHT * row)
            if is_warning:
                corner = position - complex(10, CAPTION_ROW_HEIGHT / 2)
                box = build_rectangle(corner, WIDTH - 2 * MARGIN + 20, CAPTION_ROW_HEIGHT)
                canvas.fill_polygon(box, WARNING_COLOUR)
            canvas.draw_text(position, line, CAPTION_SIZE)
        return canvas.encode()
