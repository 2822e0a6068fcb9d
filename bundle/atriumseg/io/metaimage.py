"""Read MetaImage through ITK, and verify the checksum of compressed data, which ITK ignores."""

import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from atriumseg.io.data_files import DataFile, Encoding, list_data_paths, require_data_files
from atriumseg.io.itk import read_itk
from atriumseg.io.scan import Volume


def find_metaimage_data(path: Path) -> Iterator[DataFile]:
    """Yield the attached or detached data files that the header at `path` refers to."""
    fields = {}
    with path.open("rb") as file:
        for line in file:
            key, _, value = (part.strip() for part in os.fsdecode(line).partition("="))
            fields[key] = value
            if key == "ElementDataFile":  # always the last field
                break
        location, offset = fields["ElementDataFile"], file.tell()
        is_list = location.startswith("LIST")
        next_lines = [os.fsdecode(line).strip() for line in file] if is_list else []

    def is_true(key: str, default: str) -> bool:
        return fields.get(key, default).upper().startswith(("T", "1"))

    encoding: Encoding = "raw" if is_true("BinaryData", "True") else "text"
    encoding = "zlib" if is_true("CompressedData", "False") else encoding
    if location.upper() == "LOCAL":
        yield DataFile(path, encoding, offset)
        return
    for data_path in list_data_paths(path, location, next_lines):
        gzipped = Path(f"{data_path}.gz")  # ITK's fallback for a missing data file
        use_gzipped = not data_path.exists() and gzipped.exists()
        yield DataFile(gzipped, "zlib") if use_gzipped else DataFile(data_path, encoding)


def read_checksum(path: Path) -> int:
    """Return the Adler-32 checksum that ends the zlib stream at the end of `path`."""
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read())


def read_metaimage(path: Path, name: str) -> Volume:
    data_files = require_data_files(name, find_metaimage_data(path))
    volume = read_itk(path, name, "MetaImageIO", data_files)
    streams = [data_file for data_file in data_files if data_file.encoding == "zlib"]
    # Valid voxels can differ from the stream, as in byte order, so zlib verifies any mismatch.
    if len(streams) != 1 or read_checksum(streams[0].path) != zlib.adler32(volume.array.T.data):
        for stream in streams:
            stream.count_decoded_bytes(limit=math.inf)
    return volume
