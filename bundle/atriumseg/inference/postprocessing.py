"""Remove islands, resample the probabilities to the scan's grid, and remove the mask's handles."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from nibabel.affines import apply_affine
from scipy import ndimage

from atriumseg.geometry.components import fill_cavities
from atriumseg.geometry.image import (
    Image,
    compute_bounding_box,
    compute_box_affine,
    list_box_corners,
)
from atriumseg.geometry.morphology import keep_largest_component
from atriumseg.geometry.resampling import resample_image
from atriumseg.geometry.tensors import convert_to_image, convert_to_meta_tensor
from atriumseg.io.scan import Scan
from atriumseg.mesh.handles import remove_handles

# A component connected to the atrium through voxels above this probability is kept as a vein.
NECK_PROBABILITY = 0.3


def remove_islands(probability: np.ndarray) -> np.ndarray:
    """Return `probability` with one component and no cavity. A vein's weak neck is filled in."""
    if not (probability > 0.5).any():
        return probability
    box = compute_bounding_box(probability > NECK_PROBABILITY, 2)
    values = probability[box].copy()
    body = keep_largest_component(values > 0.5)
    islands = (values > 0.5) & ~body
    if islands.any():
        labels, _ = ndimage.label(values > NECK_PROBABILITY)
        connected = labels == labels[body][0]
        if (veins := islands & connected).any():
            values[ndimage.binary_dilation(veins, mask=connected, iterations=3) & ~body] += 0.5
            body = keep_largest_component(values > 0.5)
        values[(values > 0.5) & ~body] = 0
    values[fill_cavities(body) & ~body] = 1
    cleaned = probability.copy()
    cleaned[box] = values.clip(max=1)
    return cleaned


def restore_mask(probability: np.ndarray, affine: np.ndarray, scan: Scan) -> np.ndarray:
    """Return the mask on the grid of `scan`, without handles. Only its box is resampled."""
    mask = np.zeros(scan.array.shape, bool, order="F")
    foreground = probability > 0.5
    if not foreground.any():
        return mask
    low, high = np.array(
        [(side.start - 1, side.stop) for side in compute_bounding_box(foreground)]
    ).T
    corners = apply_affine(np.linalg.inv(scan.affine) @ affine, list_box_corners(low, high))
    start = np.clip(np.floor(corners.min(axis=0)), 0, np.array(mask.shape) - 1).astype(int)
    stop = np.clip(np.ceil(corners.max(axis=0)) + 1, start + 1, mask.shape).astype(int)
    box = tuple(map(slice, start, stop, strict=True))
    volume = Image(torch.from_numpy(probability), affine)
    values = resample_image(volume, compute_box_affine(scan.affine, box), stop - start).numpy()
    mask[box] = remove_handles(values > 0.5, lambda part: values[part])
    return mask


class RemoveIslandsd(Transform):
    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        pred = data["pred"].clone()
        pred[0] = torch.from_numpy(remove_islands(pred.as_tensor()[0].numpy()))
        return data | {"pred": pred}


class RestoreMaskd(Transform):
    """`pred` becomes the 0/1 mask (1, i, j, k) on the scan's grid, under the scan's header.

    `scan` takes the true geometry that the inferer found.
    """

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        probabilities, meta = convert_to_image(data["pred"]), data["pred"].meta
        scan = replace(
            data["scan"], affine=meta["true_affine_lps"], diagnostics=meta["diagnostics"]
        )
        mask = restore_mask(probabilities.array.numpy(), probabilities.affine, scan).view(np.uint8)
        return data | {
            "pred": convert_to_meta_tensor(Image(mask, scan.header_affine), meta),
            "scan": scan,
        }
