"""Identify a scan by its voxels, independent of its file name and format."""

import hashlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from atriumseg.datasets.discovery import resolve_parent
from atriumseg.io import names
from atriumseg.io.content import Content, classify_array
from atriumseg.io.nifti import FileVolume
from atriumseg.io.read import ScanSource, hash_source, read_raw_scan, replace_non_finite
from atriumseg.io.scan import Scan, Volume
from atriumseg.io.series import Series
from atriumseg.support.errors import AtriumsegError

# Correlation of the Laplacians of a scan and of a filtered copy; see docs/usage.md.
MIN_COPY_CORRELATION = 0.6


def orient_by_header[V: Volume](scan: V) -> V:
    return replace(scan, affine=scan.header_affine).orient_to_lps()


def sum_voxels(array: np.ndarray) -> float:
    """Return `array.sum(dtype=float)`. Short integers take a faster, equally exact path."""
    if array.dtype.kind not in "iu" or array.itemsize > 2:
        return float(array.sum(dtype=float))
    axis = int(np.abs(array.strides).argmax())
    fits_uint16 = array.dtype == np.uint8 and array.shape[axis] <= 257
    return float(array.sum(axis, np.uint16 if fits_uint16 else np.int32).sum(dtype=float))


def hash_scan_content(scan: Volume) -> str:
    """Return a hash of `scan` that is independent of format, dtype and axis order.

    It covers the shape, the spacing, a subsample of the voxels and the sum of all of them.
    """
    scan = orient_by_header(scan)
    total = sum_voxels(scan.array)
    sizes = f"{scan.array.shape} {[f'{size:.3g}' for size in scan.spacing_mm + 1e-5]} {total:.8g}"
    sample = np.ascontiguousarray(scan.array[::4, ::4].T, np.float32)
    digest = hashlib.sha256(sizes.encode())
    digest.update(sample.data)
    return digest.hexdigest()


def is_copy(scan: Scan, other: Scan) -> bool:
    """Return whether `other` is `scan` after an intensity change, such as denoising."""
    scan, other = orient_by_header(scan), orient_by_header(other)
    if scan.array.shape != other.array.shape:
        return False
    # Only the centre is compared, since two patients' body outlines can be similar.
    size = np.array(scan.array.shape)
    start = ((size - 120 / scan.spacing_mm) // 2).clip(min=0).astype(int)
    centre_box, sigma = tuple(map(slice, start, size - start, strict=True)), 2 / scan.spacing_mm
    first, second = (
        ndimage.gaussian_laplace(image.array[centre_box].astype(np.float32), sigma).ravel()
        for image in (scan, other)
    )
    return bool(
        abs(first @ second) > MIN_COPY_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second)
    )


class ScanFile:
    """A scan's file or series, read lazily. Values that cannot be read are None."""

    def __init__(self, source: ScanSource) -> None:
        self.source = source

    @cached_property
    def location(self) -> Path:
        """The resolved path of the file, or of the directory or zip file of the series."""
        source = self.source
        if isinstance(source, Series):
            return source.location
        return resolve_parent(source.path if isinstance(source, FileVolume) else source)

    @property
    def name(self) -> str:
        """The case name, before any collision is resolved."""
        source = self.source
        if isinstance(source, FileVolume):
            return names.build_case_name(source.path) + source.suffix
        return source.name if isinstance(source, Series) else names.build_case_name(source)

    def read(self) -> Scan | None:
        try:
            return replace_non_finite(read_raw_scan(self.source))
        except AtriumsegError, MemoryError:
            return None

    @cached_property
    def source_sha256(self) -> str | None:
        try:
            return hash_source(self.source)
        except AtriumsegError, OSError:
            return None

    @property
    def file_sha256(self) -> str | None:
        """The source's hash, including a series' name, since one file can hold several."""
        if self.source_sha256 and isinstance(self.source, Series):
            return hashlib.sha256((self.source_sha256 + self.name).encode()).hexdigest()
        return self.source_sha256

    @cached_property
    def content_sha256(self) -> str | None:
        scan = self.read()
        return None if scan is None else hash_scan_content(scan)

    def is_label_map(self) -> bool:
        """Return whether the file has few distinct values, as a mask does."""
        scan = self.read()
        return scan is not None and classify_array(scan.array) is not Content.INTENSITIES

    def is_copy_of(self, other: ScanFile) -> bool:
        first, second = self.read(), other.read()
        return bool(first and second and is_copy(first, second))
