"""Read a scan in any format, and determine its true voxel spacing."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes

from atriumseg.geometry.image import format_sizes, rescale_to_spacing
from atriumseg.io.archive import hash_content
from atriumseg.io.challenge import apply_challenge_spacing, count_challenge_extents
from atriumseg.io.data_files import build_read_error
from atriumseg.io.formats import describe_modality, describe_unsupported_format
from atriumseg.io.metaimage import read_metaimage
from atriumseg.io.names import (
    SUFFIXES,
    find_pair_data,
    format_path,
    get_image_suffix,
    is_generic,
    resolve_pair_header,
)
from atriumseg.io.nifti import NIFTI_SUFFIXES, FileVolume, read_nifti
from atriumseg.io.nrrd import read_nrrd
from atriumseg.io.scan import Scan, Volume
from atriumseg.io.series import Series, is_dicom, read_modality
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.errors import AtriumsegError, UsageError, check_number, get_system_message
from atriumseg.support.files import hash_file

# Lazy, because they need pydicom 3, and MONAI Label's environment has pydicom 2.
lazy from atriumseg.io.dicom import read_series
lazy from atriumseg.io.dicom_mask import read_dicom_seg

ScanSource = Path | Series | FileVolume
# A `Volume` is an image in memory, with its header's uncorrected geometry.
Source = ScanSource | str | Volume
Spacing = Sequence[float] | None
MIN_EXTENT_MM, MAX_EXTENT_MM, MAX_VOLUME_LITRES = 30, 1200, 400
# Filters with a radius in millimetres take time and memory that grow with this ratio.
MAX_VOXEL_ASPECT_RATIO = 40


def check_spacing(spacing_mm: Any) -> Spacing:
    """Return `spacing_mm` as three floats, or None. Raises UsageError if it is invalid."""
    if spacing_mm is None:
        return None
    if not isinstance(spacing_mm, list | tuple | np.ndarray) or len(spacing_mm) != 3:
        raise UsageError(f"spacing must be three numbers in millimetres, not {spacing_mm!r}")
    sizes = np.asarray(spacing_mm).tolist()
    for size in sizes:
        check_number("each spacing", size, 0.01, 50)
    return tuple(map(float, sizes))


def format_source(source: Source) -> str:
    """Return the name of `source` for messages. A DICOM file's name can identify the patient."""
    if isinstance(source, Series | Volume):
        return source.name
    if isinstance(source, FileVolume):
        return f"{format_path(source.path)}, volume {source.index + 1}"
    path = Path(source)
    return "the DICOM file" if not get_image_suffix(path) and is_dicom(path) else format_path(path)


def format_image(source: Source) -> str:
    """Return the name of a mask's scan for messages about the mask's case.

    That case is named after the mask, so only a file name that states just a role is shown.
    """
    path = source.path if isinstance(source, FileVolume) else source
    is_private = isinstance(path, Path | str) and not is_generic(Path(path))
    return "the given scan" if is_private else format_source(source)


def read_volume(source: Source, allow_layers: bool = False, name: str | None = None) -> Volume:
    """Return the voxels and the header's uncorrected geometry.

    `allow_layers` accepts a DICOM SEG, and an NRRD with a fourth, non-spatial axis. `name`
    replaces the file's name in messages.
    """
    name = name or format_source(source)
    try:
        if isinstance(source, Volume):
            volume = source
        elif isinstance(source, Series):
            volume = read_series(source)
        elif isinstance(source, FileVolume):
            volume = read_nifti(source.path, name, source.index)
        else:
            volume = read_file(resolve_pair_header(Path(source)), name, allow_layers)
    except AtriumsegError, MemoryError:
        raise
    except Exception as error:  # each reader raises its own types for a corrupt file
        cause = get_system_message(error) or "its header or its data is damaged or incomplete"
        raise build_read_error(name, cause) from error
    if volume.array.dtype.kind not in "uif":
        raise AtriumsegError(f"{name}: its voxels are colours or complex numbers, not grey values")
    matrix = volume.affine[:3, :3]
    if not (
        np.isfinite(volume.affine).all()
        and abs(np.linalg.det(matrix)) > 0.1 * volume.spacing_mm.prod()
    ):
        raise AtriumsegError(f"{name}: its header's affine is singular or not finite")
    return volume


def build_format_error(path: Path, name: str, is_mask: bool) -> AtriumsegError:
    """Return the error for a file without one of SUFFIXES, which names its format if possible."""
    modality = read_modality(path)
    if modality == b"MR" and not is_mask:
        return AtriumsegError(f"{name}: is one file of a DICOM series; give the series' directory")
    kind = describe_modality(modality) if modality else describe_unsupported_format(path)
    if not kind and is_dicom(path):
        return build_read_error(name, "its header is damaged or incomplete")
    if not kind:
        return AtriumsegError(f"{name}: is neither DICOM nor one of {', '.join(SUFFIXES)}")
    role, dicom = ("mask", "DICOM SEG") if is_mask else ("scan", "DICOM MR")
    return AtriumsegError(
        f"{name}: is {kind}, which is not supported as a {role}; "
        f"give NRRD, NIfTI, MetaImage or {dicom}"
    )


def read_file(path: Path, name: str, allow_layers: bool) -> Volume:
    """Dispatch to the reader for the suffix of `path`. `name` identifies it in messages."""
    suffix = get_image_suffix(path)
    if not suffix:
        if allow_layers and read_modality(path) == b"SEG":
            return read_dicom_seg(path, name)
        raise build_format_error(path, name, allow_layers)
    if path.stat().st_size == 0:
        raise AtriumsegError(f"{name}: the file is empty")
    if suffix in (".mha", ".mhd"):
        return read_metaimage(path, name)
    if suffix in NIFTI_SUFFIXES:
        return read_nifti(path, name)
    return read_nrrd(path, name, allow_layers)


def correct_spacing[V: Volume](volume: V, spacing_mm: Spacing = None) -> V:
    """Return `volume` with `spacing_mm`, or else the spacing that its header alone implies."""
    if spacing_mm is not None:
        volume = replace(
            volume,
            affine=rescale_to_spacing(volume.affine, spacing_mm),
            confirmed=volume.confirmed | {"spacing"},
        ).add_diagnostic(Diagnostic.from_code(Code.SPACING_GIVEN, spacing_mm=spacing_mm))
    elif count_challenge_extents(volume) == 3:  # no real scan is 576 mm wide and only 88 mm high
        volume = apply_challenge_spacing(volume)
    elif not volume.has_spacing:
        raise AtriumsegError(
            f"{volume.name}: its header has no voxel size in a known unit; give --spacing X Y Z"
        )
    if volume.spacing_mm.max() > MAX_VOXEL_ASPECT_RATIO * volume.spacing_mm.min():
        raise AtriumsegError(
            f"{volume.name}: its voxels of {format_sizes(volume.spacing_mm)} mm exceed the aspect "
            f"ratio limit of {MAX_VOXEL_ASPECT_RATIO}; if that size is wrong, give --spacing X Y Z"
        )
    return volume


def replace_non_finite[V: Volume](volume: V) -> V:
    """Replace non-finite voxels, which resampling tools use as padding, with the minimum."""
    if volume.array.dtype.kind != "f" or (is_finite := np.isfinite(volume.array)).all():
        return volume
    minimum = volume.array.min(where=is_finite, initial=np.inf) if is_finite.any() else 0
    return replace(volume, array=np.where(is_finite, volume.array, minimum))


def read_raw_scan(source: Source, name: str | None = None) -> Scan:
    """Read a scan with its header's uncorrected geometry, and without checking its content."""
    volume = read_volume(source, name=name)
    return Scan.from_volume(volume, volume.array)


def read_scan(source: Source, spacing_mm: Spacing = None) -> Scan:
    """Read a greyscale scan that is finite, not constant, and of a plausible extent."""
    scan = correct_spacing(read_raw_scan(source), spacing_mm)
    extents_mm = scan.array.shape * voxel_sizes(scan.affine)
    is_too_large = extents_mm.max() > MAX_EXTENT_MM or extents_mm.prod() > MAX_VOLUME_LITRES * 1e6
    if is_too_large or np.median(extents_mm) < MIN_EXTENT_MM:
        raise AtriumsegError(
            f"{scan.name}: its extent of {format_sizes(extents_mm)} mm is implausible for a heart "
            "scan; if its voxel size is wrong, give --spacing X Y Z"
        )
    scan = replace_non_finite(scan)
    array = scan.array
    low, high = array.min(), array.max()
    if low == high:
        raise AtriumsegError(f"{scan.name}: is blank; every voxel is {low}")
    if not any(((plane > low) & (plane < high)).any() for plane in array.T):
        raise AtriumsegError(f"{scan.name}: has only two values, so it is a mask and not a scan")
    return scan


def hash_source(source: ScanSource | str) -> str:
    """Return the SHA-256 hex digest of `source`, including any detached voxel data."""
    if isinstance(source, Series):
        content = "".join(map(hash_content, source.files)).encode()
    elif isinstance(source, FileVolume):
        content = (hash_source(source.path) + source.suffix).encode()
    elif get_image_suffix(path := resolve_pair_header(Path(source))) == ".hdr":
        content = (hash_file(path) + hash_file(find_pair_data(path))).encode()
    elif get_image_suffix(path) in (".nhdr", ".mhd"):  # the voxels are in another file
        content = path.read_bytes() + read_volume(source, allow_layers=True).array.tobytes("F")
    else:
        return hash_file(path)
    return hashlib.sha256(content).hexdigest()
