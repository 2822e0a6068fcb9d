"""Validate and correct a header's axes and voxel size from the atrium's shape.

The thresholds were set on the cross-validation that scripts/train_pose.py prints.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes

from atriumseg.geometry.image import AXIS_ORDERS, compute_voxel_ml
from atriumseg.geometry.patient_grid import resample_to_patient_axes
from atriumseg.io.axes import describe_axes, get_axis_codes, get_patient_axes, reorient_image
from atriumseg.io.challenge import (
    apply_challenge_spacing,
    count_challenge_extents,
    get_challenge_spacing,
)
from atriumseg.io.scan import Volume
from atriumseg.qc.components import clean_mask
from atriumseg.qc.pose import Pose, estimate_pose, load_pose_weights
from atriumseg.qc.ranges import find_outliers
from atriumseg.qc.shape import compute_shape
from atriumseg.qc.truncation import find_truncation_plane
from atriumseg.support.diagnostics import Code, Diagnostic, select_warnings

# Probabilities of an axis order: the minimum to accept the mask as an atrium, to accept the
# header, and to override it.
MIN_ATRIUM_PROBABILITY, MIN_HEADER_PROBABILITY, MIN_OVERRIDE_PROBABILITY = 0.4, 0.7, 0.97
# Misfits of size, in standard deviations.
SCALE_WARNING_DISTANCE, SCALE_ERROR_DISTANCE = 3.1, 4.0
# A placeholder header is confirmed below this misfit, if it is also this many times as likely as a
# voxel size that is ALTERNATIVE_SCALE times larger or smaller.
MAX_PLACEHOLDER_DISTANCE, MIN_LIKELIHOOD_RATIO, ALTERNATIVE_SCALE = 2.7, 3.0, 1.25
MIN_LEAK_LOGIT = 4.0
# Nothing in the heart is this large, whatever its shape.
MAX_VOLUME_ML = 600


@dataclass(frozen=True)
class ShapeStatistics:
    """The statistics of a mask that its header is validated against.

    `occupancy` is the mask on a `grid` along the patient's axes. `is_scan_truncated` is true if the
    scan ends inside the atrium, on an unknown side.
    """

    pose: Pose
    occupancy: np.ndarray
    grid: np.ndarray
    slice_step: np.ndarray
    volume_ml: float
    is_scan_truncated: bool = False

    @classmethod
    def from_mask(cls, mask: np.ndarray, affine: np.ndarray) -> ShapeStatistics:
        """Return the statistics of the non-empty `mask`, whose geometry is `affine`."""
        occupancy, grid = resample_to_patient_axes(mask, affine)
        pose = estimate_pose(compute_shape(occupancy, np.diag(grid)[:3]), load_pose_weights())
        slice_step = affine[:3, voxel_sizes(affine).argmax()] / grid[0, 0]
        return cls(
            pose, occupancy, grid, slice_step, np.count_nonzero(mask) * compute_voxel_ml(affine)
        )

    @cached_property
    def truncation_normal(self) -> np.ndarray | None:
        """The normal of a plane that truncates the mask, or None."""
        return find_truncation_plane(self.occupancy, self.slice_step)

    @property
    def is_whole(self) -> bool:
        return self.is_atrium and self.truncation_normal is None and not self.is_scan_truncated

    @property
    def is_atrium(self) -> bool:
        """Whether one axis order dominates. None does for a sphere."""
        return bool(self.pose.probabilities.max() > MIN_ATRIUM_PROBABILITY)

    @property
    def has_leak(self) -> bool:
        return self.is_atrium and self.pose.leak_logit > MIN_LEAK_LOGIT

    @property
    def upright_probability(self) -> float:
        """The probability that it is an atrium, and that the axes are right."""
        return float(self.pose.probabilities[0])

    @property
    def scale_distance(self) -> float:
        """The scale's deviation in standard deviations, excluding a truncated axis."""
        shortest = self.pose.log_scale.argmin() if self.is_scan_truncated else None
        truncated_axis = (
            shortest if self.truncation_normal is None else abs(self.truncation_normal).argmax()
        )
        return self.pose.compute_scale_distance(
            [axis for axis in range(3) if axis != truncated_axis]
        )

    @property
    def has_plausible_volume(self) -> bool:
        return not find_outliers({"volume_ml": self.volume_ml})

    @property
    def has_wrong_scale(self) -> bool:
        if not self.is_atrium:
            return self.volume_ml > MAX_VOLUME_ML
        return self.scale_distance > (
            SCALE_ERROR_DISTANCE if self.has_plausible_volume else SCALE_WARNING_DISTANCE
        )


def confirms_scale(pose: Pose) -> bool:
    """Return whether the header's scale is clearly likelier than a larger or a smaller one."""
    alternatives = (pose.rescale(factor) for factor in (ALTERNATIVE_SCALE, 1 / ALTERNATIVE_SCALE))
    log_ratio = (
        min(alternative.compute_scale_distance() for alternative in alternatives) ** 2
        - pose.compute_scale_distance() ** 2
    ) / 2
    return bool(
        pose.compute_scale_distance() < MAX_PLACEHOLDER_DISTANCE
        and log_ratio > np.log(MIN_LIKELIHOOD_RATIO)
    )


def correct_geometry[V: Volume](volume: V, mask: np.ndarray) -> tuple[V, ShapeStatistics]:
    """Return `volume` with the unconfirmed axes and voxel size corrected from `mask`."""
    mask = clean_mask(mask).array
    statistics = ShapeStatistics.from_mask(mask, volume.affine)
    may_reorient = "orientation" not in volume.confirmed
    if may_reorient and statistics.pose.probabilities[1:].max() > MIN_OVERRIDE_PROBABILITY:
        candidate = reorient_image(volume, AXIS_ORDERS[statistics.pose.likeliest_order])
        reoriented = ShapeStatistics.from_mask(mask, candidate.affine)
        if reoriented.upright_probability > MIN_OVERRIDE_PROBABILITY and reoriented.is_whole:
            volume, statistics = candidate, reoriented
    if count_challenge_extents(volume) and statistics.has_wrong_scale:
        candidate = apply_challenge_spacing(volume)
        rescaled = ShapeStatistics.from_mask(mask, candidate.affine)
        if rescaled.is_atrium and not rescaled.has_wrong_scale:
            return candidate, rescaled
    return volume, statistics


def check_axes(volume: Volume, statistics: ShapeStatistics) -> list[Diagnostic]:
    """Return a warning if the atrium's shape does not confirm the orientation of `volume`."""
    code, header_code = get_axis_codes(volume.affine), get_axis_codes(volume.header_affine)
    likeliest = get_axis_codes(
        reorient_image(volume, AXIS_ORDERS[statistics.pose.likeliest_order]).affine
    )
    is_confirmed, mirror = "orientation" in volume.confirmed, str.maketrans("LR", "RL")
    probabilities = statistics.pose.probabilities
    if statistics.upright_probability > MIN_HEADER_PROBABILITY or (
        is_confirmed and probabilities[1:].max() < MIN_OVERRIDE_PROBABILITY
    ):
        if is_confirmed or code != header_code.translate(mirror):
            return []
        return [Diagnostic.from_code(Code.ORIENTATION_MIRRORED, orientation=code)]
    if likeliest == code.translate(mirror) and probabilities.max() > MIN_OVERRIDE_PROBABILITY:
        return [Diagnostic.from_code(Code.ORIENTATION_MIRRORED, orientation=likeliest)]
    parameters = {"orientation": code, "directions": describe_axes(likeliest)}
    if likeliest == code:
        return [Diagnostic.from_code(Code.ORIENTATION_UNCONFIRMED, **parameters)]
    return [Diagnostic.from_code(Code.ORIENTATION_MISMATCH, suggested=likeliest, **parameters)]


def is_unconfirmed_placeholder(volume: Volume, statistics: ShapeStatistics) -> bool:
    """Return whether `volume` has 1 mm voxels at a zero origin that its atrium doesn't confirm.

    Writers store that geometry when they have lost the true one.
    """
    return (
        "spacing" not in volume.confirmed
        and statistics.is_atrium
        and np.allclose(volume.spacing_mm, 1, atol=1e-6)
        and np.allclose(volume.header_affine[:3, 3], 0, atol=1e-6)
        and not (statistics.has_plausible_volume and confirms_scale(statistics.pose))
    )


def check_scale(volume: Volume, statistics: ShapeStatistics) -> list[Diagnostic]:
    """Return a warning about the size, which a wrong header or unusual anatomy may cause."""
    is_confirmed = "spacing" in volume.confirmed
    is_placeholder = is_unconfirmed_placeholder(volume, statistics)
    scale = np.ones(3)
    observation: dict[str, Any] = {}
    if statistics.is_atrium and statistics.scale_distance > (
        SCALE_ERROR_DISTANCE if is_confirmed else SCALE_WARNING_DISTANCE
    ):
        scale = np.exp(statistics.pose.log_scale[get_patient_axes(volume.affine)])
        code, observation = Code.SCALE_MISMATCH, {"scale": scale.round(1)}
    elif not statistics.has_plausible_volume:
        code, observation = Code.IMPLAUSIBLE_VOLUME, {"volume_ml": statistics.volume_ml}
    elif is_placeholder:
        code = Code.PLACEHOLDER_SPACING
    else:
        return []
    challenge_mm = get_challenge_spacing(volume)
    fits_challenge = (
        challenge_mm is not None
        and abs(np.log(scale * challenge_mm / volume.spacing_mm)).max() < 0.4
    )
    warning = Diagnostic.from_code(
        code,
        **observation,
        spacing_mm=volume.spacing_mm,
        is_confirmed=is_confirmed,
        is_withheld=is_placeholder or (statistics.has_wrong_scale and not is_confirmed),
        challenge_spacing_mm=challenge_mm if fits_challenge else None,
    )
    return [warning]


@dataclass(frozen=True)
class GeometryValidation:
    """The geometry's `warnings`. An evidently wrong size clears `has_valid_scale`.

    An unconfirmed placeholder spacing is accepted for training, but not for measuring.
    """

    warnings: tuple[Diagnostic, ...] = ()
    has_valid_scale: bool = True
    has_unconfirmed_placeholder: bool = False

    @property
    def is_measurable(self) -> bool:
        return self.has_valid_scale and not self.has_unconfirmed_placeholder


def validate_geometry[V: Volume](
    volume: V, statistics: ShapeStatistics
) -> tuple[V, GeometryValidation]:
    """Return `volume` with the fields that the anatomy confirms, and the geometry's warnings."""
    warnings = {"spacing": check_scale(volume, statistics)}
    if statistics.is_whole or statistics.pose.probabilities.max() > MIN_OVERRIDE_PROBABILITY:
        warnings["orientation"] = check_axes(volume, statistics)
    confirmed = {field for field in warnings if statistics.is_whole and not warnings[field]}
    validation = GeometryValidation(
        select_warnings(chain(volume.diagnostics, *warnings.values())),
        "spacing" in volume.confirmed or not statistics.has_wrong_scale,
        is_unconfirmed_placeholder(volume, statistics),
    )
    if (code := get_axis_codes(volume.affine)) != get_axis_codes(volume.header_affine):
        parameters = {"orientation": code, "directions": describe_axes(code)}
        volume = volume.add_diagnostic(
            Diagnostic.from_code(Code.ORIENTATION_OVERRIDDEN, **parameters)
        )
    return replace(volume, confirmed=volume.confirmed | confirmed), validation


def correct_geometry_from_label[V: Volume](
    volume: V, label: np.ndarray
) -> tuple[V, GeometryValidation]:
    """Correct and validate `volume` from the non-empty `label`, if that is an atrium's shape."""
    if min(label.shape) > 1:
        volume, statistics = correct_geometry(volume, label)
        if statistics.is_atrium:
            return validate_geometry(volume, statistics)
    return volume, GeometryValidation(select_warnings(volume.diagnostics))
