"""Checks of a wall map's reliability. scripts/wall_accuracy.py measures their margins."""

from collections.abc import Mapping, Sequence

import numpy as np

from atriumseg.support.diagnostics import Code, Diagnostic
from atriumseg.wall.blood import BloodPool
from atriumseg.wall.protocol import EnhancementThreshold

MAX_FLOOR_PERCENT = 5.0
# The brightest blood over the darkest, by whether the bias field is corrected.
MAX_BIAS_RATIO = {True: 2.5, False: 1.2}
# Above this median IIR of the reference wall, percentages did not repeat between a patient's scans.
MAX_REFERENCE_IIR = 1.175
# How far clipping may change a percentage, and the mean ratio.
MAX_CLIPPING_ERROR_PERCENT, MAX_CLIPPING_ERROR_RATIO = 0.5, 0.01


def check_noise_floor(
    thresholds: Sequence[EnhancementThreshold], floors: Mapping[str, float | None]
) -> list[Diagnostic]:
    """Check the noise floor of the lowest threshold above 1. Most blood exceeds lower ones."""
    threshold = min(
        (threshold for threshold in thresholds if threshold.iir > 1),
        key=lambda threshold: threshold.iir,
    )
    floor = floors[threshold.key]
    if floor is None:
        return [Diagnostic.from_code(Code.NOISE_FLOOR_UNKNOWN)]
    if floor > MAX_FLOOR_PERCENT:
        return [
            Diagnostic.from_code(
                Code.HIGH_NOISE_FLOOR, floor_percent=floor, threshold=threshold.label
            )
        ]
    return []


def compute_bias_ratio(blood: BloodPool, points_mm: np.ndarray) -> float:
    """Return the 98th over the 2nd percentile of the bias field at `points_mm` (n, 3)."""
    darkest, brightest = np.percentile(blood.field.compute_gain(points_mm), [2, 98])
    return float(brightest / darkest)


def check_bias_field(factor: float, corrected: bool) -> list[Diagnostic]:
    """Warn if `factor`, from `compute_bias_ratio`, exceeds its limit."""
    if factor <= MAX_BIAS_RATIO[corrected]:
        return []
    code = Code.STRONG_BIAS_FIELD if corrected else Code.UNCORRECTED_BIAS_FIELD
    return [Diagnostic.from_code(code, factor=factor)]


def check_blood_reference(reference_iir: float | None) -> list[Diagnostic]:
    """Warn if the blood is so dark that the reference wall's median IIR nears the thresholds."""
    if reference_iir is None or reference_iir < MAX_REFERENCE_IIR:
        return []
    return [Diagnostic.from_code(Code.BLOOD_TOO_DARK, ratio=reference_iir)]


def have_ratios_changed(
    measured: Mapping[str, float | None], restored: Mapping[str, float | None]
) -> bool:
    """Return whether raising the saturated voxels, which gave `restored`, changed `measured`."""
    return any(
        abs((value or 0) - (measured[key] or 0))
        > (MAX_CLIPPING_ERROR_RATIO if key == "mean_iir" else MAX_CLIPPING_ERROR_PERCENT)
        for key, value in restored.items()
    )
