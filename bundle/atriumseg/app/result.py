"""The result that the Python API returns."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from atriumseg.analysis.result import Result
from atriumseg.app.inputs import check_path
from atriumseg.app.saving import Saver
from atriumseg.flatmap.raster import FLAT_X_KEY, Raster, rasterise_surface
from atriumseg.geometry.grids import paste_array
from atriumseg.geometry.image import Box, compute_bounding_box, get_box_start
from atriumseg.io.parts import Part
from atriumseg.mesh.surface import Surface
from atriumseg.store.flat_map import build_case_figure
from atriumseg.store.record_schema import CaseRecord
from atriumseg.store.wall_table import add_wall_fields
from atriumseg.support.errors import UsageError, translate_errors
from atriumseg.support.paths import parse_output_directory
from atriumseg.wall.protocol import check_choice

# Lazy, because it imports Matplotlib.
lazy from atriumseg.report.surface_figure import build_caption, draw_surface_figure

SCREEN_DPI = 120


@dataclass(frozen=True, repr=False)
class FlatMap(Raster):
    """The wall on a disc. Jupyter displays it as an image."""

    surface: Surface = field(kw_only=True)
    record: CaseRecord = field(kw_only=True)

    def __repr__(self) -> str:
        return f"<FlatMap: iir and segment, of shape {self.iir.shape}>"

    def draw_figure(self) -> bytes:
        """Return the PNG that a case has as flat_map.png."""
        return build_case_figure(self.surface, self, self.record).encode("png")

    def _repr_png_(self) -> bytes:
        return self.draw_figure()


@dataclass(frozen=True, repr=False, kw_only=True)
class CaseResult(Result):
    """A case's mask, surface and measurements. Jupyter displays it as a figure of the surface.

    `box` is the mask's bounding box, and `record` has at least the fields of the wall map.
    """

    box: Box
    record: CaseRecord
    saver: Saver

    @classmethod
    def from_result(cls, result: Result, saver: Saver, record: CaseRecord | None = None) -> Self:
        """`record` is the stored record of a loaded `result`, which has no `wall`."""
        values = {item.name: getattr(result, item.name) for item in fields(Result)}
        if record is None:
            record = CaseRecord.from_diagnostics(result.case, result.diagnostics)
            record = add_wall_fields(replace(record, measurements=result.measurements), result)
        return cls(**values, box=compute_bounding_box(result.mask), record=record, saver=saver)

    @property
    def parts(self) -> np.ndarray:
        """A uint8 array on the grid of `mask`: 0 outside it, and else the `Part`'s value + 1."""
        parts = self.parts_in_box.astype(np.uint8)
        return paste_array(parts, get_box_start(self.box), self.mask.shape)

    def get_part_mask(self, part: Part | str) -> np.ndarray:
        """Return the boolean mask of `part`, which is a `Part` or a name such as "lspv"."""
        parts_by_key = {item.key: item for item in Part}
        key = part.key if isinstance(part, Part) else part
        check_choice("part", key, tuple(parts_by_key))
        return np.asarray(self.parts == parts_by_key[key] + 1)

    @property
    def segments(self) -> list[dict[str, Any]]:
        """One row for each wall segment, as in segments.csv. It is empty without a wall map."""
        return [
            {"case": self.case, "segment": name, **values}
            for name, values in self.record.wall_segments.items()
        ]

    @property
    def gaps(self) -> list[dict[str, Any]]:
        """One row for each gap in the loops around the veins, as in gaps.csv."""
        return [{"case": self.case, **gap} for gap in self.record.gaps or ()]

    @property
    def flat_map(self) -> FlatMap | None:
        """The flat map, or None without a wall map or if the wall could not be flattened."""
        surface = self.anatomical_surface
        if FLAT_X_KEY not in surface.point_data:
            return None
        if not (raster := rasterise_surface(surface)).segment.any():
            return None
        return FlatMap(**vars(raster), surface=surface, record=self.record)

    def draw_figure(self) -> bytes:
        """Return the PNG that `--format png` writes as surface.png."""
        caption = build_caption(self.diagnostics, self.record.wall_method)
        return draw_surface_figure(self.anatomical_surface, caption)

    def _repr_png_(self) -> bytes:
        """Jupyter shows this in place of the repr, so its caption has the status and messages."""
        caption = " ".join([f"Status: {self.format_summary()}.", *self.messages])
        return draw_surface_figure(self.anatomical_surface, caption, dpi=SCREEN_DPI)

    @translate_errors()
    def save(
        self,
        output_dir: str | PathLike[str],
        *,
        format: Sequence[str] | str | None = None,
        reset: Sequence[str] | str | None = None,
    ) -> Path:
        """Add the case to `output_dir` as the commands do, and return the case's directory.

        `format` names further formats to write, and `reset` stored options to discard.
        """
        if not np.array_equal(self.parts > 0, self.mask):
            raise UsageError("mask was modified after it was measured; pass it to analyse")
        path = parse_output_directory(check_path("output_dir", output_dir))
        return self.saver.save(path, self.reference, format=format, reset=reset)
