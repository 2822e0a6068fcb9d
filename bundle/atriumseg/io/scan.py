"""Scans and label maps: the voxels of a file, with its declared and its corrected geometry."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from atriumseg.geometry.image import Image, convert_affine_to_mm, format_sizes, rescale_to_spacing
from atriumseg.support.diagnostics import Diagnostic
from atriumseg.support.errors import AtriumsegError

MAX_VOXELS, MAX_AXIS_VOXELS = 2**32, 4096


def check_size(name: str, shape: Any, volume_count: int = 1) -> None:
    """Validate the `shape` and `volume_count` that a header declares, before reading voxels."""
    if volume_count > 1:
        raise AtriumsegError(
            f"{name}: holds {volume_count} volumes (time points, channels or layers); "
            "save one as 3D"
        )
    if min(shape) < 1 or max(shape) > MAX_AXIS_VOXELS or np.prod(shape, dtype=float) > MAX_VOXELS:
        raise AtriumsegError(
            f"{name}: its header claims {format_sizes(shape)} voxels; "
            f"the limit is from 1 to {MAX_AXIS_VOXELS:,} along an axis, and {MAX_VOXELS:,} in all"
        )


@dataclass(frozen=True)
class Volume(Image):
    """Voxels of any kind. `affine` is the corrected geometry, and `header_affine` the file's.

    `name` identifies the volume in messages. `diagnostics` are about how its header was read.

    `source_metadata` is the file header or the DICOM series. `unit_mm` is the length of the
    header's unit, where viewers assume millimetres. `confirmed` has "spacing" and "orientation"
    once the user or the anatomy has confirmed them.
    """

    header_affine: np.ndarray
    name: str
    diagnostics: tuple[Diagnostic, ...] = ()
    source_metadata: Any = None
    has_spacing: bool = True
    unit_mm: float = 1.0
    confirmed: frozenset[str] = frozenset()

    @classmethod
    def from_volume(cls, volume: Volume, array: np.ndarray) -> Self:
        """Return `array` with the geometry and the metadata of `volume`, whose grid it is on."""
        values = {field.name: getattr(volume, field.name) for field in fields(Volume)}
        values["array"] = array
        return cls(**values)

    @property
    def scaled_affine(self) -> np.ndarray:
        """The header's origin and directions in millimetres, with the corrected spacing."""
        affine_mm = convert_affine_to_mm(self.header_affine, self.unit_mm)
        return rescale_to_spacing(affine_mm, self.spacing_mm)

    def add_diagnostic(self, diagnostic: Diagnostic) -> Self:
        """Return a copy with `diagnostic` appended."""
        return replace(self, diagnostics=(*self.diagnostics, diagnostic))

    def replace_grid(self, array: Any, index_transform: np.ndarray) -> Self:
        return replace(
            super().replace_grid(array, index_transform),
            header_affine=self.header_affine @ index_transform,
        )


@dataclass(frozen=True)
class Scan(Volume):
    """A volume of intensities."""


@dataclass(frozen=True)
class LabelMap(Volume):
    """A volume of labels: a boolean mask, or `part` + 1 with 0 outside the atrium."""

    @property
    def has_parts(self) -> bool:
        return bool(self.array.dtype != bool)

    def binarise(self) -> Self:
        """Return the boolean mask of all labels."""
        return replace(self, array=self.array.astype(bool, copy=False))
