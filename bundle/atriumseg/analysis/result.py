"""The result of one case."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from atriumseg.analysis.measure import Calipers
from atriumseg.analysis.segmentation import Inference
from atriumseg.analysis.wall_map import WallMap
from atriumseg.io.scan import LabelMap, Scan
from atriumseg.mesh.surface import Surface
from atriumseg.meshing.atrialmtk import AtrialmtkInputs
from atriumseg.qc.header import GeometryValidation
from atriumseg.support.diagnostics import (
    Diagnostic,
    derive_status,
    format_messages,
    sort_by_severity,
)


@dataclass(frozen=True, repr=False)
class Result:
    """`mask` is boolean and on the grid of `reference`. `anatomical_surface` is on the true axes.

    `parts_in_box` is `part` + 1 in the mask's bounding box, and 0 outside the mask. `diagnostics`
    includes the warnings of `geometry_validation`. The fields that a `Segmentation` also has are
    described there.
    """

    case: str
    reference: Scan | LabelMap
    mask: np.ndarray
    anatomical_surface: Surface
    measurements: dict[str, float | None]
    geometry_validation: GeometryValidation
    parts_in_box: np.ndarray
    confidence: float | None = None
    wall: WallMap | None = None
    anatomical_open_surface: Surface | None = None
    max_uncertainty_mm: np.ndarray | None = None
    atrialmtk: AtrialmtkInputs | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    calipers_mm: Calipers = field(default_factory=dict)
    inference: Inference | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.case!r}: {self.format_summary()}>"

    def format_summary(self) -> str:
        """Return the status, the volumes that were measured and the number of messages."""
        titles = {"volume_ml": "volume", "body_volume_ml": "body"}
        items = [self.status] + [
            f"{title} {value:.1f} mL"
            for key, title in titles.items()
            if (value := self.measurements.get(key)) is not None
        ]
        if count := len(self.diagnostics):
            items.append(f"{count} message{'s' if count > 1 else ''}")
        return ", ".join(items)

    @property
    def status(self) -> str:
        return derive_status(self.diagnostics)

    @property
    def messages(self) -> list[str]:
        return format_messages(self.diagnostics)

    @property
    def affine(self) -> np.ndarray:
        """From the mask's indices to the LPS millimetres of `surface`."""
        return self.reference.scaled_affine

    @property
    def surface(self) -> Surface:
        """The surface at the header's origin and directions, in true millimetres."""
        return self.transform_surface(self.affine)

    @property
    def open_surface(self) -> Surface | None:
        """The open surface in the coordinates of `surface`, if it was requested and built."""
        opened = self.anatomical_open_surface
        return opened and opened.apply_transform(self.affine @ np.linalg.inv(self.reference.affine))

    def add_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> Result:
        """Return a copy with `diagnostics` added, in descending severity."""
        return replace(self, diagnostics=sort_by_severity((*self.diagnostics, *diagnostics)))

    def transform_surface(self, affine: np.ndarray) -> Surface:
        """Return the surface with `affine` in place of the scan's corrected affine."""
        return self.anatomical_surface.apply_transform(
            affine @ np.linalg.inv(self.reference.affine)
        )
