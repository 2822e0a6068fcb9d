"""Compress a volume that is zero outside a box, in time that depends only on the box's size.

Deflate blocks that end in a full flush are independent, so those of a run of zeros can be reused.
"""

import struct
import zlib
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from atriumseg.geometry.image import Box

GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # deflate, with no name and no time
FINAL_BLOCK = b"\x03\x00"  # empty
MAX_ZERO_RUN_BYTES = 2**18


class Blocks(NamedTuple):
    """Deflate blocks, with the CRC-32 and the size in bytes of their uncompressed data."""

    deflated: bytes
    crc: int
    size: int

    @classmethod
    def from_data(cls, data: bytes) -> Self:
        compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
        deflated = compressor.compress(data) + compressor.flush(zlib.Z_FULL_FLUSH)
        return cls(deflated, zlib.crc32(data), len(data))


def join_blocks(items: list[Blocks]) -> Blocks:
    crc = 0
    for item in items:
        crc = zlib.crc32_combine(crc, item.crc, item.size)
    return Blocks(b"".join(item.deflated for item in items), crc, sum(item.size for item in items))


@lru_cache(maxsize=16)
def compress_zeros(size: int) -> Blocks:
    if size <= MAX_ZERO_RUN_BYTES:
        return Blocks.from_data(bytes(size))
    count, remainder = divmod(size, MAX_ZERO_RUN_BYTES)
    return join_blocks([compress_zeros(MAX_ZERO_RUN_BYTES)] * count + [compress_zeros(remainder)])


def compress_labels(
    cropped: np.ndarray, box: Box, shape: tuple[int, ...], prefix: bytes = b""
) -> bytes:
    """Return the gzip stream of `prefix` and of a uint8 volume of `shape`, in Fortran order.

    The volume is `cropped` inside `box`, and 0 elsewhere.
    """
    (width, height, depth), (columns, rows, slices) = shape, box
    items, position = [Blocks.from_data(prefix)], 0
    band = np.zeros((cropped.shape[1], width), np.uint8)  # one slice's rows that cross the box
    for index, plane in enumerate(cropped.T, slices.start):
        band[:, columns] = plane
        start = (index * height + rows.start) * width
        items += [compress_zeros(start - position), Blocks.from_data(band.tobytes())]
        position = start + band.size
    body = join_blocks([*items, compress_zeros(width * height * depth - position)])
    trailer = struct.pack("<II", body.crc, body.size % 2**32)
    return GZIP_HEADER + body.deflated + FINAL_BLOCK + trailer
