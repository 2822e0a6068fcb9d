"""Digital topology: the Euler number, simple points and homotopic deformation.

As in marching cubes, the foreground is 6-connected and the background is 26-connected.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

# A voxel's 3×3×3 neighbourhood is a bit field, with one bit for each of these offsets.
OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))
BITS = 1 << np.arange(27)
FACES, EDGES, CORNERS = (int(BITS[abs(OFFSETS).sum(axis=1) == n].sum()) for n in (1, 2, 3))
NOT_FIRST, NOT_LAST = ([int(BITS[along != end].sum()) for along in OFFSETS.T] for end in (-1, 1))


def compute_euler_number(mask: np.ndarray) -> int:
    """Return the number of components of `mask`, minus its handles, plus its cavities."""
    cells = [(mask, 1)]
    for axis in range(3):
        first, last = ((slice(None),) * axis + (s,) for s in (slice(-1), slice(1, None)))
        cells += [(present[first] & present[last], -sign) for present, sign in cells]
    return int(sum(sign * np.count_nonzero(present) for present, sign in cells))


def dilate_along_axis(bits: np.ndarray, axis: int) -> np.ndarray:
    """Dilate each neighbourhood bit field in `bits` by one voxel in both directions of `axis`."""
    step = 3 ** (2 - axis)
    return np.asarray(bits | (bits << step) & NOT_FIRST[axis] | (bits >> step) & NOT_LAST[axis])


def dilate_6_connected(bits: np.ndarray) -> np.ndarray:
    return np.asarray(
        dilate_along_axis(bits, 0) | dilate_along_axis(bits, 1) | dilate_along_axis(bits, 2)
    )


def dilate_26_connected(bits: np.ndarray) -> np.ndarray:
    return dilate_along_axis(dilate_along_axis(dilate_along_axis(bits, 0), 1), 2)


def are_connected(
    required: np.ndarray, domain: np.ndarray, dilate: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return whether the bits `required` are non-empty and connected within the bits `domain`."""
    reached = required & -required
    while not np.array_equal(dilated := dilate(reached) & domain, reached):
        reached = dilated
    return np.asarray((required > 0) & (reached & required == required))


def is_simple_point(neighbourhood: np.ndarray) -> np.ndarray:
    """Return whether toggling the centre voxel preserves the topology (Bertrand, 1994)."""
    outside = ~neighbourhood & (FACES | EDGES | CORNERS)
    inside_connected = are_connected(
        neighbourhood & FACES, neighbourhood & (FACES | EDGES), dilate_6_connected
    )
    return np.asarray(inside_connected & are_connected(outside, outside, dilate_26_connected))


def deform_homotopically(
    mask: np.ndarray, target: np.ndarray, rank: np.ndarray | None = None
) -> np.ndarray:
    """Toggle simple points of `mask` toward `target`, in ascending order of `rank`."""
    padded, changing = np.ascontiguousarray(np.pad(mask, 1)), np.nonzero(mask != target)
    flat, offsets = padded.ravel(), OFFSETS @ padded.strides
    indices = np.ravel_multi_index(tuple(index + 1 for index in changing), padded.shape)
    # Voxels of equal parity are never adjacent, so they can be updated in parallel.
    parity = (np.transpose(changing) % 2) @ [1, 2, 4]
    ranks = np.zeros(len(indices)) if rank is None else rank[changing]
    pending = [indices[:0]] * 8
    for level in np.unique(ranks):
        pending = [
            np.append(pending[n], indices[(ranks == level) & (parity == n)]) for n in range(8)
        ]
        subfield = idle_count = 0
        while idle_count < 8:
            group = pending[subfield]
            simple = is_simple_point(flat[group[:, None] + offsets] @ BITS)
            flat[group[simple]] ^= True
            pending[subfield] = group[~simple]
            subfield, idle_count = (subfield + 1) % 8, 0 if simple.any() else idle_count + 1
    return padded[1:-1, 1:-1, 1:-1]
