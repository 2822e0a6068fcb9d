"""Describe and override the directions of a scan's axes."""

from dataclasses import replace
from typing import Any

import numpy as np
from nibabel import orientations
from nibabel.affines import from_matvec, voxel_sizes

from atriumseg.geometry.image import Image
from atriumseg.io.scan import Volume
from atriumseg.support.errors import UsageError

AXIS_LABELS = (("R", "L"), ("A", "P"), ("I", "S"))
DIRECTION_NAMES = {
    "L": "right to left",
    "R": "left to right",
    "P": "front to back",
    "A": "back to front",
    "S": "feet to head",
    "I": "head to feet",
}


def get_axis_codes(affine: np.ndarray) -> str:
    """Return the side that each voxel axis of `affine` points to, such as "LPS" or "RAS"."""
    return "".join(orientations.aff2axcodes(affine, AXIS_LABELS))


def describe_axes(axis_codes: str) -> str:
    """Return `axis_codes` as text, such as "right to left, front to back, feet to head"."""
    return ", ".join(DIRECTION_NAMES[letter] for letter in axis_codes)


def check_orientation(axis_codes: Any) -> str | None:
    """Return `axis_codes` in upper case, or None. Raises UsageError if they are invalid."""
    if axis_codes is None:
        return None
    letters = str(axis_codes).upper()
    if len(letters) != 3 or not all(set(pair) & set(letters) for pair in AXIS_LABELS):
        raise UsageError(
            "orientation must be three letters, one each of L or R, P or A, and S or I, "
            f"such as LPS, not {axis_codes!r}"
        )
    return letters


def build_axis_order(axis_codes: str) -> np.ndarray:
    """Return the matrix (3, 3) whose columns are the LPS directions of `axis_codes`."""
    axes, signs = orientations.axcodes2ornt(axis_codes, AXIS_LABELS).T
    return np.asarray(np.eye(3)[:, axes.astype(int)] * signs)


def get_patient_axes(affine: np.ndarray) -> np.ndarray:
    """Return the index (3,) of the patient axis nearest to each voxel axis of `affine`."""
    return np.asarray(orientations.io_orientation(affine)[:, 0].astype(int))


def build_reorientation(affine: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the LPS transform (4, 4) that applies `order` along the oblique axes of `affine`.

    `order` is one of AXIS_ORDERS. Reversed slices are thus mirrored about their own plane, and not
    about the axial one.
    """
    tilt = (affine[:3, :3] / voxel_sizes(affine)) @ build_axis_order(get_axis_codes(affine)).T
    return np.asarray(from_matvec(tilt @ order @ np.linalg.inv(tilt)))


def reorient_image[AnyImage: Image](image: AnyImage, order: np.ndarray) -> AnyImage:
    """Return `image` with the axis permutation and flips `order` (3, 3) applied to its affine."""
    return replace(image, affine=build_reorientation(image.affine, order) @ image.affine)


def override_orientation[V: Volume](volume: V, axis_codes: str | None) -> V:
    """Return `volume` with the confirmed orientation `axis_codes`, or unchanged if that is None."""
    if axis_codes is None:
        return volume
    volume = reorient_image(
        volume, build_axis_order(axis_codes) @ build_axis_order(get_axis_codes(volume.affine)).T
    )
    return replace(volume, confirmed=volume.confirmed | {"orientation"})
