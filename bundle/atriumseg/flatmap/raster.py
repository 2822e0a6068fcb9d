"""Rasterise a flat map from a surface's point data, and average the rasters of several cases."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from atriumseg.anatomy.names import Segment
from atriumseg.flatmap.contours import select_border_triangles
from atriumseg.geometry.arrays import enumerate_repeats
from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import count_corners, get_half_edges, label_components
from atriumseg.mesh.surface import Surface

FLAT_X_KEY, FLAT_Y_KEY = "flat_x", "flat_y"
# A pixel is about half a millimetre of wall.
SIZE = 256
PIXEL_CENTRES = (np.arange(SIZE) + 0.5) * 2 / SIZE - 1
PIXEL_UV = PIXEL_CENTRES - 1j * PIXEL_CENTRES[:, None]
IN_DISC = abs(PIXEL_UV) < 1
MIN_OSTIUM_EDGE_COUNT = 12


@dataclass(frozen=True)
class Raster:
    """Arrays (SIZE, SIZE) that cover the disc's bounding square, with row 0 at the top.

    `iir` is NaN where the wall is excluded. `segment` is 0 in holes and outside the disc.
    """

    iir: np.ndarray
    segment: np.ndarray


def convert_to_pixels(uv: np.ndarray, size: float = SIZE) -> np.ndarray:
    """Convert `uv` to column + i × row, with the first pixel's centre at 0."""
    return np.asarray((uv.conj() + 1 + 1j) * size / 2 - 0.5 - 0.5j)


def rasterise_triangles(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the pixel centres inside the triangles `corners` (3, m), given in pixel coordinates.

    Returns flat pixel indices (n,), triangle indices (n,) and barycentric weights (3, n).
    """
    left, top = (np.ceil(x.min(axis=0)).astype(int).clip(0) for x in (corners.real, corners.imag))
    right, bottom = (np.floor(x.max(axis=0)).astype(int) for x in (corners.real, corners.imag))
    widths = (right.clip(max=SIZE - 1) + 1 - left).clip(0)
    triangle, offsets = enumerate_repeats(widths * (bottom.clip(max=SIZE - 1) + 1 - top).clip(0))
    rows, columns = np.divmod(offsets, widths[triangle])
    rows, columns = rows + top[triangle], columns + left[triangle]
    x = corners.real.take(triangle, axis=1) - columns.astype(np.float32)
    y = corners.imag.take(triangle, axis=1) - rows.astype(np.float32)
    # Row indices increase downward, so the triangles are clockwise.
    weights = np.array([y[b] * x[c] - x[b] * y[c] for b, c in ((1, 2), (2, 0), (0, 1))])
    inside = np.flatnonzero((weights.min(axis=0) >= 0) & (weights.max(axis=0) > 0))
    weights = weights[:, inside]
    return (rows * SIZE + columns)[inside], triangle[inside], weights / weights.sum(axis=0)


def locate_pixels(
    triangles: np.ndarray, uv: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the pixel centres in those `triangles` (m, 3) whose coordinates `uv` are all finite.

    Returns flat pixel indices (n,), their vertex indices (3, n) and barycentric weights (3, n).
    """
    corners = triangles.compress(count_corners(np.isfinite(uv), triangles) == 3, axis=0).T
    pixels, indices, weights = rasterise_triangles(
        convert_to_pixels(uv).astype(np.complex64).take(corners)
    )
    return pixels, corners.take(indices, axis=1), weights


def rasterise_vertex_values(
    triangles: np.ndarray, uv: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Interpolate `values` (n,) over `triangles` (m, 3) at `uv` (n,). Other pixels are NaN."""
    pixels, corners, weights = locate_pixels(triangles, uv)
    image = np.full((SIZE, SIZE), np.nan, np.float32)
    image.flat[pixels] = (weights * values[corners]).sum(axis=0)
    return image


def find_nearest_pixels(known: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the row and column indices of each pixel's nearest pixel in the mask `known`."""
    return tuple(ndimage.distance_transform_cdt(~known, "chessboard", False, True))


def get_flat_coordinates(surface: Surface) -> np.ndarray:
    """Return the flat coordinates x + iy of each vertex."""
    return np.asarray(
        surface.point_data[FLAT_X_KEY] + 1j * surface.point_data[FLAT_Y_KEY], np.complex64
    )


def rasterise_surface(surface: Surface) -> Raster:
    """Rasterise the point data `iir`, `excluded` and `segment` at the flat coordinates."""
    data, uv = surface.point_data, get_flat_coordinates(surface)
    pixels, corners, weights = locate_pixels(surface.triangles, uv)
    closest = corners[weights.argmax(axis=0), np.arange(len(pixels))]
    weights = weights * (data["excluded"][corners] == 0)
    ratios = (weights * data["iir"][corners]).sum(axis=0) / weights.sum(axis=0).clip(min=1e-9)
    iir, segment = np.full((SIZE, SIZE), np.nan, np.float16), np.zeros((SIZE, SIZE), np.uint8)
    iir.flat[pixels] = np.where(data["excluded"][closest] == 0, ratios.clip(-1e4, 1e4), np.nan)
    segment.flat[pixels] = data["segment"][closest]
    # Fill the gap between the outermost triangles and the unit circle from the nearest pixels.
    gaps = ndimage.label(np.pad(segment == 0, 1, constant_values=True))[0][1:-1, 1:-1]
    is_border_gap, source = (gaps == 1) & IN_DISC, find_nearest_pixels(segment > 0)
    return Raster(
        np.where(is_border_gap, iir[source], iir), np.where(is_border_gap, segment[source], segment)
    )


def locate_accessory_veins(surface: Surface) -> list[complex]:
    """Return the flat coordinates of the centre of each accessory vein's ostium."""
    uv = get_flat_coordinates(surface)
    is_accessory = surface.point_data["part"] == Part.ACCESSORY_VEIN
    a, b = get_half_edges(select_border_triangles(surface.triangles, is_accessory))
    if not (is_ostium_edge := is_accessory[a] & np.isfinite(uv[b])).any():
        return []
    vein_labels, ostium_uv = (
        label_components(a, b, is_accessory)[a[is_ostium_edge]],
        uv[b[is_ostium_edge]],
    )
    labels = np.flatnonzero(np.bincount(vein_labels) >= MIN_OSTIUM_EDGE_COUNT)
    return [complex(ostium_uv[vein_labels == label].mean()) for label in labels]


def average_rasters(rasters: Iterable[Raster]) -> tuple[Raster, int]:
    """Return the mean raster and the number of `rasters`.

    A pixel has its modal segment. Its `iir` is NaN unless at least half of the rasters have one.
    """
    sums, counts, raster_count = np.zeros((SIZE, SIZE)), np.zeros((SIZE, SIZE), int), 0
    votes, pixels = np.zeros((len(Segment), SIZE * SIZE), int), np.arange(SIZE * SIZE)
    for raster in rasters:
        iir = raster.iir.astype(np.float32)
        counted = np.isfinite(iir)
        sums += np.where(counted, iir, 0)
        counts += counted
        votes[raster.segment.ravel(), pixels] += 1
        raster_count += 1
    segment = np.where(2 * votes[0] > raster_count, 0, votes[1:].argmax(axis=0) + 1).astype(
        np.uint8
    )
    iir = np.where(2 * counts >= max(raster_count, 1), sums / counts.clip(1), np.nan)
    return Raster(iir, segment.reshape(SIZE, SIZE)), raster_count
