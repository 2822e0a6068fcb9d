"""Array operations that are independent of geometry."""

from typing import Any

import numpy as np


def pad_array(array: np.ndarray, widths: Any, value: float = 0) -> np.ndarray:
    """Pad both ends of each axis with `value`, by `widths` (one, or one for each axis).

    Unlike `np.pad`, this keeps the memory order of a view, which is up to 30 times as fast.
    """
    widths = np.broadcast_to(widths, array.ndim)
    padded = np.full_like(array, value, shape=array.shape + 2 * widths)
    remove_padding(padded, widths)[...] = array
    return padded


def remove_padding(array: np.ndarray, widths: Any) -> np.ndarray:
    """Return the view of `array` that reverses `pad_array`."""
    widths = np.broadcast_to(widths, array.ndim)
    return array[tuple(map(slice, widths, array.shape - widths, strict=True))]


def get_flat_view(array: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return the gapless `array` as a 1D view in memory order, and each axis's stride in it."""
    return array.ravel("K"), [stride // array.itemsize for stride in array.strides]


def count_slice_voxels(mask: np.ndarray, axis: int) -> np.ndarray:
    """Return the number of true voxels in each slice of the 3D `mask` along `axis`."""
    # Summing along the slowest axis first, in a narrow type, is what NumPy vectorises.
    slowest = max({0, 1, 2} - {axis}, key=lambda other: abs(mask.strides[other]))
    partial = mask.sum(slowest, np.min_scalar_type(mask.shape[slowest]), keepdims=True)
    return np.asarray(partial.sum(tuple({0, 1, 2} - {axis}), int))


def enumerate_repeats(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each index repeated `counts[index]` times, and the ordinal of each repeat."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - (counts.cumsum() - counts)[items]
