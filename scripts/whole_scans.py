"""Write scans for the benchmarks: python scripts/whole_scans.py DATA OUT

The test crops of accuracy.py's DATA become whole 8-bit scans with the challenge's header. Those in
OUT/chests are embedded in a chest, and those in OUT/black are padded with zeros.
"""

from pathlib import Path

import numpy as np
import variations
from accuracy import load_held_out_pairs
from entry_point import run_main

from atriumseg.io.itk import write_nrrd


def main(data: Path, output: Path) -> None:
    crops, _, chests = load_held_out_pairs(data)
    for name, pairs in (
        ("chests", variations.embed_in_chests(crops, chests, np.random.default_rng(0))),
        ("black", map(variations.pad_with_zeros, crops)),
    ):
        for index, pair in enumerate(pairs):
            (directory := output / name / f"{index:02}").mkdir(parents=True)
            write_nrrd(directory / "lgemri.nrrd", pair.image.clip(0, 255).astype("u1"), pair.affine)
            write_nrrd(directory / "laendo.nrrd", pair.label.astype("u1"), pair.affine)


if __name__ == "__main__":
    run_main(main, __doc__)
