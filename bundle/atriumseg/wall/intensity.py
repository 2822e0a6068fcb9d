"""Whether a scan's intensities are proportional to the signal: no offset and no clipping.

scripts/wall_accuracy.py measures the margins of these limits.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from atriumseg.geometry.image import Image, compute_bounding_box

# The margin includes lung on both sides. Samples this far apart have nearly independent noise.
REGION_MARGIN_MM, SAMPLE_SPACING_MM = 20, 2
# Relative to the blood. Denoising raises the minimum of a scan with no offset almost this far.
MIN_OFFSET_RATIO = 0.08
# Magnitude noise starts about 2 standard deviations below its mean, and Gaussian noise about 3.
MAX_MAGNITUDE_NOISE_DEPTH = 2.6
# Its lowest 1% spans about 1 standard deviation, and about 2 after smoothing.
MAX_MAGNITUDE_TAIL_LENGTH = 1.65
# The darkest tissue of a scan with no offset, relative to the blood: lung in a chest, and else the
# uniform background of a test object.
MAX_LUNG_RATIO, MAX_BACKGROUND_RATIO = 0.2, 0.55
# Half of a uniform background is this close to the darkest tissue, relative to the contrast.
MAX_BACKGROUND_SPREAD = 0.15
# Rounding to 8 bits puts up to 1% of the voxels at the minimum.
MAX_FRACTION_AT_MINIMUM = 0.02
MIN_SATURATED_SAMPLE_COUNT = 10
# The blood's noise, relative to its contrast with the darkest tissue, that the checks need.
MIN_NOISE_RATIO, MAX_NOISE_RATIO = 0.005, 0.65


def find_enclosed_voxels(foreground: np.ndarray) -> np.ndarray:
    """Return the voxels that are in `foreground`, or between its voxels along all three axes."""
    enclosed = np.ones_like(foreground)
    for axis in range(3):
        enclosed &= np.logical_or.accumulate(foreground, axis)
        enclosed &= np.flip(np.logical_or.accumulate(np.flip(foreground, axis), axis), axis)
    return enclosed


@dataclass(frozen=True)
class IntensitySample:
    """A coarse grid of the scan's voxels around the atrium, and the mask on that grid."""

    values: np.ndarray
    mask: np.ndarray

    @classmethod
    def from_scan(cls, scan: Image, mask: np.ndarray) -> Self:
        """Sample `scan` every SAMPLE_SPACING_MM, within REGION_MARGIN_MM of the box of `mask`."""
        box = compute_bounding_box(mask, np.ceil(REGION_MARGIN_MM / scan.spacing_mm))
        strides = np.round(SAMPLE_SPACING_MM / scan.spacing_mm).astype(int).clip(min=1)
        grid = tuple(slice(s.start, s.stop, step) for s, step in zip(box, strides, strict=True))
        if not mask[grid].any():
            grid = box
        return cls(scan.array[grid].astype(np.float32), mask[grid])

    @cached_property
    def blood(self) -> float:
        return float(np.median(self.values[self.mask]))

    @cached_property
    def local_mean(self) -> np.ndarray:
        return np.asarray(ndimage.uniform_filter(self.values, 3))

    @cached_property
    def blood_noise(self) -> float:
        """A robust standard deviation of the blood about its local mean."""
        interior = ndimage.minimum_filter(self.mask, 3)
        residuals = (self.values - self.local_mean)[interior if interior.any() else self.mask]
        return 1.4826 * float(np.median(abs(residuals)))

    @cached_property
    def has_noise(self) -> bool:
        """In a noise-free synthetic image, plateaus and sharp limits do not indicate clipping."""
        darkest = np.percentile(self.values[~self.at_minimum], 10)
        return bool(self.blood_noise > MIN_NOISE_RATIO * abs(self.blood - darkest))

    @cached_property
    def at_minimum(self) -> np.ndarray:
        return np.asarray((self.values == self.values.min()) & ~self.mask)

    @cached_property
    def padding(self) -> np.ndarray:
        """The fill around a scan that was padded, rotated or masked, and its blank slices."""
        return np.asarray(~find_enclosed_voxels(~self.at_minimum))

    @cached_property
    def fraction_at_minimum(self) -> float:
        return float(self.at_minimum[~self.padding].mean())

    @property
    def is_clipped_below(self) -> bool:
        return self.fraction_at_minimum > MAX_FRACTION_AT_MINIMUM and self.has_noise

    @cached_property
    def saturation_level(self) -> float | None:
        """The maximum, if the histogram is continuous below it and has a spike at it."""
        maximum = float(self.values.max())
        if not self.has_noise and self.blood < maximum:  # saturated blood has lost its noise
            return None
        distances = (maximum - self.values) / max(maximum - float(self.values.min()), 1e-30)
        saturated_count = np.count_nonzero(distances < 1e-5)
        below_count = np.count_nonzero(distances < 0.1) - saturated_count
        is_spike = saturated_count >= MIN_SATURATED_SAMPLE_COUNT
        return maximum if is_spike and below_count >= MIN_SATURATED_SAMPLE_COUNT else None

    def estimate_offset(self) -> float | None:
        """Return the intensity of zero signal, or None if it is above 0 and can't be estimated.

        The noise of a magnitude image has a sharp lower limit, at zero signal. The noise of a
        real (phase-sensitive) or a denoised image has none.
        """
        valid = ~ndimage.maximum_filter(self.padding, 5)
        values, local_mean = self.values[valid], self.local_mean[valid]
        if not len(values) or self.blood <= 0 or not self.has_noise:
            return 0.0
        darkest, dark_limit, median = np.percentile(local_mean, [0.1, 2, 50])
        contrast = self.blood - darkest
        if self.blood_noise > MAX_NOISE_RATIO * contrast:
            return 0.0  # no tissue is darker than the blood, so the offset is unobservable
        minimum, tail_end = map(float, np.percentile(values, [0.005, 1]))
        dark = local_mean <= dark_limit
        dark_noise = (values - local_mean)[dark].std()
        if (
            values[dark].mean() - minimum < MAX_MAGNITUDE_NOISE_DEPTH * dark_noise
            and tail_end - minimum < MAX_MAGNITUDE_TAIL_LENGTH * dark_noise
        ):
            return minimum if abs(minimum) >= MIN_OFFSET_RATIO * self.blood else 0.0
        is_uniform = median - darkest < MAX_BACKGROUND_SPREAD * contrast + self.blood_noise / 2
        max_ratio = MAX_BACKGROUND_RATIO if is_uniform else MAX_LUNG_RATIO
        return None if darkest > max_ratio * self.blood else 0.0
