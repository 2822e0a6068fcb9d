"""`changes.html`. It names cases and groups, but no patient and no date."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.colors import Colormap, to_hex

from atriumseg.anatomy.measurements import Measurement
from atriumseg.evaluation import shading
from atriumseg.flatmap.raster import FLAT_X_KEY, Raster, average_rasters
from atriumseg.io.parts import Part
from atriumseg.longitudinal import figures
from atriumseg.longitudinal.cases import SCAR_KEY, VisitCase
from atriumseg.longitudinal.pairs import (
    MAX_SHAPE_DIFFERENCE_PERCENT,
    MOST_NARROWED_AREA,
    Change,
    Pair,
    list_pair_measurements,
)
from atriumseg.longitudinal.repeatability import read_table
from atriumseg.longitudinal.scar import NEW_SCAR
from atriumseg.longitudinal.summary import Row, Stratum, has_summarised_wall
from atriumseg.longitudinal.veins import PLANE_COUNT, VeinProfile
from atriumseg.report.page import render_template
from atriumseg.store.flat_map import read_rasters
from atriumseg.support.diagnostics import Diagnostic
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.files import write_output

OVERVIEW_TITLES = {"volume_ml": "Volume", SCAR_KEY: "Scar", NEW_SCAR.key: "New scar"}
# The plot area of a vein's chart, in pixels.
CHART_WIDTH, CHART_HEIGHT = 200, 100
AREA_TICK_MM2 = 50


@dataclass(frozen=True)
class MeanMap:
    stratum: Stratum
    is_scar: bool
    case_count: int
    url: str


def build_svg_path(x: np.ndarray, y: np.ndarray) -> str:
    """Return the path data of a polyline that is interrupted where `y` is NaN."""
    previous_y: np.ndarray = np.append(np.nan, y[:-1])
    follows_gap: np.ndarray = np.isnan(previous_y)
    commands = ["M" if is_start else "L" for is_start in follows_gap]
    return " ".join(f"{commands[i]}{x[i]:.0f} {y[i]:.1f}" for i in np.flatnonzero(np.isfinite(y)))


@dataclass(frozen=True)
class VeinChart:
    """`paths` are the SVG paths of both visits. `measured_range` is in pixels."""

    paths: list[str]
    measured_range: tuple[float, float] | None
    max_area_mm2: int

    @classmethod
    def from_profile(cls, profile: VeinProfile) -> VeinChart:
        largest_mm2 = np.nan_to_num(profile.areas_mm2).max()
        max_area_mm2 = AREA_TICK_MM2 * (int(largest_mm2 / AREA_TICK_MM2) + 1)
        x = np.linspace(0, CHART_WIDTH, PLANE_COUNT)
        paths = [
            build_svg_path(x, y) for y in CHART_HEIGHT * (1 - profile.areas_mm2 / max_area_mm2)
        ]
        planes = profile.select_planes()
        return cls(paths, (x[planes[0]], x[planes[-1]]) if len(planes) else None, max_area_mm2)


def rasterise_scar(case: VisitCase) -> Raster | None:
    """Return the flat map of the scar of `case`, or None if it has none."""
    if case.record.measurements.get(SCAR_KEY) is not None:
        with suppress(AtriumsegError):
            surface = case.read_surface()
            if {"scar", FLAT_X_KEY} <= surface.point_data.keys():
                return figures.rasterise_point_values(surface, surface.point_data["scar"])
    return None


def draw_mean_maps(
    output_dir: Path, strata: Sequence[Stratum], wall_method: str | None
) -> Iterator[MeanMap]:
    """Yield the frequency of scar and the mean ratio of each of `strata` that has flat maps."""
    cases = {c.name: c for s in strata for c in s.cases if has_summarised_wall(c, wall_method)}
    scar_rasters = {name: rasterise_scar(case) for name, case in cases.items()}
    for stratum in strata:
        names = [case.name for case in stratum.cases if case.name in cases]
        records = [cases[name].record for name in names if cases[name].has_reliable_ratio]
        for is_scar, rasters in (
            (True, filter(None, map(scar_rasters.get, names))),
            (False, read_rasters(output_dir, records)),
        ):
            mean, case_count = average_rasters(rasters)
            if case_count:
                colour_values = figures.colour_frequencies if is_scar else figures.colour_ratios
                yield MeanMap(
                    stratum, is_scar, case_count, figures.draw_mean_map(mean, colour_values)
                )


def group_measurements(measurements: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    groups = defaultdict(list)
    for measurement in measurements:
        groups[measurement.group].append(measurement)
    return groups


def find_largest_narrowing(pair: Pair) -> Change | None:
    """Return the change of the section that has the least ratio to baseline, in any vein."""
    changes = [change for key, change in pair.changes.items() if key.endswith(MOST_NARROWED_AREA)]
    return min(
        changes, key=lambda change: (change.change or 0) / (change.baseline or 1), default=None
    )


def format_number(value: float | None, decimals: int, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}z.{decimals}f}".replace("-", "−")


def build_gradient(colour_map: Colormap) -> str:
    return ", ".join(to_hex(colour_map(fraction)) for fraction in np.linspace(0, 1, 51))


def write_changes_page(
    path: Path,
    pairs: Sequence[Pair],
    strata: Sequence[Stratum],
    statistics: Sequence[Row],
    wall_method: str | None,
    diagnostics: Sequence[Diagnostic],
) -> None:
    """Write the page. `statistics` are the rows of `changes_summary.csv` for `strata`."""
    cases = [
        *(c for s in strata for c in s.cases),
        *(c for p in pairs for c in (p.baseline, p.followup)),
    ]
    key_columns = ("covariate", "group", "visit", "measurement", "quantity")
    page = render_template(
        "changes.html",
        pairs=sorted(pairs, key=lambda pair: pair.status == "ok"),
        strata=strata,
        statistics={tuple(row[column] for column in key_columns): row for row in statistics},
        summarised_keys={row["measurement"] for row in statistics},
        groups=group_measurements(list_pair_measurements([case.record for case in cases])),
        overview={k: t for k, t in OVERVIEW_TITLES.items() if any(k in p.changes for p in pairs)},
        mean_maps=list(draw_mean_maps(path.parent, strata, wall_method)),
        wall_method=wall_method,
        diagnostics=diagnostics,
        reference_pair_count=read_table()["pair_count"],
        max_shape_difference=MAX_SHAPE_DIFFERENCE_PERCENT,
        figures=figures,
        parts=list(Part),
        shading=shading,
        chart_size=(CHART_WIDTH, CHART_HEIGHT),
        chart_length_mm=PLANE_COUNT - 1,
        build_chart=VeinChart.from_profile,
        build_gradient=build_gradient,
        find_largest_narrowing=find_largest_narrowing,
        format_number=format_number,
        format_change=partial(format_number, sign="+"),
    )
    write_output(path, page)
