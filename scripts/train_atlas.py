"""Build the atlas that names the veins and the appendage.

    python scripts/train_atlas.py DATA/lge/train models/atlas.npz

It is fitted to the unambiguous sides, which have exactly one distinct protrusion for each name.
Their protrusions are named in order from anterior to posterior.
"""

import sys
from pathlib import Path

import numpy as np
from entry_point import run_main
from scipy.spatial.transform import Rotation

from atriumseg.anatomy.atlas import SIDES, compute_features, select_side
from atriumseg.anatomy.coarse_mesh import CoarseMesh
from atriumseg.anatomy.protrusions import BRANCH_PERSISTENCE, find_protrusions
from atriumseg.datasets.cases import find_mask_files
from atriumseg.io.labels import read_mask
from atriumseg.mesh.extract import extract_surface

ROTATION_COUNT, ROTATION_DEGREES = 20, 8
# The standard deviation that is added to each feature, for other labelling conventions.
COVARIANCE_REGULARISER = 0.15
MIN_BULGE = 2.2


def main(labels: Path, output: Path) -> None:
    rng = np.random.default_rng(0)
    rows: dict[str, list[np.ndarray]] = {side: [] for side in SIDES}
    for path in find_mask_files(labels):
        mask = read_mask(path)
        protrusions = find_protrusions(CoarseMesh(extract_surface(mask.array, mask.affine)))
        upright = compute_features(protrusions, np.eye(3))
        rotations = Rotation.from_rotvec(
            rng.normal(0, ROTATION_DEGREES, (ROTATION_COUNT, 3)), degrees=True
        )
        rotated = np.array(
            [compute_features(protrusions, rotation) for rotation in rotations.as_matrix()]
        )
        for side, parts in SIDES.items():
            distinct = [
                index
                for index in select_side(upright, side)
                if protrusions[index].persistence > BRANCH_PERSISTENCE
            ]
            distinct = [index for index in distinct if protrusions[index].bulge > MIN_BULGE]
            if len(distinct) == len({protrusions[index].tip for index in distinct}) == len(parts):
                distinct.sort(key=lambda index: protrusions[index].base_mm[1])
                rows[side].append(rotated[:, distinct].reshape(ROTATION_COUNT, -1))
    atlas = {}
    for side, examples in rows.items():
        print(f"{side}: {len(examples)} atria")
        if not examples:
            sys.exit(f"{labels}: no mask has an unambiguous {side} side; add more labels")
        values = np.concatenate(examples)
        atlas[f"{side}_mean"] = values.mean(axis=0)
        atlas[f"{side}_covariance"] = np.cov(values.T) + COVARIANCE_REGULARISER**2 * np.eye(
            values.shape[1]
        )
    np.savez(output, allow_pickle=False, **atlas)


if __name__ == "__main__":
    run_main(main, __doc__)
