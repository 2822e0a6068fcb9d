"""Read a DICOM series as a scan, applying each slice's rescale slope and intercept."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import get_decoder
from pydicom.tag import Tag

from atriumseg.io.archive import FilePath
from atriumseg.io.frames import (
    Frame,
    InvalidTagError,
    format_tag,
    read_dataset,
    suppress_pydicom_warnings,
)
from atriumseg.io.itk import read_dicom_pixels
from atriumseg.io.scan import Volume, check_size
from atriumseg.io.series import Series
from atriumseg.io.stacks import group_frames
from atriumseg.support.errors import AtriumsegError, get_system_message

TRANSFER_SYNTAX_TAG = Tag("TransferSyntaxUID")
LAYOUT_KEYWORDS = (
    "Rows",
    "Columns",
    "NumberOfFrames",
    "SamplesPerPixel",
    "PhotometricInterpretation",
)
BIT_DEPTH_KEYWORDS = ("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
PIXEL_TAGS = [Tag(keyword) for keyword in (*LAYOUT_KEYWORDS, *BIT_DEPTH_KEYWORDS, "PixelData")]


def get_transfer_syntax(dataset: pydicom.FileDataset) -> uid.UID:
    """Return the transfer syntax. A file without a preamble may omit it, and is uncompressed."""
    is_implicit, _ = dataset.original_encoding
    default = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    return uid.UID(dataset.file_meta.get("TransferSyntaxUID") or default)


def decompress_frames(dataset: pydicom.FileDataset) -> Iterator[np.ndarray]:
    """Yield frames decoded by ITK, since pydicom has no JPEG codecs. Modifies `dataset`."""
    frames = generate_frames(dataset.PixelData, number_of_frames=dataset.NumberOfFrames)
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID, dataset.preamble, dataset.NumberOfFrames = "2.25.1", None, 1
    dataset.file_meta = FileMetaDataset(
        {TRANSFER_SYNTAX_TAG: dataset.file_meta[TRANSFER_SYNTAX_TAG]}
    )
    with tempfile.TemporaryDirectory() as directory:
        for frame in frames:
            dataset.PixelData = encapsulate([frame])
            dataset.save_as(path := Path(directory, "pixels.dcm"), enforce_file_format=True)
            yield read_dicom_pixels(path)


def read_stored_values(path: FilePath, name: str) -> np.ndarray:
    """Return the stored values (frames, rows, columns) of `path`, with black as the minimum."""
    dataset = read_dataset(path, specific_tags=PIXEL_TAGS)
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise AtriumsegError(f"{name}: is in colour, by {format_tag('SamplesPerPixel')}")
    if dataset.get("BitsAllocated") not in (1, 8, 16, 32, 64):
        raise AtriumsegError(f"{name}: {InvalidTagError('BitsAllocated')}")
    syntax, frame_count = get_transfer_syntax(dataset), int(dataset.get("NumberOfFrames") or 1)
    check_size(name, (dataset.Columns, dataset.Rows, frame_count))
    if not syntax.is_transfer_syntax or syntax in uid.MPEGTransferSyntaxes:
        raise AtriumsegError(f"{name}: its {format_tag('TransferSyntaxUID')} is not supported")
    is_inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
    dataset.file_meta.TransferSyntaxUID, dataset.NumberOfFrames = syntax, frame_count
    dataset.BitsStored = dataset.get("BitsStored") or dataset.BitsAllocated
    dataset.PixelRepresentation = dataset.get("PixelRepresentation") or 0
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    # Compressed frames are decoded singly, so memory is allocated only for those that exist.
    if syntax == uid.RLELossless:
        values = np.stack([frame for frame, _ in get_decoder(syntax).iter_array(dataset)])
    elif syntax.is_compressed:
        values = np.stack(list(decompress_frames(dataset)))
    else:
        values, _ = get_decoder(syntax).as_array(dataset)
    if is_inverted:
        values = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - values
    return values.reshape(-1, dataset.Rows, dataset.Columns)


@suppress_pydicom_warnings()
def read_series(series: Series) -> Volume:
    """Read the slices of `series` into a scan. Raises AtriumsegError if it is incomplete."""
    stack = series.stack
    planes: dict[Frame, np.ndarray] = {}
    if stack.geometry_error:
        raise AtriumsegError(f"{series.name}: {stack.geometry_error}")
    check_size(series.name, (*stack.frames[0].shape, stack.slice_count))
    for frames in group_frames(stack.frames, lambda frame: frame.file.path):
        try:
            values = read_stored_values(frames[0].file.path, series.name)
            planes |= {frame: values[frame.index] for frame in frames}
        except AtriumsegError, MemoryError:
            raise
        except Exception as error:  # its message could contain an identifying path
            cause = get_system_message(error) or f"its {format_tag('PixelData')} is damaged"
            slice_number = stack.frames.index(frames[0]) + 1
            raise AtriumsegError(
                f"{series.name}: slice {slice_number} can't be read: {cause}"
            ) from error
    array = np.stack([planes[frame] for frame in stack.frames])
    if any(frame.rescale != (1, 0) for frame in stack.frames):
        array = array.astype(np.float32)
        for plane, frame in zip(array, stack.frames, strict=True):
            plane *= frame.rescale[0]
            plane += frame.rescale[1]
    return Volume(array.T, stack.affine, stack.affine, series.name, source_metadata=series)
