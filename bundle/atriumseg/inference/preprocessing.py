"""The paper's preprocessing stages for which MONAI has no sufficiently fast transform.

After loading, `image` is a MetaTensor (1, x, y, z), so any stock transform can be inserted between
them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from monai.transforms import MapTransform, Transform
from nibabel.affines import apply_affine

from atriumseg.geometry.image import Image, swap_lps_ras
from atriumseg.geometry.resizing import (
    FIELD_OF_VIEW_MM,
    SLICE_MM,
    SLICE_SIZE,
    compute_crop_box,
    find_body_centre,
    resize_to_spacing,
)
from atriumseg.geometry.tensors import convert_to_image, convert_to_meta_tensor
from atriumseg.io.axes import check_orientation, override_orientation
from atriumseg.io.labels import Label, align_to_grid, read_mask
from atriumseg.io.read import Source, Spacing, check_spacing, read_scan
from atriumseg.io.scan import Scan
from atriumseg.io.series import Series
from atriumseg.qc.header import correct_geometry_from_label
from atriumseg.support.diagnostics import join_messages
from atriumseg.support.errors import AtriumsegError, check_number
from atriumseg.weights.description import check_crop_centre

Data = dict[Any, Any]
# Other dtypes become float32, since torch supports few operations on them or they waste memory.
PRESERVED_DTYPES = (np.dtype(np.uint8), np.dtype(np.int16))
WHOLE_SCAN_VOXEL_MM = 2.0


@dataclass(frozen=True)
class CropRequest:
    """The inferer's request for a non-default crop, passed under the key "view".

    It is either a crop around `centre_mm`, or the `whole_scan`, uncropped at a coarse spacing.
    """

    centre_mm: np.ndarray | None = None
    whole_scan: bool = False


class LoadScand(Transform):
    """Load `image`, and `label` if `labelled`. The original `Scan` is kept under `scan`.

    The label is used to correct the header. A scan whose spacing cannot be corrected is rejected.
    """

    def __init__(
        self,
        spacing: Spacing = None,
        label: Label = None,
        labelled: bool = False,
        orientation: str | None = None,
    ) -> None:
        self.spacing_mm = check_spacing(spacing)
        self.orientation = check_orientation(orientation)
        self.label = label
        self.labelled = labelled

    def read(self, source: Source) -> Scan:
        scan = override_orientation(read_scan(source, self.spacing_mm), self.orientation)
        if min(scan.shape) == 1 and not self.labelled:
            raise AtriumsegError(f"{scan.name}: is a single slice, and a 3D scan is needed")
        return scan

    def load_label(self, scan: Scan, path: Any) -> Data:
        """Return the label at `path` on the grid of `scan`, and the corrected scan."""
        mask = read_mask(path, self.label)
        if not (label_array := align_to_grid(mask, scan)).any():
            raise AtriumsegError(f"{mask.name}: the label is empty")
        scan, validation = correct_geometry_from_label(scan, label_array)
        if not validation.has_valid_scale:
            raise AtriumsegError(f"{scan.name}: {join_messages(validation.warnings)}")
        label = convert_to_meta_tensor(Image(label_array.astype(np.uint8), scan.affine), {})
        return {"scan": scan, "label": label, "warnings": validation.warnings}

    def __call__(self, data: Data) -> Data:
        """Load `data["image"]`, unless the inferer has passed a loaded `scan`."""
        if "scan" not in data:
            scan = self.read(source := data["image"])
            data = {**data, "source": source, "scan": scan}
            if self.labelled:
                data |= self.load_label(scan, data["label"])
        scan = data["scan"]
        # MONAI Label writes the mask with the first two keys. A series has no single path.
        meta = {
            "spatial_shape": np.array(scan.shape),
            "original_affine": swap_lps_ras(scan.header_affine),
            "filename_or_obj": ""
            if isinstance(scan.source_metadata, Series)
            else str(data.get("source")),
        }
        # Always copy, so that no transform can modify the scan that is measured.
        array = scan.array.astype(
            scan.array.dtype if scan.array.dtype in PRESERVED_DTYPES else "f4"
        )
        return data | {"image": convert_to_meta_tensor(Image(array, scan.affine), meta)}


class CentreCropd(MapTransform):
    """Crop every key to a square of `size_mm` around the first key's body or image centre."""

    def __init__(
        self, keys: str | Sequence[str], size_mm: float = FIELD_OF_VIEW_MM, centre: str = "body"
    ) -> None:
        super().__init__(keys)
        check_number("size_mm", size_mm, 10, 2000)
        self.size_mm = size_mm
        self.centre = check_crop_centre(centre)

    def find_centre_index(self, image: Image, request: CropRequest) -> np.ndarray:
        if request.centre_mm is not None:
            return np.asarray(apply_affine(np.linalg.inv(image.affine), request.centre_mm))
        return find_body_centre(image) if self.centre == "body" else np.array(image.shape) / 2

    def __call__(self, data: Data) -> Data:
        if (request := data.get("view", CropRequest())).whole_scan:
            return data
        images = {key: convert_to_image(data[key]) for key in self.key_iterator(data)}
        first = next(iter(images.values()))
        box = compute_crop_box(first, self.find_centre_index(first, request), self.size_mm)
        return data | {
            key: convert_to_meta_tensor(image.crop(box), data[key].meta)
            for key, image in images.items()
        }


class ResizeFieldd(MapTransform):
    """Resample so that `size` pixels span `field_mm`, with slices `slice_mm` apart.

    Unlike MONAI's Resized, it never stretches a smaller scan; `pad` fills with the minimum instead.
    Outlying fill values and intensity spikes are clipped.
    """

    def __init__(
        self,
        keys: str | Sequence[str],
        size: int = SLICE_SIZE,
        field_mm: float = FIELD_OF_VIEW_MM,
        slice_mm: float = SLICE_MM,
        pad: bool = True,
    ) -> None:
        super().__init__(keys)
        check_number("size", size, 16, 2048, integer=True)
        check_number("field_mm", field_mm, 10, 2000)
        check_number("slice_mm", slice_mm, 0.2, 20)
        self.size = size
        self.field_mm = field_mm
        self.slice_mm = slice_mm
        self.pad = pad

    def resize_volume(self, image: Image, request: CropRequest) -> Image:
        voxel_mm = np.array([self.field_mm / self.size] * 2 + [self.slice_mm])
        if request.whole_scan:
            return resize_to_spacing(
                image, np.maximum(image.spacing_mm, WHOLE_SCAN_VOXEL_MM), size=1
            )
        return resize_to_spacing(image, voxel_mm, self.size, self.pad)

    def __call__(self, data: Data) -> Data:
        request = data.get("view", CropRequest())
        return data | {
            key: convert_to_meta_tensor(
                self.resize_volume(convert_to_image(data[key]), request), data[key].meta
            )
            for key in self.key_iterator(data)
        }
