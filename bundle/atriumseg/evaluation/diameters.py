"""The antero-posterior diameters of a case's masks, which take most of the scoring time."""

from pathlib import Path

import numpy as np

from atriumseg.analysis.measure import measure_ap_diameter_mm
from atriumseg.io.labels import Label
from atriumseg.io.scan import LabelMap
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.record import round_measurement
from atriumseg.support.files import hash_file
from atriumseg.support.paths import get_version


def read_stored_diameter_mm(path: Path, label: Label, grid: LabelMap) -> float | None:
    """Return `ap_diameter_mm` from the record beside the mask at `path`, if it is reusable.

    It must be this release's measurement of that file, with automatic parts and the axes of `grid`.
    """
    directory = CaseDirectory(path.parent)
    record = directory.record
    if record.atriumseg_version != get_version() or record.has_user_parts:
        return None
    affines = (record.true_affine_lps, grid.affine), (record.header_affine_lps, grid.header_affine)
    has_same_axes = all(
        stored and np.allclose(np.array(stored)[:3, :3], affine[:3, :3], 0, 1e-6)
        for stored, affine in affines
    )
    is_reusable = has_same_axes and directory.is_measured(hash_file(path), label)
    return record.measurements.get("ap_diameter_mm") if is_reusable else None


class DiameterCache:
    """Measures each mask file at most once for each voxel geometry."""

    def __init__(self, label: Label) -> None:
        self.label = label
        self.diameters_mm: dict[tuple[Path, bytes], float | None] = {}

    def get_diameter_mm(self, path: Path, mask: np.ndarray, grid: LabelMap) -> float | None:
        """Return the diameter of the non-empty `mask`, which is the file `path` on `grid`.

        It is rounded like a stored one, so that it is the same with or without a record.
        """
        key = path, grid.affine[:3, :3].tobytes()
        if key not in self.diameters_mm:
            stored_mm = read_stored_diameter_mm(path, self.label, grid)
            self.diameters_mm[key] = stored_mm or round_measurement(
                measure_ap_diameter_mm(mask, grid.affine)
            )
        return self.diameters_mm[key]
