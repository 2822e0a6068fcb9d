"""Build the Model Zoo zip: python scripts/release_zip.py [DIRECTORY]"""

import zipfile
from pathlib import Path

from entry_point import run_main

from atriumseg.support.files import write_atomically
from atriumseg.support.paths import get_version

ROOT = Path(__file__).parents[1]
NAME = "left_atrium_segmentation"
CONTENTS = (
    "LICENSE",
    "CHANGELOG.md",
    "configs",
    "docs",
    "models/model.pt",
    "models/model.yaml",
    "models/pose.npz",
    "models/atlas.npz",
    "bundle/atriumseg",
)


def main(directory: Path = ROOT / "dist") -> None:
    """Write the zip into `directory`. The package is beside the configs, where MONAI finds it."""
    path = directory / f"{NAME}_v{get_version()}.zip"
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for source in (ROOT / name for name in CONTENTS):
            for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
                if not file.is_dir() and "__pycache__" not in file.parts:
                    member_name = file.relative_to(ROOT).as_posix().removeprefix("bundle/")
                    archive.write(file, f"{NAME}/{member_name}")
    print(path)


if __name__ == "__main__":
    run_main(main, __doc__)
