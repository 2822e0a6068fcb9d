"""Read a mask, and align it to its scan's grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations
from nibabel.affines import voxel_sizes

from atriumseg.geometry.grids import find_grid_offset, is_same_grid, paste_array
from atriumseg.geometry.image import format_sizes, shift_affine
from atriumseg.io.content import MAX_LABELS
from atriumseg.io.nifti import get_itk_affine, get_nibabel_affine, has_affine
from atriumseg.io.oversampling import downsample_to_grid
from atriumseg.io.parts import decode_parts, is_parts_file
from atriumseg.io.read import read_volume
from atriumseg.io.scan import LabelMap, Volume, check_size
from atriumseg.io.segments import Segment, SegmentHeader, get_label_values
from atriumseg.support.errors import AtriumsegError, UsageError

# The atrium's value or segment name, or several of them, whose union is the atrium.
type Label = int | str | Sequence[int | str] | None


def check_label(label: Any) -> int | str | list[int | str] | None:
    """Return `label` as it is stored: None, one value or name, or a sorted list of several."""
    if label is None:
        return None
    items = list(label) if isinstance(label, list | tuple) else [label]
    if not items or any(isinstance(x, bool) or not isinstance(x, Integral | str) for x in items):
        raise UsageError(f"label must be one or more whole numbers or segment names, not {label!r}")
    distinct = sorted({x if isinstance(x, str) else int(x) for x in items}, key=repr)
    return distinct if len(distinct) > 1 else distinct[0]


def find_segment(mask: Volume, segments: tuple[Segment, ...], name: str) -> Segment:
    """Return the only one of `segments` called `name`, ignoring case."""
    matches = [
        segment for segment in segments if segment.name.casefold() == name.strip().casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if not segments:
        raise AtriumsegError(f"{mask.name}: has no named segments; give --label the atrium's value")
    listing = ", ".join(f"'{segment.name}'" for segment in segments)
    count = len(matches) or "no"
    raise AtriumsegError(f"{mask.name}: has {count} segments named '{name}', among {listing}")


def get_segments(mask: Volume) -> tuple[Segment, ...]:
    header = mask.source_metadata
    return header.segments if isinstance(header, SegmentHeader) else ()


def select_label(
    mask: Volume, layers: list[np.ndarray], values: list[np.ndarray], label: int | str
) -> np.ndarray:
    """Return the boolean array of one value or segment name. `values` are those of each layer."""
    if isinstance(label, str):
        return find_segment(mask, get_segments(mask), label).extract_mask(layers)
    matching_layers = [
        layer for layer, layer_values in zip(layers, values, strict=True) if label in layer_values
    ]
    if len(matching_layers) > 1:
        raise AtriumsegError(
            f"{mask.name}: has the label {label} in {len(matching_layers)} layers; "
            "give --label the segment's name, or save the atrium alone"
        )
    return np.asarray((matching_layers or layers)[0] == label)


def read_labels(
    path: Path | str | Volume, label: Label = None, label_if_ambiguous: bool = False
) -> LabelMap:
    """Read a boolean mask, or `part` + 1 from a file of the atrium's parts.

    `label` selects the atrium; `label_if_ambiguous` limits it to a file with several values. A
    single non-zero value is the atrium, and probabilities are thresholded at 0.5.
    """
    label, mask = check_label(label), read_volume(path, allow_layers=True)
    array = mask.array
    if array.dtype.kind == "f":
        array = np.nan_to_num(array, copy=False).round(4)  # a NIfTI scale slope is inexact
    layers = [array] if array.ndim == 3 else list(np.moveaxis(array, 3, 0))
    values = [get_label_values(layer) for layer in layers]
    count = sum(map(len, values))
    segments = get_segments(mask)
    file_path = Path(mask.name if isinstance(path, Volume) else path)
    if count > 1 and (label is None or label_if_ambiguous) and is_parts_file(file_path, segments):
        return LabelMap.from_volume(mask, decode_parts(mask.name, layers, segments))
    if label is None or (label_if_ambiguous and count <= 1):
        layer_index = int(np.argmax([len(layer_values) for layer_values in values]))
        if count <= 1:
            return LabelMap.from_volume(mask, layers[layer_index] != 0)
        layer_values = values[layer_index]
        if len(layer_values) == count and layer_values[0] > 0 and layer_values[-1] <= 1:
            return LabelMap.from_volume(mask, layers[layer_index] > 0.5)
        if count > MAX_LABELS and not segments:
            raise AtriumsegError(f"{mask.name}: has {count} values, so it is a scan, not a mask")
        names = {(segment.layer, segment.value): f" ({segment.name})" for segment in segments}
        listing = ", ".join(
            f"{value:g}{names.get((layer, value), '')}"
            for layer, layer_values in enumerate(values)
            for value in layer_values
        )
        raise AtriumsegError(
            f"{mask.name}: has labels {listing}; give --label one or more for the atrium"
        )
    items = label if isinstance(label, list) else [label]
    selections = (select_label(mask, layers, values, item) for item in items)
    return LabelMap.from_volume(mask, reduce(np.logical_or, selections))


def read_mask(path: Path | str, label: Label = None, label_if_ambiguous: bool = False) -> LabelMap:
    """Read a boolean mask with its header's geometry. See `read_labels` for the arguments."""
    return read_labels(path, label, label_if_ambiguous).binarise()


def list_candidate_affines(image: Volume) -> list[np.ndarray]:
    """Return the affines that ITK and nibabel assign to `image`, which can differ for NIfTI."""
    header, shape = image.source_metadata, image.array.shape
    if not isinstance(header, nibabel.Nifti1Header) or not has_affine(header):
        return [image.header_affine]
    if is_same_grid(image.header_affine, get_itk_affine(header), shape):  # still the file's grid
        return [image.header_affine, get_nibabel_affine(header)]
    return [image.header_affine]


def match_axis_order[V: Volume](mask: V, affine: np.ndarray) -> V:
    """Return `mask` with its axes permuted and flipped to match `affine`."""
    return mask.reorder_axes(
        orientations.io_orientation(np.linalg.inv(affine) @ mask.header_affine)
    )


def is_segmentation_file(image: Volume) -> bool:
    """Return whether `image` is a .seg.nrrd or a DICOM SEG, which may be cropped or oversampled."""
    header = image.source_metadata
    is_dicom_seg = isinstance(header, SegmentHeader) and header.is_dicom
    return is_dicom_seg or image.name.lower().endswith(".seg.nrrd")


def undo_oversampling[V: Volume](mask: V, reference: Volume) -> V:
    """Return an oversampled segmentation at the voxel size of `reference`, or else `mask`."""
    if not is_segmentation_file(mask):
        return mask
    ordered = match_axis_order(mask, reference.header_affine)
    downsampled = downsample_to_grid(ordered, reference.header_affine)
    return mask if downsampled is ordered else match_axis_order(downsampled, mask.header_affine)


def locate_on_grid(mask: Volume, scan: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the array of `mask` in the axis order of `scan`, and its start index there."""
    mask = undo_oversampling(mask, scan)
    scan_affines, mask_affines = list_candidate_affines(scan), list_candidate_affines(mask)
    for scan_affine, mask_affine in product(scan_affines, mask_affines):
        candidate = match_axis_order(replace(mask, header_affine=mask_affine), scan_affine)
        start = find_grid_offset(scan_affine, candidate.header_affine, candidate.array.shape)
        if start is None:
            continue
        # A different shape at the same origin is usually another scan's mask, and the same shape
        # at an offset has a wrong origin. Segmentation files are trusted in both cases.
        is_trusted = is_segmentation_file(mask) or is_segmentation_file(scan)
        is_same_shape = candidate.array.shape == scan.array.shape
        if is_trusted or is_same_shape != start.any():
            return candidate.array, start
    candidate = match_axis_order(mask, scan.header_affine)
    spacings = voxel_sizes(candidate.header_affine), voxel_sizes(scan.header_affine)
    if not np.allclose(*spacings, rtol=1e-4):
        difference = f"voxels of {format_sizes(spacings[0])} mm against {format_sizes(spacings[1])}"
    elif candidate.array.shape != scan.array.shape:
        difference = f"{format_sizes(candidate.shape)} voxels against {format_sizes(scan.shape)}"
    else:
        difference = "its origin or directions differ"
    raise build_grid_error(mask, scan, difference)


def build_grid_error(mask: Volume, scan: Volume, difference: str) -> AtriumsegError:
    return AtriumsegError(f"{mask.name}: is on another grid than {scan.name} ({difference})")


def align_to_grid(mask: Volume, scan: Volume) -> np.ndarray:
    """Return the array of `mask` on the grid of `scan`, undoing any crop or axis permutation.

    A boolean mask must fit inside the grid. Any other image is truncated to it.
    """
    array, start = locate_on_grid(mask, scan)
    aligned = paste_array(array, start, scan.array.shape)
    is_truncated = aligned is not array and np.count_nonzero(aligned) < np.count_nonzero(array)
    if is_truncated and array.dtype == bool:
        raise build_grid_error(mask, scan, "it marks voxels outside that one")
    return aligned


def pad_to_union(mask: LabelMap, other: LabelMap) -> LabelMap:
    """Return `mask` padded with zeros to include the grid of `other`. Either may be a crop."""
    array, start = locate_on_grid(other, mask)
    union_start = np.minimum(start, 0)
    shape = np.maximum(start + array.shape, mask.array.shape) - union_start
    if tuple(shape) == mask.array.shape:
        return mask
    check_size(f"{other.name} with {mask.name}", shape)
    return replace(
        mask,
        array=paste_array(mask.array, -union_start, shape),
        affine=shift_affine(mask.affine, union_start),
        header_affine=shift_affine(mask.header_affine, union_start),
    )
