"""Discover scans and labels in input directories."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atriumseg.datasets.discovery import list_input_files, log_skipped_files, resolve_parent
from atriumseg.datasets.pairing import Origins, pair_by_name
from atriumseg.datasets.roles import (
    ImageRoles,
    may_lack_label,
    pair_scans_with_labels,
    select_possible_scans,
)
from atriumseg.datasets.selection import parse_selectors, select_default, select_series
from atriumseg.io import names
from atriumseg.io.archive import FilePath
from atriumseg.io.formats import describe_modality
from atriumseg.io.layouts import MASK_ROLES, Role
from atriumseg.io.nifti import FileVolume, split_volumes
from atriumseg.io.read import ScanSource
from atriumseg.io.series import (
    Series,
    find_series,
    is_dicom,
    is_dicom_seg,
    read_modality,
    read_referenced_name,
)
from atriumseg.support.errors import AtriumsegError, UsageError
from atriumseg.support.paths import parse_input_paths

logger = logging.getLogger(__name__)
# A case as MONAI's dictionary transforms take it: `case`, `image` and optionally `label`.
type DatasetItem = dict[str, Any]
SLICE_HINT = "a DICOM file that was given is only a slice; give the directory of its series"


@dataclass(frozen=True)
class Case:
    """A scan with a `name` that is unique in its data set."""

    name: str
    image: ScanSource

    def to_item(self) -> DatasetItem:
        return {"case": self.name, "image": self.image}


@dataclass(frozen=True)
class LabelledCase(Case):
    label: Path

    def to_item(self) -> DatasetItem:
        return super().to_item() | {"label": self.label}


def build_dataset_items(cases: Sequence[Case]) -> list[DatasetItem]:
    return [case.to_item() for case in cases]


def build_no_inputs_error(inputs: Sequence[Path], description: str) -> UsageError:
    return UsageError(f"{', '.join(map(str, inputs))}: holds no {description}")


def find_dicom_scans(
    paths: Sequence[FilePath], inputs: Sequence[Path], is_only_input: bool
) -> list[Series]:
    """Return the volumes in `paths`, and log the series that are none."""
    volumes, skip_reasons = find_series(paths)
    for name, reason in skip_reasons.items():
        logger.info("%s was skipped: %s.", name, reason)
    unused = set(inputs).intersection(paths).difference(*(volume.files for volume in volumes))
    is_slice_given = any(read_modality(path) == b"MR" for path in unused)
    if is_only_input and not volumes:
        reasons = {SLICE_HINT} if is_slice_given else set(skip_reasons.values())
        cause = f": {reasons.pop()}" if len(reasons) == 1 else ""
        raise UsageError(f"none of the DICOM series is a 3D MR volume{cause}")
    if is_slice_given:
        logger.warning("An input was skipped: %s.", SLICE_HINT)
    return volumes


def find_scans(
    inputs: Any, excluded: Collection[Path] = (), series: Any = None
) -> list[ScanSource]:
    """Return the scans in `inputs`: files, volumes of 4D files and DICOM series.

    Explicitly named files are always included. In directories, masks and other formats are
    skipped. `series` selects among the DICOM series; see `parse_selectors`.
    """
    inputs, selectors = parse_input_paths("dataset_dir", inputs), parse_selectors(series)
    files = list_input_files(inputs, excluded)
    roles = ImageRoles.from_paths(files.images)
    files.log_skipped()
    log_skipped_files("a mask, and not a scan", len(roles.masks))
    log_skipped_files("an angiogram beside an LGE scan", len(roles.secondary_scans))
    sources: list[ScanSource] = [
        volume for path in (*files.explicit, *roles.scans) for volume in split_volumes(path)
    ]
    volumes = find_dicom_scans(files.dicom, inputs, not sources) if files.dicom else []
    sources += select_series(volumes, selectors)
    if not sources:
        raise build_no_inputs_error(inputs, "scans (NRRD, NIfTI, MetaImage or DICOM)")
    return sources


def list_scans_at(location: Path) -> list[ScanSource]:
    """Return every volume at a case's stored input path, without selection or logging."""
    files = list_input_files([location], opens_archives=False)
    volumes = [volume for path in files.explicit for volume in split_volumes(path)]
    return [*volumes, *find_series(files.dicom)[0]]


def get_source_naming_path(source: ScanSource) -> Path:
    """Return the path from which the case of `source` is named. DICOM is named by a hash."""
    if isinstance(source, FileVolume):
        return source.path
    if isinstance(source, Series):
        return Path("/", source.name)
    if not names.get_image_suffix(source) and is_dicom(source):
        return Path("/", read_referenced_name(source))
    return source


def name_sources(sources: Sequence[ScanSource], reserved: Collection[str] = ()) -> list[str]:
    """Return a unique name for each of `sources` that is not in `reserved`."""
    paths = list(map(get_source_naming_path, sources))
    # A series keeps its hash, so a file is renamed if the two collide.
    series_names = {source.name for source in sources if isinstance(source, Series)}
    series_names -= set(reserved)
    file_paths = [p for p, s in zip(paths, sources, strict=True) if not isinstance(s, Series)]
    file_paths = list(dict.fromkeys(file_paths))
    file_names = names.build_case_names(file_paths, [*reserved, *series_names])
    by_path = dict(zip(file_paths, file_names, strict=True))
    proposed = [
        source.name
        if isinstance(source, Series)
        else by_path[path] + (source.suffix if isinstance(source, FileVolume) else "")
        for path, source in zip(paths, sources, strict=True)
    ]
    return names.number_duplicates(proposed, reserved)


def name_scans(sources: Sequence[ScanSource], reserved: Collection[str] = ()) -> list[Case]:
    """Return a case for each of `sources`, with a unique name that is not in `reserved`."""
    return list(map(Case, name_sources(sources, reserved), sources, strict=True))


def find_mask_files(
    root: Path, excluded: Collection[Path] = (), is_output_directory: bool = False
) -> list[Path]:
    """Return the atrium masks under `root`. In an output directory, a mask needs its name."""
    files = list_input_files([root], excluded, opens_archives=False)
    if is_output_directory:
        named = list(filter(names.is_label, files.images))
        masks = ImageRoles.from_paths(named).select_atrium_masks(allows_predictions=True)
        log_skipped_files("not named as an atrium mask", len(files.images) - len(masks))
        return masks
    roles = ImageRoles.from_paths(files.images, expects_masks=True)
    masks = roles.select_atrium_masks(allows_predictions=True)
    modalities = {path: read_modality(path) for path in files.dicom if isinstance(path, Path)}
    masks += [path for path, modality in modalities.items() if modality == b"SEG"]
    files.skipped.update(describe_modality(x) for x in modalities.values() if x and x != b"SEG")
    masks = masks or files.images  # if all are scans, each fails with that reason
    files.log_skipped()
    log_skipped_files("not its case's atrium label", len({*roles.masks} - {*masks}))
    log_skipped_files("a scan, and not a mask", len({*files.images} - {*roles.masks, *masks}))
    return masks


def index_by_case(paths: Sequence[Path]) -> dict[str, Path]:
    return dict(zip(name_sources(paths), paths, strict=True))


def match_masks(masks: Path, cases: Origins) -> dict[str, Path]:
    """Map `cases` to files in the directory `masks`, or the only case to the file `masks`."""
    if masks.is_dir():
        mask_paths = index_by_case(find_mask_files(masks))
        return {case: mask_paths[name] for case, name in pair_by_name(cases, mask_paths).items()}
    if len(cases) > 1:
        raise UsageError(
            f"{masks}: one mask file was given for {len(cases)} cases; give a directory"
        )
    return dict.fromkeys(cases, masks)


def match_referenced_series(sources: Sequence[ScanSource], masks: Origins) -> dict[str, ScanSource]:
    """Map the cases whose mask is a DICOM SEG to the one of `sources` that it refers to."""
    volumes = [source for source in sources if isinstance(source, Series)]
    matches: dict[str, ScanSource] = {}
    for case, mask in masks.items():
        if volumes and isinstance(mask, Path) and is_dicom_seg(mask):
            name = read_referenced_name(mask)
            selected = select_default([volume for volume in volumes if volume.uid_name == name])[0]
            if len(selected) == 1:
                matches[case] = selected[0]
    return matches


def match_scans(sources: Sequence[ScanSource], masks: Origins) -> dict[str, ScanSource]:
    """Map the cases of `masks` to `sources`, by a SEG's reference or else by name.

    A single mask of any name matches the only scan that `segment` would select.
    """
    scans = {case.name: case.image for case in name_scans(sources)}
    matches = {case: scans[name] for case, name in pair_by_name(masks, scans).items()}
    matches |= match_referenced_series(sources, masks)
    if len(masks) == 1 and not matches:
        volumes = select_default([source for source in sources if isinstance(source, Series)])[0]
        selected = [*(source for source in sources if not isinstance(source, Series)), *volumes]
        return dict.fromkeys(masks, selected[0]) if len(selected) == 1 else {}
    return matches


def list_scan_directories(label_directory: Path) -> list[Path]:
    """Return the directories in which a layout can have the scans of `label_directory`."""
    declared = names.match_role_directory(label_directory, MASK_ROLES)
    if not declared:
        return [label_directory]
    root = label_directory.parents[declared.count("/")]
    siblings = (path for path in root.glob("*") if names.match_role_directory(path, (Role.SCAN,)))
    return [label_directory, root, *siblings]


def find_adjacent_scans(labels: Mapping[str, Path]) -> dict[str, Path]:
    """Map each case of `labels` to its scan, if a supported layout has exactly one."""
    label_paths = {case: resolve_parent(path) for case, path in labels.items()}
    masks = set(label_paths.values())
    directories = {d for parent in {p.parent for p in masks} for d in list_scan_directories(parent)}
    images = (path for directory in sorted(directories) for path in sorted(directory.glob("[!.]*")))
    others = [path for path in images if names.get_image_suffix(path) and path not in masks]
    scans = ImageRoles.from_paths(select_possible_scans(others, masks)).scans
    scans_by_label = defaultdict(list)
    for scan, label in pair_scans_with_labels(scans, list(masks)).items():
        scans_by_label[label].append(scan)
    matches = {case: scans_by_label[path] for case, path in label_paths.items()}
    return {case: paths[0] for case, paths in matches.items() if len(paths) == 1}


def find_labelled_series(paths: Sequence[FilePath]) -> dict[ScanSource, Path]:
    """Map each series in `paths` that a DICOM SEG there refers to, to that SEG."""
    segs = index_by_case([path for path in paths if isinstance(path, Path) and is_dicom_seg(path)])
    matches = match_referenced_series(find_series(paths)[0], segs) if segs else {}
    if unmatched := sorted(segs.keys() - matches.keys()):
        listing = names.abbreviate_names(unmatched)
        raise AtriumsegError(f"{listing}: the DICOM SEG refers to no single volume in the data set")
    labels = {series: segs[case] for case, series in matches.items()}
    if len(labels) < len(matches):
        raise AtriumsegError("one series has several DICOM SEG labels; keep one in the directory")
    used = {path for series in labels if isinstance(series, Series) for path in series.files}
    log_skipped_files("DICOM without a SEG label", len({*paths} - used - {*labels.values()}))
    return labels


def find_labelled_cases(dataset_dir: Any) -> list[LabelledCase]:
    """Return the cases in `dataset_dir`, sorted by name."""
    if dataset_dir is None:
        return []
    inputs = parse_input_paths("dataset_dir", dataset_dir)
    files = list_input_files([path for path in inputs if path.is_dir()], opens_archives=False)
    roles = ImageRoles.from_paths(files.images)
    masks = roles.select_atrium_masks(allows_predictions=False)
    labels: dict[ScanSource, Path] = dict(pair_scans_with_labels(roles.scans, masks).items())
    scans = [path for path in roles.scans if path in labels or not may_lack_label(path)]
    files.log_skipped()
    log_skipped_files("an unlabelled scan", len(roles.scans + roles.secondary_scans) - len(scans))
    log_skipped_files("not a scan's atrium label", len({*roles.masks} - {*labels.values()}))
    series_labels = find_labelled_series(files.dicom)
    labels |= series_labels
    cases = name_scans([*scans, *series_labels])
    if not cases:
        raise build_no_inputs_error(
            inputs, "labelled scans (NRRD, NIfTI, MetaImage, or DICOM with a SEG)"
        )
    if unlabelled := [case.name for case in cases if case.image not in labels]:
        raise AtriumsegError(
            f"{names.abbreviate_names(unlabelled)}: no label found; expected laendo.nrrd or "
            "<name>_label beside the scan, or the same name under labelsTr"
        )
    labelled = (LabelledCase(case.name, case.image, labels[case.image]) for case in cases)
    return sorted(labelled, key=lambda case: case.name)
