"""Connected components of 3D boolean masks."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from atriumseg.geometry.arrays import enumerate_repeats, get_flat_view, pad_array, remove_padding


class Components:
    """The components of `mask`, numbered from 0 in memory order. `sizes` are their voxel counts.

    `connectivity` is 1, 2 or 3, as in SciPy. Labelling runs of voxels is several times as fast as
    `ndimage.label` on a solid mask.
    """

    def __init__(self, mask: np.ndarray, connectivity: int = 1) -> None:
        self.padded = pad_array(mask.astype(bool, copy=False), 1)
        flat, strides = get_flat_view(self.padded)
        self.transitions = np.flatnonzero(flat[1:] != flat[:-1]) + 1
        starts, stops = self.transitions.reshape(-1, 2).T.copy()
        _, row, plane = sorted(strides)
        pairs = []
        # The offset of each later adjacent row, and the number of axes on which it differs.
        for offset, axis_count in ((row, 1), (plane, 1), (plane - row, 2), (plane + row, 2)):
            if axis_count <= connectivity:
                margin = int(axis_count < connectivity)
                lower, upper = starts + (offset - margin), stops + (offset + margin)
                first, last = stops.searchsorted(lower, "right"), starts.searchsorted(upper)
                runs, ordinals = enumerate_repeats(last - first)
                pairs.append([runs, first[runs] + ordinals])
        a, b = np.hstack(pairs)
        graph = sparse.coo_array((np.ones(len(a)), (a, b)), (len(starts), len(starts)))
        self.run_labels = connected_components(graph, directed=False)[1]
        self.sizes = np.bincount(self.run_labels, stops - starts).astype(int)

    @property
    def is_largest(self) -> np.ndarray:
        """A mask over the components that selects the first of the largest size."""
        return np.asarray(np.arange(len(self.sizes)) == self.sizes.argmax())

    def build_mask(self, selected: np.ndarray) -> np.ndarray:
        """Return the voxel mask of the components for which `selected` is true."""
        result = self.padded.copy("K")
        if not selected.all():
            bounds = self.transitions.reshape(-1, 2)[~selected[self.run_labels]]
            runs, ordinals = enumerate_repeats(bounds[:, 1] - bounds[:, 0])
            get_flat_view(result)[0][bounds[runs, 0] + ordinals] = False
        return remove_padding(result, 1)


def fill_cavities(mask: np.ndarray, connectivity: int = 1) -> np.ndarray:
    """Fill the background components of `mask` that don't reach the array's border."""
    background = Components(pad_array(~mask, 1, True), connectivity)
    return ~remove_padding(background.build_mask(np.arange(len(background.sizes)) == 0), 1)
