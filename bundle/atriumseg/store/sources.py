"""The files that a run's cases come from, and the user's overrides for reading them."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Self

from atriumseg.analysis.options import OptionValues
from atriumseg.datasets.discovery import resolve_parent
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io.axes import check_orientation
from atriumseg.io.labels import Label, check_label
from atriumseg.io.read import ScanSource, Source, Spacing, check_spacing
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord
from atriumseg.support.errors import AtriumsegError


@dataclass(frozen=True)
class ReadOptions:
    """The true geometry of a scan or a mask, and the atrium's label in a mask with several."""

    spacing_mm: Spacing = None
    orientation: str | None = None
    label: Label = None

    @classmethod
    def from_arguments(cls, spacing: Any, orientation: Any, label: Any = None) -> Self:
        """Validate a user's arguments. Raises UsageError."""
        return cls(check_spacing(spacing), check_orientation(orientation), check_label(label))

    @classmethod
    def from_values(cls, values: OptionValues) -> Self:
        return cls(values.get("spacing"), values.get("orientation"), values.get("label"))

    def get_given_values(self) -> OptionValues:
        values = {
            "spacing": self.spacing_mm and list(self.spacing_mm),
            "orientation": self.orientation,
            "label": self.label,
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class ScanCase:
    """A scan to segment. `series` has the record's fields that come from its DICOM tags."""

    name: str
    scan: ScanFile
    series: CaseRecord = EMPTY_RECORD

    @property
    def source(self) -> ScanSource:
        """The input that names the case."""
        return self.scan.source

    @property
    def input_path(self) -> Path:
        return self.scan.location


@dataclass(frozen=True)
class MaskCase:
    """A `mask` to measure. `origin` is the record beside it, and `series` is as for a scan.

    `scan` identifies the patient, and `image` is displayed and measured: it is that scan or a
    filtered copy. `scan_error` is set if the scan was not found. `is_in_place` is true if `mask` is
    in its case's directory.
    """

    name: str
    mask: Path
    _: KW_ONLY
    origin: CaseRecord = EMPTY_RECORD
    is_in_place: bool = False
    scan: ScanFile | None = None
    image: Source | None = None
    scan_error: AtriumsegError | None = None
    series: CaseRecord = EMPTY_RECORD

    @property
    def source(self) -> Path:
        """The input that names the case."""
        return self.mask

    @property
    def input_path(self) -> Path:
        return self.scan.location if self.scan else resolve_parent(self.mask)
