"""Tell a scan from a mask by its voxels, reading only the start of a scan where possible."""

from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import numpy as np

from atriumseg.io import metaimage, nifti, nrrd
from atriumseg.io.data_files import DataFile
from atriumseg.io.names import get_image_suffix
from atriumseg.io.read import read_volume
from atriumseg.support.errors import AtriumsegError

MAX_LABELS = 32
# Distinct byte values, in any data type: a scan has at least the first, and a mask at most the
# second. A file between the two is read in full.
MIN_SCAN_BYTE_VALUES, MAX_LABEL_BYTE_VALUES = 17, 40
# A coarsely quantised scan has few values too, but most of its voxels differ from their neighbour.
MIN_SCAN_VALUES, MIN_SCAN_CHANGE_FRACTION = 9, 0.5
BYTE_STRIDE = 13  # odd, so that every byte of a multi-byte voxel is sampled
MAX_PROBED_BYTES = 2**29
# A probability map is within SATURATION of 0 or 1 in this fraction of its voxels.
MIN_SATURATED_FRACTION, SATURATION = 0.8, 0.02


class Content(Enum):
    INTENSITIES = auto()
    LABELS = auto()
    PROBABILITIES = auto()
    UNKNOWN = auto()  # constant or unreadable


def compute_change_fraction(array: np.ndarray) -> float:
    """Return the fraction of foreground voxels that differ from the next along axis 0."""
    rows = array[:, ::2, ::2]
    is_foreground = rows[:-1] != rows.min()
    return float(((rows[:-1] != rows[1:]) & is_foreground).sum() / max(is_foreground.sum(), 1))


def classify_array(array: np.ndarray) -> Content:
    sample = np.nan_to_num(array[::2, ::2, ::2])
    values = np.unique(sample)
    if len(values) <= MAX_LABELS:
        if (
            len(values) >= MIN_SCAN_VALUES
            and compute_change_fraction(array) > MIN_SCAN_CHANGE_FRACTION
        ):
            return Content.INTENSITIES
        is_constant = len(values) == 1 and not array.min() < array.max()
        return Content.UNKNOWN if is_constant else Content.LABELS
    if values[0] >= 0 and values[-1] <= 1 + SATURATION:
        saturated_fraction = np.mean((sample < SATURATION) | (sample > 1 - SATURATION))
        if saturated_fraction > MIN_SATURATED_FRACTION:
            return Content.PROBABILITIES
    return Content.INTENSITIES


def list_data_files(path: Path) -> Iterable[DataFile]:
    suffix = get_image_suffix(path)
    if suffix in (".mha", ".mhd"):
        return metaimage.find_metaimage_data(path)
    if suffix in (".nrrd", ".nhdr"):
        return nrrd.find_nrrd_data(path, *nrrd.read_header_lines(path))
    return [nifti.locate_data(nifti.load_image(path))]


def has_many_byte_values(path: Path) -> bool | None:
    """Return whether the decoded voxel data is too varied for labels, or None if undecidable."""
    is_present, byte_count = np.zeros(256, bool), 0
    with suppress(Exception):  # the error is reported when the file is read
        for data_file in list_data_files(path):
            if data_file.encoding == "text":
                return None
            for chunk in data_file.decode_chunks():
                is_present[np.frombuffer(chunk, np.uint8)[::BYTE_STRIDE]] = True
                if is_present.sum() > MAX_LABEL_BYTE_VALUES:
                    return True
                if (byte_count := byte_count + len(chunk)) > MAX_PROBED_BYTES:
                    return None
        if is_present.sum() < MIN_SCAN_BYTE_VALUES:
            return False
    return None


def classify_file(path: Path) -> Content:
    try:
        return classify_array(read_volume(path, allow_layers=True).array)
    except AtriumsegError, MemoryError:
        return Content.UNKNOWN


def contains_labels(path: Path) -> bool:
    """Return whether `path` is a label map. A scan is not read in full."""
    return not has_many_byte_values(path) and classify_file(path) is Content.LABELS


def contains_intensities(path: Path) -> bool:
    """Return whether `path` is a scan. A label map is not loaded into memory."""
    return has_many_byte_values(path) is not False and classify_file(path) is Content.INTENSITIES
