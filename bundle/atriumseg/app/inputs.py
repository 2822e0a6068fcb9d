"""The Python API's scans and masks. The commands need files, so saving turns each into one."""

import hashlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from atriumseg.datasets.cases import build_no_inputs_error, find_scans, name_scans
from atriumseg.io import names
from atriumseg.io.in_memory import (
    ImageObject,
    convert_array,
    convert_image,
    get_source_path,
    holds_image,
    write_image,
)
from atriumseg.io.read import hash_source, read_raw_scan
from atriumseg.io.scan import Volume
from atriumseg.store.corrections import find_masks
from atriumseg.store.inputs import RESERVED_NAMES, is_case_name
from atriumseg.support.errors import AtriumsegError, UsageError
from atriumseg.support.paths import parse_input_paths

# Hidden, so that no command that is given the output directory takes a copy for an input.
COPIES_DIRECTORY = ".inputs"
HASH_LENGTH = 12


def build_changed_error(name: str) -> AtriumsegError:
    return AtriumsegError(f"{name}: its file was changed or removed after it was read")


@dataclass(frozen=True)
class ScanPath:
    """`source` is the one scan that is at `path`."""

    case: str
    source: Any
    path: Path

    @classmethod
    def from_path(cls, path: Path, series: Any = None) -> Self:
        case, *others = name_scans(find_scans(path.absolute(), series=series), RESERVED_NAMES)
        if others:
            raise UsageError(f"{path}: holds {len(others) + 1} scans; give one at a time")
        return cls(case.name, case.image, path.absolute())

    def prepare_file(self, output_dir: Path, scan: Volume) -> Self:
        """Return this input, after checking that it still holds `scan`."""
        if not holds_image(self.source, scan):
            raise build_changed_error(self.case)
        return self


@dataclass(frozen=True)
class MaskPath:
    case: str
    path: Path
    sha256: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        masks = find_masks([path.absolute()], reserved=RESERVED_NAMES)
        if not masks:
            raise build_no_inputs_error([path], "masks")
        if len(masks) > 1:
            raise UsageError(f"{path}: holds {len(masks)} masks; give one at a time")
        ((case, mask),) = masks.items()
        return cls.from_file(case, mask)

    @classmethod
    def from_file(cls, case: str, path: Path) -> Self:
        return cls(case, path, hash_source(path))

    def store(self, output_dir: Path) -> Path:
        """Return `path`, after checking that its content is unchanged."""
        if not self.path.is_file() or hash_source(self.path) != self.sha256:
            raise build_changed_error(self.case)
        return self.path


@dataclass(frozen=True)
class MemoryImage:
    """`source` has its header's geometry. `path` is a file that may hold the same image."""

    case: str
    source: Volume
    path: Path | None = None

    @classmethod
    def from_volume(cls, scan: Volume, name: str | None, path: Path | None = None) -> Self:
        """The case is `name`, or else is named after `path`, or else after the content's hash."""
        if name is not None:
            return cls(name, scan)
        return cls(names.build_case_name(path) if path else f"case_{hash_image(scan)}", scan, path)

    def store(self, output_dir: Path) -> Path:
        """Return `path` if it holds the image, or else the path of a copy in `output_dir`."""
        if self.path and holds_image(self.path, self.source):
            return self.path
        stem = self.case + ("_parts" if names.is_parts_name(Path(self.source.name)) else "")
        directory = output_dir.absolute() / COPIES_DIRECTORY / hash_image(self.source)
        return write_image(directory, stem, self.source)

    def prepare_file(self, output_dir: Path, scan: Volume) -> ScanPath:
        path = self.store(output_dir)
        return ScanPath(self.case, path, path)


type ScanArgument = ScanPath | MemoryImage
type MaskArgument = MaskPath | MemoryImage


def hash_image(scan: Volume) -> str:
    """Return a short hash of every voxel of `scan` and of its header's affine."""
    digest = hashlib.sha256(np.ascontiguousarray(scan.array.T))
    digest.update(f"{scan.shape} {scan.header_affine.tolist()}".encode())
    return digest.hexdigest()[:HASH_LENGTH]


def check_name(name: Any, image: Any) -> str | None:
    """Return the `name` for the case of `image`. It must be what a file of that name would get."""
    if name is None:
        return None
    if isinstance(image, str | PathLike):
        raise UsageError("name applies only to an image in memory; a file's case has its name")
    is_valid = isinstance(name, str) and is_case_name(name) and not set(name) & set('<>:"\\|?*')
    if not (is_valid and names.build_case_name(Path(f"{name}.nrrd")) == name):
        raise UsageError(
            "name must be usable as a file name, and without a word such as 'mask' or 'label', "
            f"not {name!r}"
        )
    return str(name)


def check_path(keyword: str, value: Any, expected: str = "a path") -> Path:
    if not isinstance(value, str | PathLike) or value == "":
        actual = "an empty string" if isinstance(value, str) else type(value).__name__
        raise UsageError(f"{keyword} must be {expected}, not {actual}")
    return Path(value)


def parse_existing_path(keyword: str, value: Any, expected: str = "a path") -> Path:
    return parse_input_paths(keyword, check_path(keyword, value, expected))[0]


def parse_scan(
    keyword: str, value: Any, name: str | None = None, series: Any = None
) -> ScanArgument:
    if isinstance(value, ImageObject):
        if series is not None:
            raise UsageError("series applies only to DICOM files, not to an image in memory")
        return MemoryImage.from_volume(convert_image(value, "image"), name, get_source_path(value))
    expected = "a path, a nibabel image or a SimpleITK image"
    return ScanPath.from_path(parse_existing_path(keyword, value, expected), series)


def parse_mask(value: Any, image: ScanArgument | None, name: str | None) -> MaskArgument:
    """A mask in memory that has no `name` takes the case name of `image`."""
    if isinstance(value, ImageObject):
        mask, path = convert_image(value, "mask"), get_source_path(value)
        if name is None and path and holds_image(path, mask):
            return MaskPath.from_path(path)  # a record beside it may correct its geometry
    elif isinstance(value, np.ndarray):
        if image is None:
            raise UsageError("an array has no geometry; give its scan with --image")
        mask = convert_array(value, read_raw_scan(image.source), "mask")
    else:
        expected = "a path, a nibabel image, a SimpleITK image or a NumPy array"
        return MaskPath.from_path(parse_existing_path("mask", value, expected))
    name = name or (image.case if image else None)
    return MemoryImage.from_volume(mask, name, get_source_path(value))
