"""The blood pool, which is the reference intensity for the wall, and its bias field."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from atriumseg.geometry.arrays import pad_array, remove_padding
from atriumseg.geometry.filters import compute_truncated_edt
from atriumseg.geometry.image import Image, compute_bounding_box, compute_box_affine
from atriumseg.io.scan import Scan
from atriumseg.support.errors import AtriumsegError

# The mask's outer layer is excluded, because it has partial volume with the wall.
MARGIN_MM = 3.0
# Fit weights rise from 0 over this further depth, so that the fit is insensitive to the outline.
WEIGHT_RAMP_MM = 4.0
# Scans with finer voxels are subsampled to at most this spacing.
SAMPLE_SPACING_MM = 1.3
EXPONENTS = np.array(
    [exponents for exponents in product(range(4), repeat=3) if sum(exponents) <= 3]
)
# Ridge penalties by degree. The field is extrapolated to the wall, where cubic terms can diverge.
PENALTIES = np.array([0, 1e-6, 1e-4, 0.015])[EXPONENTS.sum(axis=1)]
# The gain is clipped to its range within the pool, widened by this factor.
MAX_EXTRAPOLATION_FACTOR = 1.5


def compute_monomials(points: np.ndarray) -> np.ndarray:
    """Return the monomials (terms, n) of `points` (n, 3), up to degree 3."""
    x, y, z = ([np.ones_like(a), a, a * a, a * a * a] for a in np.ascontiguousarray(points.T))
    monomials = np.empty((len(EXPONENTS), len(points)))
    for row, (i, j, k) in zip(monomials, EXPONENTS, strict=True):
        np.multiply(x[i] * y[j], z[k], out=row)
    return monomials


@dataclass(frozen=True)
class BiasField:
    """A smooth gain whose logarithm is a cubic polynomial. It is about 1 in the blood pool."""

    centre_mm: np.ndarray
    radius_mm: float
    coefficients: np.ndarray
    gain_limits: tuple[float, float]

    @classmethod
    def fit(
        cls, points_mm: np.ndarray, ratios: np.ndarray, sample_weights: np.ndarray
    ) -> BiasField:
        """Fit to `ratios` (n,), the intensities at `points_mm` (n, 3) divided by their mean.

        Uses Fisher scoring, because a least-squares fit to logarithms is biased by noise.
        """
        sample_weights = sample_weights / sample_weights.sum()
        centre_mm = sample_weights @ points_mm
        radius_mm = max(
            2 * float(np.sqrt(sample_weights @ (points_mm - centre_mm) ** 2).mean()), MARGIN_MM
        )
        terms = compute_monomials((points_mm - centre_mm) / radius_mm)
        normal_matrix = (terms * sample_weights) @ terms.T + np.diag(PENALTIES)
        coefficients = np.zeros(len(EXPONENTS))
        for _ in range(6):
            residuals = (ratios / np.exp(coefficients @ terms) - 1).clip(-1, 1)
            coefficients += np.linalg.solve(
                normal_matrix, terms @ (sample_weights * residuals) - PENALTIES * coefficients
            )
        gains = np.exp(coefficients @ terms)
        return cls(
            centre_mm,
            radius_mm,
            coefficients,
            (gains.min() / MAX_EXTRAPOLATION_FACTOR, gains.max() * MAX_EXTRAPOLATION_FACTOR),
        )

    def compute_gain(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the gain (n,) at `points_mm` (n, 3)."""
        log_gains = self.coefficients @ compute_monomials(
            (points_mm - self.centre_mm) / self.radius_mm
        )
        return np.asarray(np.exp(log_gains.clip(*np.log(self.gain_limits))))


@dataclass(frozen=True)
class BloodPool:
    """Intensity statistics of `pool`, which is the mask eroded by MARGIN_MM.

    If `corrected` is true, `sd` is measured after division by the bias field.
    """

    pool: Image
    mean: float
    sd: float
    field: BiasField
    corrected: bool

    @classmethod
    def from_scan(cls, scan: Scan, mask: np.ndarray, corrected: bool) -> BloodPool:
        """Measure `scan` within the non-empty boolean `mask`, which has the scan's shape."""
        box = compute_bounding_box(mask)
        strides = (SAMPLE_SPACING_MM / scan.spacing_mm).astype(int).clip(min=1)
        sample_slices = tuple(
            slice(s.start, s.stop, step) for s, step in zip(box, strides, strict=True)
        )
        if not mask[sample_slices].any():
            sample_slices, strides = box, np.ones(3)
        grid = Image(
            mask[sample_slices], compute_box_affine(scan.affine, box) @ np.diag([*strides, 1])
        )
        squared, unit_mm2 = compute_truncated_edt(
            ~pad_array(grid.array, 1), grid.spacing_mm, MARGIN_MM + WEIGHT_RAMP_MM
        )
        depth_mm = np.sqrt(remove_padding(squared, 1) * unit_mm2)
        pool_depth_mm = depth_mm - min(MARGIN_MM, depth_mm.max() / 2)
        pool = Image(pool_depth_mm > 0, grid.affine)
        values = scan.array[sample_slices][pool.array].astype(float)
        if (mean := float(values.mean())) <= 0:
            raise AtriumsegError(f"{scan.name}: a wall map needs a blood pool brighter than 0")
        points_mm = apply_affine(pool.affine, np.argwhere(pool.array))
        field = BiasField.fit(
            points_mm, values / mean, pool_depth_mm[pool.array].clip(max=WEIGHT_RAMP_MM)
        )
        sd = (values / field.compute_gain(points_mm) if corrected else values).std()
        return cls(pool, mean, float(sd), field, corrected)

    @property
    def relative_sd(self) -> float:
        return self.sd / self.mean

    def compute_reference_intensity(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the expected intensity (n,) of blood at `points_mm` (n, 3)."""
        return self.mean * (
            self.field.compute_gain(points_mm) if self.corrected else np.ones(len(points_mm))
        )

    def contains(self, points_mm: np.ndarray) -> np.ndarray:
        """Return whether each of `points_mm` (n, 3) is in the pool."""
        index = apply_affine(np.linalg.inv(self.pool.affine), points_mm).T
        return np.asarray(
            ndimage.map_coordinates(self.pool.array, index, order=0, mode="grid-constant")
        )
