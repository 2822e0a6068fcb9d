"""Flat coordinates for the veins' sleeves, which are drawn inside the holes of their ostia."""

import numpy as np
from scipy import sparse

from atriumseg.flatmap.raster import get_flat_coordinates
from atriumseg.mesh.graphs import (
    build_adjacency,
    factorise_laplacian,
    get_half_edges,
    label_components,
    select_incident_triangles,
)
from atriumseg.mesh.surface import Surface


def extend_coordinates(surface: Surface, region: np.ndarray) -> np.ndarray:
    """Return the flat coordinates, extended harmonically over the vertex mask `region`.

    The far boundary is free, so a tube maps to an annulus inside its ostium. A component of
    `region` that adjoins no mapped vertex stays NaN.
    """
    uv = get_flat_coordinates(surface).astype(complex)
    is_mapped = np.isfinite(uv)
    is_free = region & ~is_mapped
    a, b = get_half_edges(select_incident_triangles(surface.triangles, is_free))
    components = label_components(a, b, is_free)
    is_free &= np.isin(components, components[a[is_free[a] & is_mapped[b]]])
    if not is_free.any():
        return uv
    is_used = is_free[a] & (is_free | is_mapped)[b]
    rows = build_adjacency(a[is_used], b[is_used], len(uv))[is_free].astype(float)
    laplacian = sparse.diags_array(rows.sum(axis=1)) - rows[:, is_free]
    sums = rows @ np.where(is_mapped, uv, 0)
    x, y = factorise_laplacian(laplacian).solve(np.column_stack([sums.real, sums.imag])).T
    uv[is_free] = x + 1j * y
    return uv
