"""Read a DICOM SEG as a label map with named segments."""

from pathlib import Path

import numpy as np
import pydicom
from nibabel.affines import from_matvec

from atriumseg.io.dicom import read_stored_values
from atriumseg.io.frames import (
    DicomFile,
    InvalidTagError,
    find_value,
    format_tag,
    list_frame_datasets,
    parse_frames,
    read_header,
    suppress_pydicom_warnings,
)
from atriumseg.io.scan import Volume, check_size
from atriumseg.io.segments import Segment, SegmentHeader
from atriumseg.io.stacks import Stack, group_by_plane
from atriumseg.support.errors import AtriumsegError

MAX_POSITION_ERROR_SLICES = 0.25


def fit_slice_grid(
    stack: Stack, header: pydicom.Dataset, name: str
) -> tuple[np.ndarray, list[int]]:
    """Return the affine, and each frame's slice index. A SEG may omit its empty frames."""
    first, offsets_mm = stack.frames[0], stack.positions_mm - stack.positions_mm[0]
    indices = np.zeros(len(stack.frames))
    if stack.slice_count > 1:
        # The spacing tags are copies of the source's, which are unreliable.
        steps_mm = stack.steps_mm
        unit_mm = np.median(steps_mm[steps_mm < 1.5 * steps_mm.min()])
        indices[1:] = np.cumsum(np.round(stack.gaps_mm / unit_mm))
        step_mm = offsets_mm[-1] / indices[-1]
    else:
        datasets = list_frame_datasets(header)[first.index]
        thickness_mm = find_value(datasets, "SpacingBetweenSlices", "SliceThickness")
        step_mm = np.cross(*first.directions) * float(thickness_mm)
    errors_mm = np.linalg.norm(offsets_mm - np.outer(indices, step_mm), axis=1)
    if errors_mm.max() > MAX_POSITION_ERROR_SLICES * np.linalg.norm(step_mm):
        tag = format_tag("ImagePositionPatient")
        raise AtriumsegError(f"{name}: its frames are unevenly spaced, by {tag}")
    axes = np.column_stack([first.directions.T * first.pixel_mm, step_mm])
    return from_matvec(axes, stack.positions_mm[0]), indices.astype(int).tolist()


def add_segment(layers: list[np.ndarray], planes: dict[int, np.ndarray], value: int) -> int:
    """Paint `planes` by slice index into the first layer without overlap, and return its index."""

    def has_overlap(layer: np.ndarray) -> bool:
        return any(layer[index][plane].any() for index, plane in planes.items())

    layer_index = next((i for i, layer in enumerate(layers) if not has_overlap(layer)), len(layers))
    if layer_index == len(layers):
        layers.append(np.zeros_like(layers[0]))
    for index, plane in planes.items():
        layers[layer_index][index][plane] = value
    return layer_index


@suppress_pydicom_warnings()
def read_dicom_seg(path: Path, name: str) -> Volume:
    """Read a binary, fractional or label map SEG. Each segment's number is its label value."""
    header = read_header(path)
    try:
        frames = parse_frames(DicomFile.from_header(path, header), header)
    except InvalidTagError as error:
        raise AtriumsegError(f"{name}: its {error}") from error
    if len(group_by_plane(frames)) > 1:
        raise AtriumsegError(f"{name}: its frames differ in orientation or pixel size")
    stack = Stack(frames)
    affine, slice_indices = fit_slice_grid(stack, header, name)
    shape = (*frames[0].shape, slice_indices[-1] + 1)
    check_size(name, shape)
    values, datasets = read_stored_values(path, name), list_frame_datasets(header)
    titles = {int(s.SegmentNumber): str(s.get("SegmentLabel", "")) for s in header.SegmentSequence}
    layers = [np.zeros(shape[::-1], np.min_scalar_type(max(titles)))]
    layer_indices = dict.fromkeys(titles, 0)
    if header.SegmentationType == "LABELMAP":
        layers[0][slice_indices] = values[[frame.index for frame in stack.frames]]
    else:
        is_fractional = header.SegmentationType == "FRACTIONAL"
        threshold = header.MaximumFractionalValue // 2 if is_fractional else 0
        numbers = [find_value(items, "ReferencedSegmentNumber") for items in datasets]
        for number in titles:
            planes = {
                index: values[frame.index] > threshold
                for frame, index in zip(stack.frames, slice_indices, strict=True)
                if numbers[frame.index] == number
            }
            layer_indices[number] = add_segment(layers, planes, number)
    segments = tuple(Segment(titles[n], layer_indices[n], n) for n in titles if n)
    array = (layers[0] if len(layers) == 1 else np.stack(layers)).T
    return Volume(array, affine, affine, name, source_metadata=SegmentHeader(segments, True))
