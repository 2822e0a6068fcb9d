"""The gaps in the scar around each side's pulmonary veins, and around each vein."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain

import numpy as np

from atriumseg.anatomy.antra import ANTRUM_VEINS
from atriumseg.anatomy.names import Segment
from atriumseg.io.parts import Part
from atriumseg.mesh.neighbours import build_kd_tree
from atriumseg.mesh.surface import Surface
from atriumseg.wall.bands import SIDES, SideBand, VeinBands
from atriumseg.wall.loops import Loop, LoopSearch
from atriumseg.wall.scar import ScarMap

# Clinical studies count a gap from this length (doi:10.1161/CIRCEP.118.006659).
MIN_GAP_MM = 3.0
# The nearby thresholds, as factors of the scar threshold's excess over the reference wall.
LOWER_FACTOR, UPPER_FACTOR = 0.75, 1.25
RANGE_TOLERANCE_MM = 1.0
# At steps of 45° in the sagittal plane.
POSITIONS = (
    *("superior", "posterosuperior", "posterior", "posteroinferior"),
    *("inferior", "anteroinferior", "anterior", "anterosuperior"),
)
WHOLE_LOOP = "circumferential"
LOOP_SUFFIXES = ("gap_mm", "relative_gap", "gap_count")
RANGE_SUFFIXES = ("gap_min_mm", "gap_max_mm")
GAP_KEYS = (
    *(f"{side}_{suffix}" for side in SIDES for suffix in (*LOOP_SUFFIXES, *RANGE_SUFFIXES)),
    *(f"{vein.key}_{suffix}" for vein in chain(*ANTRUM_VEINS.values()) for suffix in LOOP_SUFFIXES),
)


class LoopLabel(IntEnum):
    """The values of the point data `loop`."""

    NONE = 0
    SCAR = 1
    GAP = 2


@dataclass(frozen=True)
class Gap:
    """A row of `gaps.csv`. `min_length_mm` is the part still outside scar at the lower threshold.

    The position and the LPS coordinates are those of the gap's midpoint.
    """

    side: str
    length_mm: float
    segment: str
    position: str
    min_length_mm: float
    x_mm: float
    y_mm: float
    z_mm: float


@dataclass(frozen=True)
class GapMap:
    """`point_data` has `scar`, `loop` and `sleeve`. `measurements` has every key of GAP_KEYS."""

    point_data: dict[str, np.ndarray]
    measurements: dict[str, float | None]
    gaps: tuple[Gap, ...]


def split_gaps(loop: Loop, scar: np.ndarray) -> list[Loop]:
    """Return the runs of `loop` outside the vertex mask `scar` that are at least MIN_GAP_MM."""
    order = np.roll(np.arange(len(loop.vertices)), -scar[loop.vertices].argmax())
    is_scar = scar[loop.vertices[order]]
    transitions = np.flatnonzero(np.diff(is_scar))
    runs = np.split(order, transitions + 1)
    return [
        Loop(loop.vertices[run], loop.lengths_mm[run])
        for run in runs
        if not scar[loop.vertices[run[0]]] and loop.lengths_mm[run].sum() >= MIN_GAP_MM
    ]


def measure_loop(name: str, loop: Loop, scar: np.ndarray) -> dict[str, float | None]:
    """Return the gap length, the relative gap and the gap count, with keys that start `name`."""
    gap_mm = loop.measure_length_mm(~scar)
    values = gap_mm, gap_mm / float(loop.lengths_mm.sum()), len(split_gaps(loop, scar))
    return {f"{name}_{suffix}": value for suffix, value in zip(LOOP_SUFFIXES, values, strict=True)}


def find_measurable_loop(
    search: LoopSearch | None, scar: np.ndarray, valid: np.ndarray
) -> Loop | None:
    """Return the best loop, unless a handle bypasses it or MIN_GAP_MM of it are not `valid`."""
    if not search or not (loop := search.find_loop(scar)) or not search.is_separating(loop):
        return None
    return loop if loop.measure_length_mm(~valid) < MIN_GAP_MM else None


def describe_gaps(
    name: str, side: SideBand, loop: Loop, scar: np.ndarray, lower_scar: np.ndarray
) -> Iterator[Gap]:
    """Yield the gaps of `loop`, longest first. The masks are over the vertices of `side`."""
    points_mm, segments = side.patch.points, side.patch.point_data["segment"]
    centre_mm = np.average(points_mm[loop.vertices], axis=0, weights=loop.lengths_mm)
    for run in sorted(split_gaps(loop, scar), key=lambda run: -run.lengths_mm.sum()):
        arc_mm = run.lengths_mm.cumsum()
        midpoint_mm = points_mm[run.vertices[arc_mm.searchsorted(arc_mm[-1] / 2)]]
        _, posterior_mm, superior_mm = midpoint_mm - centre_mm
        turns = np.arctan2(posterior_mm, superior_mm) / (2 * np.pi)
        position = POSITIONS[round(turns * len(POSITIONS)) % len(POSITIONS)]
        labels = np.where(segments[run.vertices], segments[run.vertices], SIDES[name])
        yield Gap(
            name,
            float(arc_mm[-1]),
            Segment(int(np.bincount(labels, run.lengths_mm).argmax())).key,
            position if len(run.vertices) < len(loop.vertices) else WHOLE_LOOP,
            run.measure_length_mm(~lower_scar),
            *midpoint_mm.tolist(),
        )


def map_gaps(surface: Surface, scar_map: ScarMap) -> GapMap:
    """Find the loops on `surface`, which is on the patient's LPS axes.

    A loop's measurements are None if a vein is missing, or if `find_measurable_loop` finds none.
    """
    bands = VeinBands(surface)
    is_sampled = np.isin(bands.part, (Part.BODY, Part.LAA)) | bands.sleeves
    nearby_masks = map(scar_map.select_scar, (LOWER_FACTOR, UPPER_FACTOR))
    masks = [mask & is_sampled for mask in (scar_map.scar, *nearby_masks)]
    labels = np.full(len(surface.points), LoopLabel.NONE, np.uint8)
    measurements: dict[str, float | None] = dict.fromkeys(GAP_KEYS)
    gaps: list[Gap] = []
    for name, antrum in SIDES.items():
        if not (side := bands.build_side(antrum)):
            continue
        scar, lower_scar, upper_scar, valid = (x[side.indices] for x in (*masks, scar_map.valid))
        for vein in ANTRUM_VEINS[antrum]:
            if loop := find_measurable_loop(side.build_search(vein), scar, valid):
                measurements |= measure_loop(vein.key, loop, scar)
        search = side.build_search()
        if not search or not (loop := find_measurable_loop(search, scar, valid)):
            continue
        measurements |= measure_loop(name, loop, scar)
        # Wall with no valid ratio may be scar, so it counts as scar at the range's lower end.
        lengths_mm = [loop.measure_length_mm(~scar)] + [
            (search.find_loop(nearby, RANGE_TOLERANCE_MM) or loop).measure_length_mm(~nearby)
            for nearby in (lower_scar | ~valid, upper_scar)
        ]
        for suffix, select in zip(RANGE_SUFFIXES, (min, max), strict=True):
            measurements[f"{name}_{suffix}"] = select(lengths_mm)
        gaps += describe_gaps(name, side, loop, scar, lower_scar)
        labels[side.indices[loop.vertices]] = np.where(
            scar[loop.vertices], LoopLabel.SCAR, LoopLabel.GAP
        )
    point_data = {
        "scar": masks[0].astype(np.uint8),
        "loop": labels,
        "sleeve": (bands.sleeves & scar_map.valid).astype(np.uint8),
    }
    return GapMap(point_data, measurements, tuple(gaps))


def transfer_loops(source: Surface, target: Surface) -> Surface:
    """Return `target`, a remeshed `source`, with the vertex nearest each loop vertex labelled.

    Interpolating the point data alone would drop most of a loop, which is one vertex wide.
    """
    if "loop" not in source.point_data or not source.point_data["loop"].any():
        return target
    indices = np.flatnonzero(source.point_data["loop"])
    nearest = build_kd_tree(target.points).query(source.points[indices])[1]
    labels = target.point_data["loop"].copy()
    np.maximum.at(labels, nearest, source.point_data["loop"][indices])
    scar = np.where(labels, labels == LoopLabel.SCAR, target.point_data["scar"]).astype(np.uint8)
    return target.add_point_data({"loop": labels, "scar": scar})
