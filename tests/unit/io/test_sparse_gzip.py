"""The spliced gzip stream decodes to the whole volume. Python's gzip also checks its CRC."""

import gzip

import numpy as np
import pytest

from atriumseg.io.sparse_gzip import compress_labels


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ((7, 5, 3), np.s_[0:7, 0:5, 0:3]),
        ((7, 5, 3), np.s_[0:1, 0:1, 0:1]),
        ((7, 5, 3), np.s_[6:7, 4:5, 2:3]),
        ((1, 1, 1), np.s_[0:1, 0:1, 0:1]),
        ((512, 512, 9), np.s_[10:60, 0:40, 2:5]),
        ((700, 650, 6), np.s_[300:420, 500:530, 1:4]),
    ],
)
@pytest.mark.parametrize("prefix", [b"", b"header\0\0"])
def test_stream_decodes_to_prefix_and_volume(shape, box, prefix):
    volume = np.zeros(shape, np.uint8)
    volume[box] = np.random.default_rng(0).integers(0, 3, volume[box].shape)
    stream = compress_labels(volume[box], box, shape, prefix)
    assert gzip.decompress(stream) == prefix + volume.tobytes("F")
