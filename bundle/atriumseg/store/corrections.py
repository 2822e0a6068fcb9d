"""Find users' masks, including the corrections that they saved in a case's directory."""

from collections.abc import Collection, Sequence
from pathlib import Path

from atriumseg.datasets.cases import find_mask_files, name_sources
from atriumseg.datasets.discovery import deduplicate_paths, walk_files
from atriumseg.geometry.image import compute_bounding_box
from atriumseg.geometry.morphology import find_boundary_voxels
from atriumseg.io import names
from atriumseg.io.labels import Label, align_to_grid, read_mask
from atriumseg.store import record as records
from atriumseg.store.case_directory import CaseDirectory, is_backup_directory, is_case_mask
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.files import is_backup

# Jaccard index of border voxels. Two independent outlines of one scan reach about 0.25.
MIN_BORDER_JACCARD = 0.5


def is_correction_of(path: Path, label: Label, directory: CaseDirectory) -> bool:
    """Return whether the mask at `path` shares most border voxels with the case's mask."""
    try:
        earlier = read_mask(directory.mask or directory.path, label, label_if_ambiguous=True)
        mask = align_to_grid(read_mask(path, label), earlier)
    except AtriumsegError:
        return False
    if not (mask.any() and earlier.array.any()):
        return False
    box = compute_bounding_box(mask | earlier.array)
    first, second = (
        {*map(tuple, find_boundary_voxels(array[box]).tolist())} for array in (mask, earlier.array)
    )
    return len(first & second) > MIN_BORDER_JACCARD * len(first | second)


def is_case_directory(directory: Path) -> bool:
    """Return whether `directory` holds a case, and no label of a data set."""
    files = (
        path for path in directory.iterdir() if names.get_image_suffix(path) and not is_backup(path)
    )
    return bool(records.read_record(directory)) and not any(
        names.is_label(path) and not (is_case_mask(path) or path.name in records.EXCLUSION_NAMES)
        for path in files
    )


def get_naming_path(mask: Path) -> Path:
    """Return the path that names the case of `mask`. In a case's directory, that name is used."""
    return mask.with_name("mask.nrrd") if records.read_record(mask.parent) else mask


def find_masks(
    inputs: Sequence[Path], excluded: Collection[Path] = (), reserved: Collection[str] = ()
) -> dict[str, Path]:
    """Return masks by case. A case's directory gives its correction, or else its own mask."""
    masks = []
    for root in inputs:
        if not root.is_dir():
            masks.append(names.resolve_pair_header(root))
            continue
        candidates = (
            p.parent for p in walk_files(root, excluded) if p.name in (records.NAME, "view.js")
        )
        directories = list(filter(is_case_directory, dict.fromkeys(candidates)))
        current = (path for path in directories if path == root or not is_backup_directory(path))
        masks += filter(None, (CaseDirectory(path).mask for path in current))
        if root not in directories:
            masks += find_mask_files(
                root, [*excluded, *directories], is_output_directory=bool(directories)
            )
    masks = deduplicate_paths(masks)
    return dict(zip(name_sources(list(map(get_naming_path, masks)), reserved), masks, strict=True))
