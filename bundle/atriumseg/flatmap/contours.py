"""Ordered contours around a region of vertices on a closed mesh."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from atriumseg.mesh.graphs import get_half_edges

SMOOTHING_WINDOW = 9  # in edges, for the moving average of a contour's midpoints


@dataclass(frozen=True)
class Contour:
    """A closed curve that crosses the mesh edges from vertices `inside` to vertices `outside`.

    Seen from outside the mesh, the region is on its left.
    """

    inside: np.ndarray
    outside: np.ndarray

    def __len__(self) -> int:
        return len(self.inside)

    def compute_arc_fractions(self, points: np.ndarray) -> np.ndarray:
        """Return the normalised arc length, in [0, 1), at each crossed edge."""
        midpoints = points[self.inside] + points[self.outside]
        midpoints = uniform_filter1d(
            midpoints, min(SMOOTHING_WINDOW, len(self) // 3), axis=0, mode="wrap"
        )
        step_lengths = np.linalg.norm(np.roll(midpoints, -1, axis=0) - midpoints, axis=1)
        step_lengths += 0.2 * step_lengths.mean() + 1e-9
        return np.asarray((step_lengths.cumsum() - step_lengths) / step_lengths.sum())


def select_border_triangles(triangles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the triangles whose vertices do not all have the same label."""
    first, second, third = labels[triangles].T
    return triangles.compress((first != second) | (second != third), axis=0)


def trace_contours(triangles: np.ndarray, region: np.ndarray) -> list[Contour]:
    """Return the contours around the vertex mask `region`."""
    a, b = get_half_edges(select_border_triangles(triangles, region))
    # A contour enters a triangle through the half-edge that points out of the region, and leaves
    # through the half-edge that points into it.
    enters, leaves = region[a] & ~region[b], region[b] & ~region[a]
    inside, outside = a[enters], b[enters]
    keys = inside.astype(np.int64) * len(region) + outside
    order, exit_keys = keys.argsort(), b[leaves].astype(np.int64) * len(region) + a[leaves]
    successors = dict(enumerate(order[exit_keys.argsort().argsort()].tolist()))
    contours = []
    while successors:
        edges = [next(iter(successors))]
        while (edge := successors.pop(edges[-1])) != edges[0]:
            edges.append(edge)
        contours.append(Contour(inside[edges], outside[edges]))
    return contours


def find_cyclic_range(selected: np.ndarray) -> tuple[int, int]:
    """Return the first and last index of the shortest cyclic range that covers `selected`."""
    indices = np.flatnonzero(selected)
    last = int(np.diff(indices, append=indices[0] + len(selected)).argmax())
    return int(indices[(last + 1) % len(indices)]), int(indices[last])


def find_cyclic_runs(selected: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each cyclic run in `selected`, extended by one at both ends."""
    gaps = np.flatnonzero(~selected)
    ends = np.append(gaps[1:], gaps[:1] + len(selected))
    is_run = ends - gaps > 1
    return [
        np.arange(a, b + 1) % len(selected) for a, b in zip(gaps[is_run], ends[is_run], strict=True)
    ]
