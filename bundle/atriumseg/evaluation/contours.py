"""Axial slices with the label's contour solid and the prediction's dashed."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Circle

from atriumseg.evaluation.drawing import (
    LABEL_COLOUR,
    PREDICTION_COLOUR,
    create_canvas,
    encode_figure,
)
from atriumseg.evaluation.metrics import find_hausdorff_voxel
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.io.scan import LabelMap
from atriumseg.report.slices import apply_window, compute_slice_numbering, compute_window

MARGIN_MM = 12
WIDTH_PX = 440
LABEL_LINE: dict[str, Any] = {"colors": LABEL_COLOUR, "linewidths": 2.0}
PREDICTION_LINE: dict[str, Any] = {
    "colors": PREDICTION_COLOUR,
    "linewidths": 2.4,
    "linestyles": [(0, (3, 2))],
}


class Slice(NamedTuple):
    """`data_url` is a JPEG. `scan_index` is its index in the scan, from 0 to `max_index`."""

    data_url: str
    scan_index: int
    max_index: int


@dataclass(frozen=True)
class Overlay:
    """The scan and both masks, cropped to the masks' bounding box and in LPS axis order."""

    grey: np.ndarray
    label: LabelMap
    prediction: np.ndarray
    numbering: dict[str, int]

    @classmethod
    def from_masks(
        cls, image: np.ndarray | None, label: LabelMap, prediction: np.ndarray
    ) -> Overlay:
        """Crop and orient the arrays. If `image` is None, the background is black."""
        box = compute_bounding_box(label.array | prediction, np.ceil(MARGIN_MM / label.spacing_mm))
        cropped = label.crop(box).orient_to_lps()

        def crop_and_orient(array: np.ndarray) -> np.ndarray:
            return replace(label, array=array).crop(box).orient_to_lps().array

        values = np.zeros(cropped.shape, np.uint8) if image is None else crop_and_orient(image)
        grey = apply_window(values, *compute_window(values, cropped.array))
        return cls(
            grey, cropped, crop_and_orient(prediction), compute_slice_numbering(cropped, label)[2]
        )

    def draw_spaced_slices(self, count: int) -> list[Slice]:
        """Draw `count` evenly spaced slices through the label, from inferior to superior."""
        z_range = compute_bounding_box(self.label.array)[2]
        indices = z_range.start + (np.arange(count) + 0.5) / count * (z_range.stop - z_range.start)
        return [self.draw_slice(int(index)) for index in indices]

    def draw_hausdorff_slice(self) -> Slice:
        """Draw the slice where the Hausdorff distance occurs, with a circle around that voxel."""
        i, j, k = find_hausdorff_voxel(self.prediction, self.label.array, self.label.affine)
        return self.draw_slice(k, marker=(i, j))

    def draw_slice(self, k: int, marker: tuple[int, int] | None = None) -> Slice:
        """Draw the axial slice `k`, with a circle around the voxel `marker` (i, j)."""
        pixel_mm = self.label.spacing_mm[:2]
        size_mm = pixel_mm * self.grey.shape[:2]
        figure, axes = create_canvas(*(WIDTH_PX * size_mm / size_mm.max()).clip(min=1))
        extent = 0, size_mm[0], size_mm[1], 0
        grey = self.grey[..., k].T
        axes.imshow(grey, "gray", vmin=0, vmax=255, extent=extent, interpolation="bilinear")
        x, y = ((np.arange(self.grey.shape[a] + 2) - 0.5) * pixel_mm[a] for a in (0, 1))
        for mask, line in ((self.label.array, LABEL_LINE), (self.prediction, PREDICTION_LINE)):
            if mask[..., k].any():
                axes.contour(x, y, np.pad(mask[..., k], 1).T, [0.5], **line)
        if marker is not None:
            centre = (np.array(marker) + 0.5) * pixel_mm
            axes.add_patch(Circle(tuple(centre), 6, fill=False, color="#ff3df0", linewidth=1.5))
        axes.set(xlim=extent[:2], ylim=extent[2:], aspect="auto")
        scan_index = self.numbering["first"] + k * self.numbering["step"]
        return Slice(encode_figure(figure), int(scan_index), self.numbering["count"] - 1)
