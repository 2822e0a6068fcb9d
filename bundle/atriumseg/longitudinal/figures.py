"""The figures of `changes.html`. They never contain user-supplied text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure

from atriumseg.evaluation import shading
from atriumseg.evaluation.drawing import create_canvas, encode_figure
from atriumseg.flatmap import layout
from atriumseg.flatmap.raster import FLAT_X_KEY, Raster, rasterise_surface
from atriumseg.io.parts import Part
from atriumseg.longitudinal.registration import Registration
from atriumseg.longitudinal.scar import WallPair, select_mapped
from atriumseg.mesh.surface import Surface
from atriumseg.report import flat_image, render
from atriumseg.report.flat_outlines import trace_outlines

PANEL_PX, DPI, FONT_POINTS = 380, 100, 9
FIELD_RATIO = 1.12
WALL_COLOUR, EXCLUDED_COLOUR = "#efe9df", "#aab0b8"
# Indexed by baseline scar + 2 × follow-up scar. They are distinguishable with colour blindness.
TRANSITION_COLOURS = {
    "No scar": WALL_COLOUR,
    "Vanished": "#3d9be0",
    "New": "#e8590c",
    "Persistent": "#4a1d5e",
}
SCAR_COLOUR = "#a3201c"
RATIO_RANGE = flat_image.MIN_RATIO, flat_image.MAX_RATIO
RATIO_COLOURS = LinearSegmentedColormap.from_list(
    "ratio",
    [(np.interp(ratio, RATIO_RANGE, (0, 1)), colour) for ratio, colour in flat_image.COLOUR_STOPS],
)
FREQUENCY_COLOURS = colormaps["YlOrRd"]
LABELLED_VEINS = (Part.LSPV, Part.LIPV, Part.RSPV, Part.RIPV)


class Colouring(StrEnum):
    """Each value is the name of the point data that is shown."""

    SCAR = "scar"
    RATIO = "iir"
    PARTS = "part"


@dataclass(frozen=True)
class PairFigure:
    """`url` is a data URL. Its columns are the baseline, the follow-up and the change."""

    url: str
    colouring: Colouring
    has_flat_maps: bool


def convert_to_rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array(list(map(to_rgb, colours)))


def colour_scar(scar: np.ndarray) -> np.ndarray:
    return np.asarray(convert_to_rgb([WALL_COLOUR, SCAR_COLOUR])[(scar > 0.5).astype(int)])


def colour_transitions(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    palette = convert_to_rgb(list(TRANSITION_COLOURS.values()))
    return np.asarray(palette[(before > 0.5) + 2 * (after > 0.5)])


def colour_ratios(ratios: np.ndarray) -> np.ndarray:
    return np.asarray(RATIO_COLOURS(np.interp(ratios, RATIO_RANGE, (0, 1)))[..., :3])


def colour_frequencies(fractions: np.ndarray) -> np.ndarray:
    return np.asarray(FREQUENCY_COLOURS(fractions)[..., :3])


def mask_colours(rgb: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    return np.where(is_counted[..., None], rgb, to_rgb(EXCLUDED_COLOUR))


def rasterise_point_values(
    surface: Surface, values: np.ndarray, is_counted: np.ndarray | None = None
) -> Raster:
    """Return the flat map of `surface` with the per-vertex `values` in place of its ratios."""
    point_data = surface.point_data | {"iir": values.astype(np.float32)}
    if is_counted is not None:
        point_data["excluded"] = (~is_counted).astype(np.uint8)
    return rasterise_surface(replace(surface, point_data=point_data))


@dataclass(frozen=True)
class FlatTemplate:
    """What several flat maps of one raster's layout share."""

    segment: np.ndarray
    is_counted: np.ndarray
    outlines: list[np.ndarray]

    @classmethod
    def from_raster(cls, raster: Raster) -> FlatTemplate:
        holes, borders = trace_outlines(raster.segment)
        lines = [layout.CIRCLE, *borders, *(np.append(hole, hole[0]) for hole in holes)]
        outlines = [np.column_stack([line.real, line.imag]) for line in lines]
        return cls(raster.segment, np.isfinite(raster.iir), outlines)

    def draw_map(self, axes: Axes, rgb: np.ndarray) -> None:
        """Draw the raster's colours `rgb`, with the segments' borders and the veins' names."""
        rgb = np.where(self.segment[..., None] > 0, mask_colours(rgb, self.is_counted), 1)
        pixels = (255 * rgb).round().astype(np.uint8)
        axes.imshow(pixels, extent=(-1, 1, -1, 1), interpolation="bilinear", aspect="auto")
        axes.add_collection(LineCollection(self.outlines, colors="#333333", linewidths=0.7))
        style = {"ha": "center", "va": "center", "size": FONT_POINTS - 2}
        for vein in LABELLED_VEINS:
            centre = layout.OSTIA[vein].centre
            axes.text(centre.real, centre.imag, vein.name, style)
        axes.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
        axes.set_axis_off()


def draw_mean_map(raster: Raster, colour_values: Callable[[np.ndarray], np.ndarray]) -> str:
    """Return the data URL of `raster`, whose values `colour_values` converts to RGB."""
    figure, axes = create_canvas(PANEL_PX, PANEL_PX)
    rgb = colour_values(np.nan_to_num(raster.iir.astype(float)))
    FlatTemplate.from_raster(raster).draw_map(axes, rgb)
    return encode_figure(figure)


def colour_surfaces(
    baseline: Surface, followup: Surface, wall: WallPair | None, colouring: Colouring
) -> list[np.ndarray]:
    """Return the vertex colours of `baseline`, of the aligned `followup`, and of the change."""
    colours = []
    for surface in (baseline, followup):
        data = surface.point_data
        if colouring is Colouring.PARTS:
            colours.append(convert_to_rgb([part.colour for part in Part])[data["part"]])
        else:
            is_scar = colouring is Colouring.SCAR
            rgb = colour_scar(data["scar"]) if is_scar else colour_ratios(data["iir"])
            colours.append(mask_colours(rgb, select_mapped(surface)))
    if wall and colouring is Colouring.SCAR:
        rgb = colour_transitions(wall.baseline, wall.followup)
        return [*colours, mask_colours(rgb, wall.is_mapped)]
    growth_mm = -shading.compute_signed_distances_mm(baseline.points, followup)
    return [
        *colours,
        shading.DISTANCE_COLOURS((1 + growth_mm / shading.MAX_DISTANCE_MM) / 2)[:, :3],
    ]


def draw_flat_maps(
    panels: Sequence[Axes], baseline: Surface, wall: WallPair, colouring: Colouring
) -> None:
    """Draw both visits, and the change in scar, in the flat coordinates of `baseline`."""
    rasters = [
        rasterise_point_values(baseline, v, wall.is_mapped) for v in (wall.baseline, wall.followup)
    ]
    before, after = (np.nan_to_num(raster.iir.astype(float)) for raster in rasters)
    if colouring is Colouring.SCAR:
        images = [colour_scar(before), colour_scar(after), colour_transitions(before, after)]
    else:
        images = [colour_ratios(before), colour_ratios(after)]
    template = FlatTemplate.from_raster(rasters[0])
    for axes, rgb in zip(panels, images, strict=False):
        template.draw_map(axes, rgb)


def draw_pair(
    baseline: Surface,
    followup: Surface,
    registration: Registration,
    wall: WallPair | None,
    colouring: Colouring,
) -> PairFigure:
    """Draw both surfaces and their change at one scale, above the flat maps or a second view."""
    followup = followup.apply_transform(np.linalg.inv(registration.rigid))
    has_flat_maps = wall is not None and FLAT_X_KEY in baseline.point_data
    centre_mm, size_mm = render.compute_bounds(np.vstack([baseline.points, followup.points]))
    width_mm, height_mm = FIELD_RATIO * size_mm[[0, 2]]
    width_mm = max(width_mm, height_mm)
    view_px = round(PANEL_PX * height_mm / width_mm)
    heights_px = [view_px, PANEL_PX if has_flat_maps else view_px]
    figure = Figure((3 * PANEL_PX / DPI, sum(heights_px) / DPI), DPI)
    grid = figure.add_gridspec(
        2, 3, left=0, right=1, bottom=0, top=1, wspace=0.05, hspace=0, height_ratios=heights_px
    )
    panels = [[figure.add_subplot(grid[row, column]) for column in range(3)] for row in range(2)]
    for axes in figure.axes:
        axes.set_axis_off()
    colours = colour_surfaces(baseline, followup, wall, colouring)
    views = [render.POSTERIOR] if has_flat_maps else [render.POSTERIOR, render.ANTERIOR]
    for row, view in zip(panels, views, strict=False):
        for axes, surface, rgb in zip(row, (baseline, followup, baseline), colours, strict=True):
            render.draw_view(
                axes, surface, rgb, view, centre_mm, (width_mm, height_mm), FONT_POINTS
            )
    if wall and has_flat_maps:
        draw_flat_maps(panels[1], baseline, wall, colouring)
    return PairFigure(encode_figure(figure), colouring, has_flat_maps)
