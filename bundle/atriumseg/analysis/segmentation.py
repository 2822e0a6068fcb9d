"""The input of the analysis. The network and a user's mask both give one."""

from dataclasses import KW_ONLY, dataclass
from typing import NotRequired, Self, TypedDict

import numpy as np

from atriumseg.io.scan import LabelMap, Scan
from atriumseg.support.diagnostics import Diagnostic


class Inference(TypedDict):
    """The hardware and the libraries that produced a prediction, as its record stores them."""

    device: str
    device_name: NotRequired[str]
    precision: str
    date: str
    libraries: dict[str, str]


@dataclass(frozen=True)
class Segmentation:
    """The boolean `mask` on the grid of `reference`, which is its scan or else its own file.

    `parts` is the user's `part` + 1 on that grid, and `diagnostics` are those of earlier stages.
    Only a prediction has a `confidence`, an `inference`, and a position `max_uncertainty_mm` on
    the true axes.
    """

    reference: Scan | LabelMap
    mask: np.ndarray
    _: KW_ONLY
    parts: np.ndarray | None = None
    confidence: float | None = None
    max_uncertainty_mm: np.ndarray | None = None
    inference: Inference | None = None
    diagnostics: tuple[Diagnostic, ...] = ()

    @classmethod
    def from_labels(cls, labels: LabelMap) -> Self:
        """Return the segmentation of a mask or of parts that come without a scan."""
        mask = labels.binarise()
        return cls(mask, mask.array, parts=labels.array if labels.has_parts else None)
