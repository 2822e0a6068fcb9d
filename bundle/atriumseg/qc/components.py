"""Reduce a mask to the solid that is measured: its largest component, without cavities."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from atriumseg.geometry.components import Components, fill_cavities
from atriumseg.geometry.image import Box, compute_bounding_box
from atriumseg.qc.truncation import find_unlabelled_slices
from atriumseg.support.diagnostics import Code, Diagnostic

# Fractions of the largest component's volume. Above the first for one component, or the second
# for all together, the removed voxels may be anatomy rather than noise.
MAX_NOISE_COMPONENT_FRACTION, MAX_NOISE_TOTAL_FRACTION = 0.01, 0.05
# Above this fraction of the filled volume, the mask may be a label of the wall.
MAX_CAVITY_FRACTION = 0.25


@dataclass(frozen=True)
class CleanedMask:
    """`array` is on the input's grid, and is the input itself if that needed no change.

    `box` is its bounding box, which is slow to find again in a whole scan.
    """

    array: np.ndarray
    box: Box
    removed_component_count: int = 0
    removed_voxel_count: int = 0
    filled_voxel_count: int = 0
    has_detached_structure: bool = False
    is_hollow: bool = False


def clean_mask(mask: np.ndarray) -> CleanedMask:
    """Keep the largest 6-connected component of the non-empty `mask`, and fill its cavities.

    Large components that unpainted slices separate belong to one atrium, and are all kept.
    """
    box = compute_bounding_box(mask)
    components = Components(retained := mask[box])
    sizes, removed_sizes, has_detached_structure = components.sizes, np.zeros(0, int), False
    if len(sizes) > 1:
        is_large = is_retained = sizes > MAX_NOISE_COMPONENT_FRACTION * sizes.max()
        if not find_unlabelled_slices(components.build_mask(is_large))[0]:
            is_retained = components.is_largest
        retained, removed_sizes = components.build_mask(is_retained), sizes[~is_retained]
        has_detached_structure = bool(
            (is_large & ~is_retained).any()
            or removed_sizes.sum() > MAX_NOISE_TOTAL_FRACTION * sizes.max()
        )
    solid = fill_cavities(retained)
    solid_voxel_count = np.count_nonzero(solid)
    filled_voxel_count = int(solid_voxel_count - np.count_nonzero(retained))
    if not len(removed_sizes) and not filled_voxel_count:
        return CleanedMask(mask, box)
    array = np.zeros_like(mask)
    array[box] = solid
    return CleanedMask(
        array,
        compute_bounding_box(array),
        len(removed_sizes),
        int(removed_sizes.sum()),
        filled_voxel_count,
        has_detached_structure,
        bool(filled_voxel_count > MAX_CAVITY_FRACTION * solid_voxel_count),
    )


def describe_cleaning(cleaned: CleanedMask, voxel_volume_ml: float) -> Iterator[Diagnostic]:
    """Yield the diagnostics about what `clean_mask` changed."""
    if cleaned.removed_component_count:
        yield Diagnostic.from_code(
            Code.DETACHED_COMPONENTS if cleaned.has_detached_structure else Code.COMPONENTS_REMOVED,
            component_count=cleaned.removed_component_count,
            volume_ml=cleaned.removed_voxel_count * voxel_volume_ml,
        )
    if cleaned.filled_voxel_count:
        yield Diagnostic.from_code(
            Code.HOLLOW_MASK if cleaned.is_hollow else Code.CAVITIES_FILLED,
            volume_ml=cleaned.filled_voxel_count * voxel_volume_ml,
            max_fraction=MAX_CAVITY_FRACTION,
        )
