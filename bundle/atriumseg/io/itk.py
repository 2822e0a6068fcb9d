"""Read and write NRRD, MetaImage and compressed DICOM pixels through SimpleITK."""

import locale
import math
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.affines import voxel_sizes

from atriumseg.io.data_files import DataFile, check_data_size
from atriumseg.io.scan import Volume, check_size
from atriumseg.support.paths import check_unicode

# ITK's warnings quote whole paths, and a path can contain a patient's name.
sitk.ProcessObject.SetGlobalWarningDisplay(False)
if sys.platform == "win32":
    # ITK opens UTF-8 paths through the C runtime, which otherwise assumes the ANSI code page.
    locale.setlocale(locale.LC_CTYPE, ".UTF8")


def read_itk(path: Path, name: str, image_io: str, data_files: Iterable[DataFile]) -> Volume:
    """Read `path` with ITK's `image_io`, after validating its size against `data_files`."""
    check_unicode(path)
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    shape = (*size, 1)[:3]
    check_size(name, shape, math.prod(size[3:]) * reader.GetNumberOfComponents())
    voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    check_data_size(name, data_files, math.prod(shape), voxel_bytes)
    return build_itk_volume(reader.Execute(), name)


def build_itk_volume(image: sitk.Image, name: str) -> Volume:
    """Return a copy of the voxels of `image`, which must be one scalar volume, and its geometry."""
    rank, shape = image.GetDimension(), (*image.GetSize(), 1)[:3]
    affine, ndim = np.eye(4), min(rank, 3)
    matrix = np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing()
    affine[:ndim, :ndim], affine[:ndim, 3] = matrix[:ndim, :ndim], image.GetOrigin()[:ndim]
    # ITK substitutes the identity if the header has no geometry.
    has_spacing = image.HasMetaDataKey("NRRD_space") or not np.allclose(affine, np.eye(4))
    array = sitk.GetArrayFromImage(image).reshape(shape[::-1]).T
    return Volume(array, affine, affine, name, has_spacing=has_spacing)


def read_dicom_pixels(path: Path) -> np.ndarray:
    check_unicode(path)
    return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))


def write_nrrd(
    path: Path, array: np.ndarray, affine: np.ndarray, fields: dict[str, str] | None = None
) -> None:
    """Write `array` (i, j, k) with its LPS `affine` and custom `fields` as a compressed NRRD."""
    image = sitk.GetImageFromArray(array.T)
    spacing = voxel_sizes(affine)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    for key, value in (fields or {}).items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
