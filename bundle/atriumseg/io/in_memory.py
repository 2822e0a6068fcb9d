"""Convert nibabel and SimpleITK images and NumPy arrays, under the rules that apply to files."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.spatialimages import SpatialImage

from atriumseg.geometry.image import format_sizes
from atriumseg.io.data_files import build_read_error
from atriumseg.io.itk import build_itk_volume, write_nrrd
from atriumseg.io.names import format_path
from atriumseg.io.nifti import build_nifti_volume, write_nifti
from atriumseg.io.read import Source, read_volume, replace_non_finite
from atriumseg.io.scan import Volume, check_size
from atriumseg.support.errors import AtriumsegError, UsageError, format_error
from atriumseg.support.files import write_atomically

ImageObject = SpatialImage | sitk.Image


def get_source_path(image: object) -> Path | None:
    """Return the file that nibabel loaded `image` from. The image may have changed since."""
    file_name = image.get_filename() if isinstance(image, SpatialImage) else None
    return Path(file_name).absolute() if file_name else None


def convert_bool_to_uint8(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint8) if array.dtype == bool else array


def convert_nibabel_image(image: Any, name: str) -> Volume:
    shape = (*map(int, image.shape), 1, 1)[:3]
    check_size(name, shape, math.prod(map(int, image.shape[3:])))
    is_nifti2 = isinstance(image.header, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    try:
        # The constructor copies the header, and updates it if `image.affine` differs from it.
        header = image_class(image.dataobj, image.affine, image.header).header
        array = np.array(np.asarray(image.dataobj), order="F").reshape(shape, order="F")
    except MemoryError:
        raise
    except Exception as error:  # nibabel reads lazily, and raises many types
        raise build_read_error(name, format_error(error)) from error
    return build_nifti_volume(convert_bool_to_uint8(array), header, name)


def convert_image(image: ImageObject, role: str) -> Volume:
    """Return a copy of `image` with its header's geometry. `role` names it if it has no file."""
    if isinstance(image, sitk.Image):
        size = image.GetSize()
        volume_count = math.prod(size[3:]) * image.GetNumberOfComponentsPerPixel()
        check_size(role, (*size, 1)[:3], volume_count)
        return build_itk_volume(image, role)
    path = get_source_path(image)
    return convert_nibabel_image(image, format_path(path) if path else role)


def convert_array(array: np.ndarray, volume: Volume, role: str) -> Volume:
    """Return a copy of `array` with the header of `volume`, whose shape it must have."""
    if array.shape != volume.shape:
        is_transposed = array.shape == volume.shape[::-1]
        raise UsageError(
            f"{role} has the shape {format_sizes(array.shape)}, and image has "
            f"{format_sizes(volume.shape)}"
            + ("; an array from SimpleITK needs .T" if is_transposed else "")
        )
    header = volume.source_metadata if has_nifti_header(volume) else None
    voxels = convert_bool_to_uint8(np.array(array, order="F"))
    return replace(volume, array=voxels, name=role, source_metadata=header)


def has_nifti_header(volume: Volume) -> bool:
    return isinstance(volume.source_metadata, nibabel.Nifti1Header)


def holds_image(source: Source, volume: Volume) -> bool:
    """Return whether `source` can be read, and has the voxels and the header's grid of `volume`."""
    try:
        stored = replace_non_finite(read_volume(source))
    except AtriumsegError:
        return False
    is_same_grid = np.allclose(stored.header_affine, volume.header_affine, atol=1e-4)
    return is_same_grid and np.array_equal(stored.array, replace_non_finite(volume).array)


def write_image(directory: Path, stem: str, volume: Volume) -> Path:
    """Write `volume` without free-text metadata: as NIfTI if it has such a header, or else NRRD."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / (stem + (".nii.gz" if has_nifti_header(volume) else ".nrrd"))
    array = volume.array.astype(np.float32) if volume.array.dtype == np.float16 else volume.array
    with write_atomically(path) as partial:
        if has_nifti_header(volume):
            write_nifti(partial, array, volume.source_metadata)
        else:
            write_nrrd(partial, array, volume.header_affine)
    return path
