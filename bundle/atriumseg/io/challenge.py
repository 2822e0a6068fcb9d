"""Detect and correct the 1 mm placeholder spacing of the 2018 challenge and derived files."""

from dataclasses import replace

import numpy as np

from atriumseg.geometry.image import rescale_to_spacing
from atriumseg.io.axes import get_patient_axes
from atriumseg.io.scan import Volume
from atriumseg.support.diagnostics import Code, Diagnostic

TRUE_SPACING_MM = np.array([0.625, 0.625, 1.25])
# The size of an uncropped scan in voxels, which equals its extent under the placeholder spacing.
FULL_WIDTHS, FULL_HEIGHT = (576, 640), 88


def get_challenge_spacing(volume: Volume) -> np.ndarray | None:
    """Return the true spacing (3,) in mm if the header's is the placeholder, or else None.

    The placeholder may have been scaled by a power of two along each axis.
    """
    exponents = np.log2(volume.spacing_mm)
    if "spacing" in volume.confirmed or not np.allclose(exponents, exponents.round(), atol=1e-3):
        return None
    return np.asarray(volume.spacing_mm * TRUE_SPACING_MM[get_patient_axes(volume.affine)])


def count_challenge_extents(volume: Volume) -> int:
    """Count the axes along which the header's extent equals an uncropped challenge scan's."""
    if get_challenge_spacing(volume) is None:
        return 0
    x, y, z = (volume.array.shape * volume.spacing_mm)[
        get_patient_axes(volume.affine).argsort()
    ].round()
    return int(x in FULL_WIDTHS) + int(y in FULL_WIDTHS) + int(z == FULL_HEIGHT)


def apply_challenge_spacing[V: Volume](volume: V) -> V:
    """Return `volume` with its placeholder spacing replaced by the challenge's true spacing."""
    spacing_mm = get_challenge_spacing(volume)
    diagnostic = Diagnostic.from_code(
        Code.CHALLENGE_SPACING, header_spacing_mm=volume.spacing_mm, spacing_mm=spacing_mm
    )
    affine = rescale_to_spacing(volume.affine, spacing_mm)
    return replace(volume, affine=affine).add_diagnostic(diagnostic)
