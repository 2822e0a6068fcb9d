"""The rims (boundary loops) of an open surface, which its point data `rim` labels."""

from typing import NamedTuple

import numpy as np

from atriumseg.io.parts import Part
from atriumseg.mesh.graphs import get_half_edges, label_components, select_incident_triangles
from atriumseg.mesh.surface import Surface

# The valve's label in the point data `rim`. A vein's rim has its `part` label.
MITRAL = 8


class Rim(NamedTuple):
    """`name` is unique within a surface. `vertices` are indices in ascending order."""

    label: int
    name: str
    vertices: np.ndarray


def find_rims(surface: Surface) -> list[Rim]:
    """Return the rims of `surface` by label. The second with a label has the name suffix `_2`."""
    if (labels := surface.point_data.get("rim")) is None:
        return []
    a, b = get_half_edges(select_incident_triangles(surface.triangles, labels > 0))
    components, rims = label_components(a, b, labels), []
    for label in np.unique(labels[labels > 0]).tolist():
        key = "mitral" if label == MITRAL else Part(label).key
        for count, component in enumerate(np.unique(components[labels == label]), 1):
            name = key if count == 1 else f"{key}_{count}"
            rims.append(Rim(label, name, np.flatnonzero(components == component)))
    return rims
