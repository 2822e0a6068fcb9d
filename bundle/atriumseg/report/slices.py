"""The display window and the slice numbering, for both reports."""

import numpy as np

from atriumseg.geometry.image import Image


def compute_window(values: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Return the intensities of black and white that make the blood in `mask` light grey."""
    # Transposed, because scans are stored in Fortran order.
    samples, inside = values.T[::2, ::2, ::2].astype(np.float32), mask.T[::2, ::2, ::2] != 0
    black, bright = np.percentile(samples, (1, 90))
    blood = np.median(samples[inside]) if inside.any() else samples.max()
    return float(black), float(max(black + 1.55 * (blood - black), bright))


def apply_window(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `values` linearly from [black, white] to uint8, with clipping."""
    scale = 255 / (white - black) if white > black else 0
    grey = values - np.float32(black)
    grey *= np.float32(scale)
    return np.asarray(grey.clip(0, 255, out=grey), np.uint8)


def compute_slice_numbering(crop: Image, scan: Image) -> list[dict[str, int]]:
    """Return the mapping to `scan`'s slice indices for each axis of the reoriented `crop`.

    The crop's slice n is the scan's slice `first` + n × `step`, of `count` slices.
    """
    to_scan = (np.linalg.inv(scan.affine) @ crop.affine).round().astype(int)
    return [
        {
            "first": int(to_scan[scan_axis, 3]),
            "step": int(to_scan[scan_axis, axis]),
            "count": scan.shape[scan_axis],
        }
        for axis, scan_axis in enumerate(abs(to_scan[:3, :3]).argmax(axis=0))
    ]
