"""A case's flat map, as point data and as files, and the output directory's mean map."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from atriumseg.flatmap.layout import LAYOUT_VERSION
from atriumseg.flatmap.raster import (
    FLAT_X_KEY,
    Raster,
    average_rasters,
    rasterise_surface,
)
from atriumseg.mesh.surface import Surface
from atriumseg.report.flat_canvas import CANVASES
from atriumseg.report.flat_image import FlatMapFigure, FlatMapText
from atriumseg.report.flat_layers import CaseLayers
from atriumseg.report.page import FLAT_MAP, MEAN_FLAT_MAP
from atriumseg.store.case_summary import CaseSummary
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.files import (
    hash_file,
    remove_output,
    write_bytes,
    write_output,
)
from atriumseg.wall.bands import SIDES
from atriumseg.wall.gaps import RANGE_SUFFIXES

RASTER_NAME = "flat_map.npz"


def describe_protocol(record: CaseRecord) -> str:
    protocol = record.wall_protocol
    name = f" ({protocol.name})" if protocol and protocol.name else ""
    return f"Protocol{name}: {record.wall_method}."


def list_scar_sentences(record: CaseRecord) -> Iterator[str]:
    """Yield sentences with the figures that a distorted map cannot show."""
    if (percent := record.measurements.get("scar_percent")) is not None:
        yield f"Scar: {percent:.1f}% of the wall."
    for side in SIDES:
        lengths_mm: list[Any] = [
            record.measurements.get(f"{side}_{suffix}") for suffix in ("gap_mm", *RANGE_SUFFIXES)
        ]
        if None not in lengths_mm:
            yield "{} gap length: {:.0f} mm ({:.0f} to {:.0f}).".format(side.title(), *lengths_mm)


def list_thresholds(record: CaseRecord) -> list[tuple[float, str]]:
    """Return each threshold of `record` as its ratio, and its title unless that is the ratio."""
    thresholds = [
        (entry.get("iir"), "" if entry["key"].startswith("iir_") else f" ({entry['label']})")
        for entry in (record.wall_settings["shares"] if record.wall_settings else ())
    ]
    # Scar is thresholded on the default protocol's ratios, so it is on no other protocol's scale.
    if (protocol := record.wall_protocol) and protocol.name == "default":
        thresholds.append((record.measurements.get("scar_threshold_iir"), " (Scar)"))
    return [(ratio, suffix) for ratio, suffix in thresholds if ratio is not None]


def build_case_figure(surface: Surface, raster: Raster, record: CaseRecord) -> FlatMapFigure:
    """`record` supplies the wall map's fields and measurements, and the warnings."""
    notes = [" ".join(list_scar_sentences(record))]
    if record.wall_method:
        notes.append(describe_protocol(record))
    text = FlatMapText("Left atrial wall", notes, record.warnings, list_thresholds(record))
    return FlatMapFigure(raster, text, CaseLayers.from_surface(surface))


def write_flat_map(directory: Path, surface: Surface, record: CaseRecord) -> None:
    """Write the images and their raster, if `surface` has flat map coordinates."""
    if (
        FLAT_X_KEY not in surface.point_data
        or not (raster := rasterise_surface(surface)).segment.any()
    ):
        return
    figure = build_case_figure(surface, raster, record)
    for file_format in CANVASES:
        path = (directory / FLAT_MAP).with_suffix(f".{file_format}")
        write_bytes(path, figure.encode(file_format))
    stored = io.BytesIO()
    np.savez_compressed(stored, iir=raster.iir, segment=raster.segment, layout=LAYOUT_VERSION)
    write_bytes(directory / RASTER_NAME, stored.getvalue())


def read_rasters(output_dir: Path, records: Sequence[CaseRecord]) -> Iterator[Raster]:
    """Yield the unmodified rasters of `records` that have the current layout version."""
    for record in records:
        path = output_dir / record.case / RASTER_NAME
        if path.is_file() and hash_file(path) == record.files.get(RASTER_NAME):
            with np.load(path) as stored:
                if stored["layout"] == LAYOUT_VERSION:
                    yield Raster(stored["iir"], stored["segment"])


def update_mean_map(output_dir: Path, cases: Sequence[CaseSummary]) -> None:
    """Write the mean map of the `cases` with the most common method, or remove it if none."""
    mapped = [case for case in cases if case.record.wall_method]
    usable = [c.record for c in mapped if RASTER_NAME in c.record.files and c.has_reliable_wall_map]
    methods = Counter(record.wall_method or "" for record in usable)
    method = max(sorted(methods), key=methods.__getitem__, default=None)
    selected = [record for record in usable if record.wall_method == method]
    mean, count = average_rasters(read_rasters(output_dir, selected)) if selected else (None, 0)
    paths = {name: (output_dir / MEAN_FLAT_MAP).with_suffix(f".{name}") for name in CANVASES}
    if mean is None or not count:
        for path in paths.values():
            remove_output(path)
        return
    notes = [describe_protocol(selected[0])]
    if omitted_count := len(mapped) - count:
        notes.append(f"{omitted_count} more left out.")
    warnings = []
    if warned_count := sum(bool(record.wall_warnings) for record in selected):
        warnings.append(f"{warned_count} of the cases had a wall map warning, and were accepted.")
    # Only a fixed ratio is the same threshold in every case.
    thresholds = {item for record in selected for item in list_thresholds(record) if not item[1]}
    title = f"Mean of {count} {'cases' if count > 1 else 'case'}"
    figure = FlatMapFigure(mean, FlatMapText(title, [" ".join(notes)], warnings, list(thresholds)))
    for file_format, path in paths.items():
        write_output(path, figure.encode(file_format))
