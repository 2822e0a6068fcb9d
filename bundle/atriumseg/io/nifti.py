"""Read and write NIfTI through nibabel, which accepts slightly sheared files that ITK rejects."""

import gzip
import io
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.arrayproxy import ArrayProxy

from atriumseg.geometry.grids import is_same_grid
from atriumseg.geometry.image import convert_affine_to_mm, rescale_to_spacing, swap_lps_ras
from atriumseg.io.data_files import DataFile, check_data_size, require_data_files
from atriumseg.io.itk import read_itk
from atriumseg.io.names import find_pair_data, get_image_suffix
from atriumseg.io.scan import Volume, check_size
from atriumseg.support.diagnostics import Code, Diagnostic

NIFTI_SUFFIXES = (".nii", ".nii.gz", ".hdr")
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and micrometres
GEOMETRY_FIELDS = ("pixdim", "xyzt_units", "qform_", "sform_", "quatern_", "qoffset_", "srow_")
XFORM_SCANNER_ANAT = 1  # the sform or qform code for scanner coordinates
VOLUME_SUFFIX = re.compile(r"_volume\d$")
MAX_FILE_VOLUMES = 4  # more are a time series


@dataclass(frozen=True)
class FileVolume:
    """Volume `index` of the 4D NIfTI at `path`."""

    path: Path
    index: int

    @property
    def suffix(self) -> str:
        """What the volume adds to its file's case name."""
        return f"_volume{self.index + 1}"


def has_affine(header: nibabel.Nifti1Header) -> bool:
    """Return whether `header` has an sform or a qform."""
    return bool(header["sform_code"] or header["qform_code"])


def convert_to_lps_mm(header: nibabel.Nifti1Header, affine: np.ndarray) -> np.ndarray:
    """Convert `affine` from RAS in the unit of `header` to LPS in millimetres."""
    unit_mm = MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return convert_affine_to_mm(swap_lps_ras(affine), unit_mm)


def get_nibabel_affine(header: nibabel.Nifti1Header) -> np.ndarray:
    """Return the LPS affine that nibabel uses: the sform for any non-zero code."""
    return convert_to_lps_mm(header, header.get_best_affine())


def get_itk_affine(header: nibabel.Nifti1Header) -> np.ndarray:
    """Return the LPS affine that ITK uses, and therefore 3D Slicer and ITK-SNAP."""
    pixdim = header["pixdim"][1:4]
    if not has_affine(header):
        return convert_to_lps_mm(header, swap_lps_ras(np.diag([*pixdim, 1.0])))
    sform = header.get_sform()
    axes = sform[:3, :3] / voxel_sizes(sform).clip(min=1e-30)
    is_orthogonal = np.allclose(axes @ axes.T, np.eye(3), atol=1e-4)
    if header["qform_code"] and not (is_orthogonal and header["sform_code"] == XFORM_SCANNER_ANAT):
        return convert_to_lps_mm(header, header.get_qform())
    return convert_to_lps_mm(header, rescale_to_spacing(sform, pixdim) if is_orthogonal else sform)


def load_image(path: Path) -> Any:
    """Return nibabel's image for `path`, without reading its voxels."""
    if get_image_suffix(path) != ".hdr":
        return nibabel.load(path, mmap=False)
    # nibabel.load requires both files of a pair to have the same compression.
    classes = (nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage)
    with path.open("rb") as file:
        prefix = file.read(1024)
    image_class = next(c for c in classes if c.header_class.may_contain_header(prefix))
    files = {"header": str(path), "image": str(find_pair_data(path))}
    return image_class.from_file_map(image_class.make_file_map(files), mmap=False)


def locate_data(image: Any) -> DataFile:
    path = Path(image.file_map["image"].filename)
    return DataFile(path, "gzip" if path.suffix.lower() == ".gz" else "raw")


def split_volumes(path: Path) -> list[Path | FileVolume]:
    """Return the volumes of a NIfTI that has from 2 to MAX_FILE_VOLUMES, or else [path]."""
    with suppress(Exception):  # the error is reported when the file is read
        if get_image_suffix(path) in NIFTI_SUFFIXES:
            image = load_image(path)
            is_4d = isinstance(image, nibabel.Nifti1Pair) and len(image.shape) == 4
            if is_4d and 2 <= image.shape[3] <= MAX_FILE_VOLUMES:
                return [FileVolume(path, index) for index in range(image.shape[3])]
    return [path]


def read_voxels(image: Any, data_file: DataFile) -> np.ndarray:
    proxy = image.dataobj
    if data_file.encoding != "gzip":
        return np.asarray(proxy)
    layout = proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter
    with gzip.open(data_file.path) as file:
        array = np.asarray(ArrayProxy(file, layout, mmap=False))
        file.seek(0, io.SEEK_END)  # verifies the checksum, which nibabel does not read
    return array


def read_nifti(path: Path, name: str, volume_index: int | None = None) -> Volume:
    """Read `path`. `name` identifies it in messages.

    `volume_index` selects one volume of a 4D file.
    """
    image = load_image(path)
    (data_file,) = require_data_files(name, [locate_data(image)])
    if not isinstance(image, nibabel.Nifti1Pair):  # Analyze 7.5, oriented as viewers orient it
        return read_itk(path, name, "NiftiImageIO", [data_file])
    header, shape = image.header, (*map(int, image.shape), 1, 1)[:3]
    volume_count = math.prod(map(int, image.shape[3:]))
    check_size(name, shape, volume_count if volume_index is None else 1)
    voxel_count, voxel_bytes = math.prod(shape) * volume_count, image.get_data_dtype().itemsize
    proxy = cast(ArrayProxy, image.dataobj)
    check_data_size(name, [data_file], voxel_count, voxel_bytes, proxy.offset)
    array = read_voxels(image, data_file)
    array = array.reshape(shape) if volume_index is None else array[..., volume_index].copy("F")
    return build_nifti_volume(array, header, name)


def build_nifti_volume(array: np.ndarray, header: nibabel.Nifti1Header, name: str) -> Volume:
    """Return the 3D `array` with the geometry of `header`, choosing its sform or its qform."""
    shape, header_affine = array.shape, get_itk_affine(header)
    if not has_affine(header):
        has_spacing = header.get_zooms()[:3] != (1, 1, 1)
        return Volume(
            array,
            header_affine,
            header_affine,
            name,
            source_metadata=header,
            has_spacing=has_spacing,
        )
    sform = get_nibabel_affine(header)
    qform = convert_to_lps_mm(header, header.get_qform()) if header["qform_code"] else sform
    if is_same_grid(header_affine, sform, shape):
        header_affine = sform
    if is_same_grid(qform, sform, shape):
        return Volume(array, sform, header_affine, name, source_metadata=header)
    # A non-scanner sform comes from a registration, which may scale the heart.
    use_qform = header["qform_code"] == XFORM_SCANNER_ANAT != header["sform_code"]
    transform, affine = ("qform", qform) if use_qform else ("sform", sform)
    diagnostics = [Diagnostic.from_code(Code.SFORM_QFORM_DIFFER, transform=transform)]
    if not np.isclose(np.linalg.det(sform), np.linalg.det(qform), rtol=0.01, atol=0):
        diagnostics.append(Diagnostic.from_code(Code.SFORM_QFORM_CONFLICT))
    return Volume(array, affine, header_affine, name, tuple(diagnostics), source_metadata=header)


def build_nifti_image(array: np.ndarray, template: nibabel.Nifti1Header) -> nibabel.Nifti1Image:
    """Return `array` with the geometry fields of `template`, so that viewers align the two.

    Free-text fields and extensions are not copied, since they can identify the patient.
    """
    is_nifti2 = isinstance(template, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    image = image_class(array, None, dtype=array.dtype)
    for field in template:
        if field.startswith(GEOMETRY_FIELDS):
            image.header[field] = template[field]
    return image


def write_nifti(path: Path, array: np.ndarray, template: nibabel.Nifti1Header) -> None:
    nibabel.save(build_nifti_image(array, template), path)


def build_nifti_label_header(shape: tuple[int, ...], template: nibabel.Nifti1Header) -> bytes:
    """Return what precedes the uint8 voxels of `shape` in a file with the grid of `template`."""
    header = build_nifti_image(np.broadcast_to(np.uint8(0), shape), template).header
    header.set_slope_inter(1, 0)
    header.write_to(buffer := io.BytesIO())
    return buffer.getvalue()
