"""Write label maps on their scan's grid, with the scan's header geometry."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np

from atriumseg.geometry.image import Box
from atriumseg.io.nifti import build_nifti_label_header
from atriumseg.io.nrrd import build_nrrd_label_header
from atriumseg.io.scan import Volume
from atriumseg.io.sparse_gzip import compress_labels

MASK_NAMES = ("mask.nrrd", "mask.nii.gz")


class SegmentStyle(NamedTuple):
    """A segment's ID, name and colour (#rrggbb) in 3D Slicer."""

    key: str
    title: str
    colour: str


def build_segment_fields(styles: Mapping[int, SegmentStyle], box: Box) -> dict[str, str]:
    """Return the NRRD fields that make 3D Slicer load named, coloured segments."""
    return {
        f"Segment{index}_{key}": text
        for index, (value, style) in enumerate(styles.items())
        for key, text in {
            "ID": style.key,
            "Name": style.title,
            "Color": " ".join(
                f"{channel / 255:.3f}" for channel in bytes.fromhex(style.colour[1:])
            ),
            "LabelValue": str(value),
            "Layer": "0",
            "Extent": " ".join(f"{axis_slice.start} {axis_slice.stop - 1}" for axis_slice in box),
        }.items()
    }


@dataclass(frozen=True)
class LabelWriter:
    """Writes label maps that are 0 outside `box`: NIfTI for a NIfTI `reference`, or else NRRD."""

    reference: Volume
    box: Box

    def write(
        self, stem: Path, cropped_labels: np.ndarray, styles: Mapping[int, SegmentStyle]
    ) -> Path:
        """Write `cropped_labels`, the contents of `box`, with `styles` keyed by label value."""
        reference, box = self.reference, self.box
        if isinstance(reference.source_metadata, nibabel.Nifti1Header):
            path = stem.with_suffix(".nii.gz")
            header = build_nifti_label_header(reference.shape, reference.source_metadata)
            path.write_bytes(compress_labels(cropped_labels, box, reference.shape, header))
        else:
            path = stem.with_suffix(".nrrd")
            header = build_nrrd_label_header(path, reference, build_segment_fields(styles, box))
            path.write_bytes(header + compress_labels(cropped_labels, box, reference.shape))
        return path

    def write_mask(self, directory: Path, mask: np.ndarray) -> Path:
        atrium = SegmentStyle("left_atrium", "Left atrium", "#d8654f")
        return self.write(directory / "mask", mask[self.box].view(np.uint8), {1: atrium})
