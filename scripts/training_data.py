"""Collect the shipped weights' training data: python scripts/training_data.py DATA OUT

DATA holds lge/train, msd and fullfield, as the model card describes.
"""

import shutil
import sys
from pathlib import Path

from atriumseg.app.demo import write_phantom
from atriumseg.datasets.cases import find_labelled_cases
from atriumseg.io.names import get_image_suffix

HELD_OUT_CASES = {
    *("heart_03", "heart_08", "heart_13", "heart_18"),
    *("la2018_844b0", "la2018_9b7bb", "la2018_a7a19"),
}
PHANTOM_SEEDS = (1, 2)  # the demo's is 0


def collect_training_data(data: Path, out: Path) -> None:
    out.mkdir(parents=True)
    for case in find_labelled_cases([data / "lge/train", data / "msd", data / "fullfield"]):
        if case.name not in HELD_OUT_CASES:
            for path, ending in ((Path(str(case.image)), ""), (case.label, "_label")):
                shutil.copyfile(path, out / f"{case.name}{ending}{get_image_suffix(path)}")
    for seed in PHANTOM_SEEDS:
        write_phantom(out, seed, f"phantom_{seed}")


if __name__ == "__main__":
    collect_training_data(Path(sys.argv[1]), Path(sys.argv[2]))
