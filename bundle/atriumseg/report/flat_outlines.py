"""Trace the holes and segment borders of a flat map's raster as smooth polylines."""

from functools import cache

import numpy as np
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter1d

from atriumseg.flatmap.contours import (
    Contour,
    find_cyclic_runs,
    select_border_triangles,
    trace_contours,
)
from atriumseg.flatmap.raster import IN_DISC, PIXEL_CENTRES, SIZE

OUTSIDE, WIDTH = 255, SIZE + 2
# Gaussian standard deviations in contour edges, of which there are about two per pixel.
BORDER_SIGMA, HOLE_SIGMA = 14, 5
MIN_CONTOUR_EDGE_COUNT = 24


@cache
def triangulate_pixel_grid() -> np.ndarray:
    """Return the triangles (n, 3) of flat pixel indices that tile the padded raster."""
    corners = np.arange(WIDTH**2).reshape(WIDTH, WIDTH)[:-1, :-1].reshape(-1, 1, 1)
    return (corners + np.array([[0, 1, WIDTH], [1, WIDTH + 1, WIDTH]])).reshape(-1, 3)


def compute_contour_uv(contour: Contour) -> np.ndarray:
    """Return the complex flat coordinates of the midpoints of the edges that `contour` crosses."""
    rows, columns = np.mean(np.divmod([contour.inside, contour.outside], WIDTH), axis=1)
    return np.asarray((columns - 0.5 - 1j * (rows - 0.5)) * 2 / SIZE - 1 + 1j)


def smooth_polyline(line: np.ndarray) -> np.ndarray:
    """Apply a Gaussian filter to `line` that leaves its endpoints fixed."""
    padding = 4 * BORDER_SIGMA
    padded = np.pad(line, padding, "reflect", reflect_type="odd")
    return np.asarray(gaussian_filter1d(padded, BORDER_SIGMA)[padding:-padding])


def find_label_borders(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the padded and flattened label `image`, and its pixel triangles with two labels."""
    labels = np.pad(np.where(IN_DISC, image, OUTSIDE), 1, constant_values=OUTSIDE).ravel()
    return labels, select_border_triangles(triangulate_pixel_grid(), labels)


def trace_holes(image: np.ndarray) -> list[np.ndarray]:
    """Return the outlines of the disc's regions where `image` is 0, as flat coordinates."""
    labels, triangles = find_label_borders(image != 0)
    return [
        gaussian_filter1d(compute_contour_uv(contour), HOLE_SIGMA, mode="wrap")
        for contour in trace_contours(triangles, labels == 0)
        if len(contour) >= MIN_CONTOUR_EDGE_COUNT
    ]


def trace_outlines(segment: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the holes and the borders of the label image `segment`, as flat coordinates."""
    labels, triangles = find_label_borders(segment)
    borders = []
    for label in range(1, segment.max() + 1):
        for contour in trace_contours(triangles, labels == label):
            if len(contour) < MIN_CONTOUR_EDGE_COUNT:
                continue
            uv, neighbour_labels = compute_contour_uv(contour), labels[contour.outside]
            for neighbour in np.unique(
                neighbour_labels[(neighbour_labels > label) & (neighbour_labels != OUTSIDE)]
            ):
                if (neighbour_labels == neighbour).all():
                    borders.append(smooth_polyline(np.append(uv, uv[0])))
                borders += [
                    smooth_polyline(uv[run])
                    for run in find_cyclic_runs(neighbour_labels == neighbour)
                    if len(run) > 4
                ]
    return trace_holes(segment), borders


def trace_regions(region: np.ndarray) -> list[np.ndarray]:
    """Return the closed outlines of the image `region` at 0.5, as flat coordinates."""
    centres = np.concatenate([[-1], PIXEL_CENTRES, [1]])
    contours = contour_generator(centres, -centres, np.pad(region.astype(float), 1))
    return [np.asarray(line) @ [1, 1j] for line in contours.lines(0.5)]
