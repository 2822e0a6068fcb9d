"""What a case's flat map shows beyond its raster: veins, sleeves, scar and loops."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from atriumseg.flatmap.raster import locate_accessory_veins, rasterise_vertex_values
from atriumseg.flatmap.sleeves import extend_coordinates
from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import get_half_edges
from atriumseg.mesh.surface import Surface
from atriumseg.report.flat_outlines import trace_regions
from atriumseg.wall.gaps import LoopLabel


@dataclass(frozen=True)
class CaseLayers:
    """Positions are flat coordinates. The defaults are those of a mean map.

    `sleeve_iir` is a raster that is NaN off the sleeves. `loop_edges` are (n, 2), by their label.
    """

    has_trunk: bool = False
    accessory_veins: list[complex] = field(default_factory=list)
    sleeve_iir: np.ndarray | None = None
    scar_outlines: list[np.ndarray] = field(default_factory=list)
    loop_edges: dict[LoopLabel, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_surface(cls, surface: Surface) -> Self:
        """`surface` has flat coordinates. One without a sleeve gets only its veins."""
        data, triangles = surface.point_data, surface.triangles
        veins = bool((data["part"] == Part.LCPV).any()), locate_accessory_veins(surface)
        if "sleeve" not in data or not data["sleeve"].any():
            return cls(*veins)
        sleeve, scar, loop = (data[key] > 0 for key in ("sleeve", "scar", "loop"))
        uv = extend_coordinates(surface, sleeve | loop)

        def select_triangles(region: np.ndarray) -> np.ndarray:
            return np.asarray(triangles[region[triangles.T].any(axis=0)])

        edges = np.column_stack(get_half_edges(select_triangles(loop)))
        edges = edges[(loop & np.isfinite(uv))[edges].all(axis=1) & (edges[:, 0] < edges[:, 1])]
        labels = data["loop"][edges].max(axis=1)
        return cls(
            *veins,
            rasterise_vertex_values(select_triangles(sleeve), uv, data["iir"]),
            trace_regions(np.nan_to_num(rasterise_vertex_values(select_triangles(scar), uv, scar))),
            {label: uv[edges[labels == label]] for label in (LoopLabel.SCAR, LoopLabel.GAP)},
        )
