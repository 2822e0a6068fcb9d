"""Read NRRD through ITK, and through pynrrd for what ITK lacks: units, bzip2 and some 4D."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from nibabel.affines import from_matvec

from atriumseg.geometry.image import convert_affine_to_mm
from atriumseg.io.data_files import (
    DataFile,
    Encoding,
    build_size_error,
    list_data_paths,
    require_data_files,
)
from atriumseg.io.itk import read_itk, write_nrrd
from atriumseg.io.scan import Volume, check_size
from atriumseg.io.segments import SegmentHeader, parse_segments
from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.support.errors import AtriumsegError

UNIT_NAMES = {
    1000.0: ("m", "meter", "metre"),
    10.0: ("cm", "centimeter", "centimetre"),
    1.0: ("mm", "millimeter", "millimetre", ""),
    0.001: ("um", "µm", "μm", "micron", "micrometer", "micrometre"),
}
MM_PER_UNIT = {name: size_mm for size_mm, names in UNIT_NAMES.items() for name in names}
# The fields that pynrrd parses. Others can be malformed in ways that only ITK accepts.
GEOMETRY_FIELDS = (
    *("sizes", "encoding", "byte skip", "space", "space directions", "space origin"),
    *("space units", "spacings", "units", "axis mins", "axis maxs", "centers", "centerings"),
)
ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gz": "gzip",
    "gzip": "gzip",
    "bz2": "bzip2",
    "bzip2": "bzip2",
}
MAX_VOXEL_BYTES, MAX_SKIPPED_BYTES = 8, 2**24
# Each space also has a variant with time as its fourth coordinate.
RAS_SPACE = re.compile(r"rast?|right\W?anterior\W?superior(\W?time)?", re.IGNORECASE)
LAS_SPACE = re.compile(r"last?|left\W?anterior\W?superior(\W?time)?", re.IGNORECASE)


def read_header_lines(path: Path) -> tuple[list[bytes], int]:
    """Return the stripped lines of the header of `path`, and the header's size in bytes."""
    with path.open("rb") as file:
        return [line.strip() for line in takewhile(bytes.strip, file)], file.tell()


def split_field(line: str) -> tuple[str, str]:
    """Return the key and value in `line`. A key's letter case and spaces are not significant."""
    key, _, value = line.partition(":")
    return key.replace(" ", "").lower(), value.strip()


def parse_geometry_fields(lines: list[str]) -> dict[str, Any]:
    def remove_vector_spaces(line: str) -> str:
        return re.sub(r"\([^()]*\)", lambda match: "".join(match[0].split()), line)

    values = dict(split_field(remove_vector_spaces(line)) for line in lines if ":=" not in line)
    fields = ((field, values.get(field.replace(" ", ""))) for field in GEOMETRY_FIELDS)
    return nrrd.read_header(["NRRD0004", *(f"{key}: {value}" for key, value in fields if value)])


def find_nrrd_data(path: Path, raw_lines: list[bytes], header_bytes: int) -> Iterator[DataFile]:
    """Yield the attached or detached data files that the header of `path` refers to."""
    lines = list(map(os.fsdecode, raw_lines))
    fields, next_lines = {}, []
    for index, line in enumerate(lines):
        key, value = split_field(line)
        if not value.startswith("="):  # "key:=value" is a custom field
            fields[key] = value
            if key == "datafile":
                next_lines = lines[index + 1 :]
    encoding = ENCODINGS.get(fields["encoding"].lower(), "text")
    skipped_lines = int(fields.get("lineskip", 0))
    if "datafile" not in fields:
        yield DataFile(path, encoding, header_bytes, skipped_lines)
        return
    for data_path in list_data_paths(path, fields["datafile"], next_lines):
        yield DataFile(data_path, encoding, 0, skipped_lines)


def check_decoded_size(name: str, data_file: DataFile, header: dict[str, Any]) -> None:
    """Validate the data's size against `header`, since pynrrd decompresses it all first."""
    voxel_count = math.prod(header["sizes"].tolist())
    skipped_bytes = header.get("byte skip", 0)
    max_bytes = voxel_count * MAX_VOXEL_BYTES + min(max(skipped_bytes, 0), MAX_SKIPPED_BYTES)
    byte_count = data_file.count_decoded_bytes(max_bytes)
    if byte_count < voxel_count:
        raise build_size_error(name, "short", voxel_count)
    if byte_count > max_bytes and data_file.encoding != "text":
        raise build_size_error(name, "long", voxel_count)


def get_spatial_axes(header: dict[str, Any]) -> np.ndarray:
    """Return the indices of the first three axes that have a direction in space."""
    if "space directions" not in header:
        axes = np.flatnonzero(~np.isnan(header.get("spacings", [])))
        return axes if len(axes) == 3 else np.arange(len(header["sizes"]))[:3]
    return np.flatnonzero(np.nan_to_num(header["space directions"][:, :3]).any(axis=1))[:3]


def get_axis_values(header: dict[str, Any], field: str) -> np.ndarray:
    """Return the numbers in the per-axis `field` for the spatial axes, or NaN if it is absent."""
    values = header.get(field, np.full(len(header["sizes"]), np.nan))
    return np.asarray(values)[get_spatial_axes(header)]


def compute_axis_aligned_affine(header: dict[str, Any]) -> np.ndarray:
    """Return the affine of a header without directions. An unknown spacing is NaN.

    `axis mins` and `axis maxs` are the outer edges of cells, or else the positions of nodes.
    """
    centres = (
        header.get("centers", "").split()
        or header.get("centerings")
        or ["cell"] * len(header["sizes"])
    )
    is_node = np.array([centres[axis].lower() == "node" for axis in get_spatial_axes(header)])
    fields = ("sizes", "spacings", "axis mins", "axis maxs")
    sizes, spacings, minima, maxima = (get_axis_values(header, field) for field in fields)
    implied = (maxima - minima) / np.maximum(sizes - is_node, 1)
    spacings = np.where(np.isnan(spacings), implied, spacings)
    origin = np.nan_to_num(minima + np.where(is_node, 0, spacings / 2))
    return np.asarray(from_matvec(np.diag(spacings), origin))


def read_with_pynrrd(
    path: Path, name: str, header: dict[str, Any], allow_layers: bool, data_file: DataFile
) -> Volume:
    """Read `path` with pynrrd. With `allow_layers`, a non-spatial axis becomes the fourth."""
    sizes, spatial_axes = header["sizes"], get_spatial_axes(header)
    shape, volume_count = sizes[spatial_axes], int(np.delete(sizes, spatial_axes).prod())
    check_size(name, sizes if allow_layers else shape, 1 if allow_layers else volume_count)
    check_decoded_size(name, data_file, header)
    directions = header.get("space directions", np.eye(len(sizes)))[spatial_axes, :3]
    affine = from_matvec(directions.T, header.get("space origin", np.zeros(3))[:3])
    is_ras, is_las = (space.fullmatch(header.get("space", "")) for space in (RAS_SPACE, LAS_SPACE))
    affine = np.diag([-1 if is_ras else 1, -1 if is_ras or is_las else 1, 1, 1]) @ affine
    array = np.moveaxis(nrrd.read(str(path))[0], spatial_axes.tolist(), (0, 1, 2))
    array = array.reshape((*shape, volume_count) if volume_count > 1 else shape)
    return Volume(array, affine, affine, name)


def apply_axis_aligned_geometry(volume: Volume, header: dict[str, Any]) -> Volume:
    """Apply the per-axis fields of `header`, of which ITK ignores some and defaults others."""
    affine = compute_axis_aligned_affine(header)
    if np.isnan(affine).any():
        return replace(volume, has_spacing=False)
    has_spacing = not np.allclose(affine, np.eye(4))  # the identity is a writer's default
    return replace(volume, affine=affine, header_affine=affine, has_spacing=has_spacing)


def apply_units(volume: Volume, header: dict[str, Any]) -> Volume:
    """Convert `volume` to millimetres. An unknown unit leaves the voxel size unknown."""
    axis_units = header.get("units", [])
    units = header.get("space units", [])[:3] or [
        axis_units[axis] for axis in get_spatial_axes(header) if axis < len(axis_units)
    ]
    sizes_mm = {MM_PER_UNIT.get(unit.strip().lower().removesuffix("s")) for unit in units}
    if len(sizes_mm - {None}) > 1:
        raise AtriumsegError(
            f"{volume.name}: its header's axes have different units; save it with one unit"
        )
    if None in sizes_mm:
        return replace(volume, has_spacing=False)
    unit_mm = next(filter(None, sizes_mm), 1.0)
    if unit_mm == 1:
        return volume
    # Viewers that are built on ITK ignore the unit, so this overrides the header's geometry.
    diagnostic = Diagnostic.from_code(Code.UNIT_CONVERTED, unit=units[0])
    affine = convert_affine_to_mm(volume.affine, unit_mm)
    return replace(volume, affine=affine, unit_mm=unit_mm).add_diagnostic(diagnostic)


def read_nrrd(path: Path, name: str, allow_layers: bool = False) -> Volume:
    """Read `path`, with its geometry in millimetres. `name` identifies it in messages."""
    raw_lines, header_bytes = read_header_lines(path)
    data_files = require_data_files(name, find_nrrd_data(path, raw_lines, header_bytes))
    lines = [line.decode(errors="replace") for line in raw_lines]
    header = parse_geometry_fields(lines)
    directions = header.get("space directions", np.eye(3))
    # ITK reads an axis without a direction only if its kind says that it is a list, and it takes
    # any space with a time coordinate for LPS.
    has_extra_axis = np.isnan(directions).any() or directions.shape[1] > 3
    if has_extra_axis or data_files[0].encoding == "bzip2":
        volume = read_with_pynrrd(path, name, header, allow_layers, data_files[0])
    else:
        volume = read_itk(path, name, "NrrdImageIO", data_files)
    if "space directions" not in header and len(header["sizes"]) >= 3:
        volume = apply_axis_aligned_geometry(volume, header)
    custom_fields = nrrd.read_header(["NRRD0004", *(x for x in lines if x.startswith("Segment"))])
    volume = replace(volume, source_metadata=SegmentHeader(parse_segments(custom_fields)))
    return apply_units(volume, header)


def build_nrrd_label_header(path: Path, reference: Volume, fields: dict[str, str]) -> bytes:
    """Return the header for gzipped uint8 voxels on the grid of `reference`, with `fields`.

    ITK formats it, by writing one voxel to `path`. It cannot write `space units`.
    """
    write_nrrd(path, np.zeros((1, 1, 1), np.uint8), reference.header_affine, fields)
    header = path.read_bytes().split(b"\n\n", 1)[0]
    header = header.replace(b"sizes: 1 1 1", b"sizes: %d %d %d" % reference.shape)
    if reference.unit_mm != 1:
        unit = f' "{UNIT_NAMES[reference.unit_mm][0]}"'
        header += f"\nspace units:{unit * 3}".encode()
    return header + b"\n\n"
