"""A case's `view.js`: its slices and surface, which the report loads when it is selected."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image as PillowImage

from atriumseg.geometry.grids import paste_array
from atriumseg.geometry.image import Box, Image, compute_bounding_box, compute_box_affine
from atriumseg.io.scan import Volume
from atriumseg.mesh.surface import Surface
from atriumseg.report.mask_hash import FIRST_LINE, hash_mask
from atriumseg.report.slices import apply_window, compute_slice_numbering, compute_window

# assets/js/decode.js also reads format 2, and format 1, which has no `format` key.
FORMAT = 3
MARGIN_MM = np.array([18, 22, 12])
# Larger crops are subsampled, to bound the browser's memory. 0.4 mm voxels are within this limit.
MAX_VOXEL_COUNT = 48_000_000
# The slices are stacked into images of this height or less, which every browser's canvas holds.
MAX_IMAGE_ROWS = 4096
# The stored range exceeds the default window by this factor, so that the user can widen it.
WINDOW_EXTENSION = 1.3
MAX_QUANTISED_VALUE = 2**16 - 1


def encode_base64(array: np.ndarray, dtype: str) -> str:
    """Return `array` in C order as base64, after conversion to `dtype`."""
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


def build_data_url(content: io.BytesIO, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content.getvalue()).decode()}"


def encode_jpeg(pixels: np.ndarray) -> str:
    PillowImage.fromarray(pixels).save(content := io.BytesIO(), "jpeg", quality=85)
    return build_data_url(content, "jpeg")


def encode_volume(volume: np.ndarray) -> list[str]:
    """Return the axial slices of the uint8 `volume`, stacked vertically, as JPEG data URLs."""
    rows = np.ascontiguousarray(volume.T).reshape(-1, volume.shape[0])
    starts = range(0, len(rows), MAX_IMAGE_ROWS)
    return [encode_jpeg(rows[start : start + MAX_IMAGE_ROWS]) for start in starts]


def encode_runs(labels: np.ndarray) -> dict[str, str]:
    """Run-length encode `labels` in Fortran order, as each run's start index and value."""
    flat = labels.ravel(order="F")
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    return {"starts": encode_base64(starts, "<u4"), "values": encode_base64(flat[starts], "u1")}


def compute_sampling_steps(image: Image) -> np.ndarray:
    """Return each axis's step that fits `image` in MAX_VOXEL_COUNT, raising the finest first."""
    steps = np.ones(3, int)
    while np.ceil(image.shape / steps).prod() > MAX_VOXEL_COUNT:
        steps[np.where(steps < image.shape, image.spacing_mm * steps, np.inf).argmin()] += 1
    return steps


def crop_for_display(scan: Volume, box: Box, parts_in_box: np.ndarray) -> tuple[Volume, np.ndarray]:
    """Return the scan and the parts around `box`, in LPS axis order and within the voxel limit."""
    margin = np.ceil(MARGIN_MM[abs(scan.affine[:3, :3]).argmax(axis=0)] / scan.spacing_mm)
    start, stop = np.array([(side.start, side.stop) for side in box]).T
    low = (start - margin).clip(min=0).astype(int)
    crop = scan.crop(tuple(map(slice, low, (stop + margin).astype(int), strict=True)))
    parts = replace(crop, array=paste_array(parts_in_box, start - low, crop.shape)).orient_to_lps()
    steps, image = compute_sampling_steps(parts), crop.orient_to_lps()
    samples = tuple(slice(None, None, step) for step in steps)
    return image.replace_grid(image.array[samples], np.diag([*steps, 1])), parts.array[samples]


def encode_slices(scan: Volume, crop: Volume, parts: np.ndarray) -> dict[str, Any]:
    """Return the stored fields of `crop`, a region of `scan`, and of `parts` on its grid."""
    black, white = compute_window(crop.array, parts)
    brightest = black + WINDOW_EXTENSION * (white - black)
    return {
        "shape": crop.shape,
        "spacing": crop.spacing_mm.tolist(),
        "affine": crop.affine[:3].tolist(),
        "asInHeader": np.allclose(scan.affine, scan.header_affine, atol=1e-4),
        "numbers": compute_slice_numbering(crop, scan),
        "white": 255 / WINDOW_EXTENSION,
        "images": encode_volume(apply_window(crop.array, black, brightest)),
        "runs": encode_runs(parts),
    }


def encode_mesh(surface: Surface) -> dict[str, Any]:
    """Return the triangles, the point data, and the vertices quantised to 16 bits."""
    points, data = np.ascontiguousarray(surface.points.T), surface.point_data
    low = points.min(axis=1)
    unit_mm = float(np.ptp(points, axis=1).max() / MAX_QUANTISED_VALUE)
    index_bytes = 2 if len(surface.points) <= 2**16 else 4
    mesh = {
        "low": low.tolist(),
        "unit": unit_mm,
        "points": encode_base64(((points - low[:, None]) / unit_mm).round(), "<u2"),
        "indexBytes": index_bytes,
        "triangles": encode_base64(surface.triangles.T, f"<u{index_bytes}"),
    }
    mesh |= {
        name: encode_base64(data[name], "u1")
        for name in ("part", "mitral", "segment", "scar", "loop", "sleeve")
        if name in data
    }
    if "iir" in data:
        # In thousandths, rounded up to preserve comparisons with thresholds. 0 means excluded.
        thousandths = np.ceil(1000 * data["iir"]).clip(1, MAX_QUANTISED_VALUE)
        mesh["iir"] = encode_base64(np.where(data["excluded"], 0, thousandths), "<u2")
    return mesh


def build_view_script(
    scan: Volume,
    mask: np.ndarray,
    surface: Surface,
    parts_in_box: np.ndarray,
    max_uncertainty_mm: np.ndarray | None,
    calipers_mm: Mapping[str, np.ndarray | None] | None = None,
) -> str:
    """Return the text of view.js, which is a script because a file: page cannot fetch data.

    `mask` is on the grid of `scan`, and `parts_in_box` in its bounding box. Positions are in LPS.
    """
    box = compute_bounding_box(mask)
    crop, parts = crop_for_display(scan, box, parts_in_box)
    view = {"format": FORMAT} | encode_slices(scan, crop, parts) | encode_mesh(surface)
    if max_uncertainty_mm is not None:
        view["leastSure"] = apply_affine(np.linalg.inv(crop.affine), max_uncertainty_mm).tolist()
    view["calipers"] = {
        key: endpoints_mm.round(2).tolist()
        for key, endpoints_mm in (calipers_mm or {}).items()
        if endpoints_mm is not None
    }
    mask_hash = hash_mask(Image(mask[box], compute_box_affine(scan.header_affine, box)))
    return f"{FIRST_LINE.format(mask_hash)}showView({json.dumps(view)});\n"
