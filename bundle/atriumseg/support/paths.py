"""Locate the bundle's directories, and validate path arguments."""

import errno
import json
import os
from pathlib import Path
from typing import Any

from atriumseg.support.errors import UsageError


def find_root(bundle_root: str | Path = ".") -> Path:
    """Return `bundle_root`, or for "." the package's nearest ancestor that has the configs."""
    if bundle_root != ".":
        return Path(bundle_root)
    return next(
        parent for parent in Path(__file__).parents if (parent / "configs/metadata.json").is_file()
    )


def get_installed_weights(bundle_root: str | Path = ".") -> Path:
    return find_root(bundle_root) / "models/model.pt"


def get_version() -> str:
    return str(json.loads((find_root() / "configs/metadata.json").read_bytes())["version"])


def check_unicode(path: Path) -> None:
    """Raise OSError if `path` has surrogate characters, on which ITK aborts the process."""
    if any("\ud800" <= character <= "\udfff" for character in str(path)):
        raise OSError(errno.EILSEQ, "a name in its path is not valid Unicode, so rename it")


def parse_path(option: str, value: Any) -> Path:
    """Return `value` as a path. Numbers are rejected: MONAI parses `2018_01` as one."""
    if value is None or value == "":
        raise UsageError(f"--{option} is required")
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"--{option} was read as {value!r}, not as a path; write it as ./name")
    return Path(value)


def parse_input_paths(option: str, value: Any) -> list[Path]:
    """Return `value` as a list of existing files or directories."""
    is_sequence = isinstance(value, list | tuple) and value
    paths = [parse_path(option, item) for item in (value if is_sequence else [value])]
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path}: no such file or directory")
    return paths


def parse_output_directory(value: Any) -> Path:
    """Return `value` as a writable output directory, without creating it."""
    path = parse_path("output_dir", value)
    check_unicode(path)
    ancestor = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not ancestor.is_dir():
        raise UsageError(f"{ancestor}: is a file, so the output directory can't be created")
    if not os.access(ancestor, os.W_OK):
        raise UsageError(f"{ancestor}: no permission to write the output directory")
    return path
