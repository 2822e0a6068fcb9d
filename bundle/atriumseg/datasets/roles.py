"""Decide which image files are scans and which are masks, and pair them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from atriumseg.io import names
from atriumseg.io.content import contains_intensities, contains_labels
from atriumseg.io.layouts import LAYOUTS, MASK_ROLES, Role
from atriumseg.support.errors import AtriumsegError

type CaseKey = tuple[str, ...]
WORD_DELIMITERS = "-_. "


def list_scan_keys(scan: Path) -> list[CaseKey]:
    """Return the case keys that a label named after `scan` can have."""
    *directories, name = names.get_case_key(scan) or ("",)
    return [(*directories, name), (*directories, names.normalise_case_name(name))]


def list_owner_keys(mask: Path) -> Iterator[CaseKey]:
    """Yield the keys of the cases that `mask` may belong to: p1_left_LA gives p1_left and p1."""
    *directories, name = names.get_case_key(mask) or ("",)
    for index in reversed(range(1, len(name))):
        if name[index] in WORD_DELIMITERS:
            yield *directories, name[:index]


def resolve_role(path: Path, named_scan_keys: Collection[CaseKey], expects_masks: bool) -> Role:
    """Return the role of `path`, from its content if its name is ambiguous.

    A mask that only its content identifies has the role UNKNOWN.
    """
    role = names.get_role(path)
    if role is Role.UNKNOWN:
        is_scan = contains_intensities(path) if expects_masks else not contains_labels(path)
        return Role.SCAN if is_scan else role
    is_ambiguous = (
        role in MASK_ROLES
        and names.get_case_key(path) not in named_scan_keys
        and not names.match_role_directory(path.absolute().parent, MASK_ROLES)
    )
    return Role.SCAN if is_ambiguous and contains_intensities(path) else role


@dataclass
class ImageRoles:
    """`secondary_scans` are superseded by one of `scans`. `masks` has each mask's role."""

    scans: list[Path] = field(default_factory=list)
    secondary_scans: list[Path] = field(default_factory=list)
    masks: dict[Path, Role] = field(default_factory=dict)

    @classmethod
    def from_paths(cls, paths: Sequence[Path], expects_masks: bool = False) -> Self:
        """`expects_masks` decides for a file of which neither the name nor the content is clear."""
        scan_keys = {key for p in paths if not names.is_label(p) for key in list_scan_keys(p)}
        label_keys = {names.get_case_key(path) for path in paths if names.is_label(path)}

        def find_role(path: Path) -> Role:
            if expects_masks and not names.is_label(path) and label_keys & {*list_scan_keys(path)}:
                return Role.SCAN  # it has a label, so it is not read
            return resolve_role(path, scan_keys, expects_masks)

        roles, result = {path: find_role(path) for path in paths}, cls()
        primary_keys = {names.get_case_key(p) for p, role in roles.items() if role is Role.SCAN}
        for path, role in roles.items():
            if role is Role.SECONDARY_SCAN and names.get_case_key(path) in primary_keys:
                result.secondary_scans.append(path)
            elif role in (Role.SCAN, Role.SECONDARY_SCAN):
                result.scans.append(path)
            else:
                result.masks[path] = role
        return result

    def list_masks(self, role: Role) -> list[Path]:
        return [path for path, mask_role in self.masks.items() if mask_role is role]

    def select_atrium_masks(self, allows_predictions: bool) -> list[Path]:
        """Return one atrium mask per case. Predictions are used only if there is no label."""
        named = self.list_masks(Role.LABEL)
        if allows_predictions and not named:
            named = self.list_masks(Role.PREDICTION)
        candidates = defaultdict(list)
        for path in named:
            candidates[names.get_case_key(path)].append(path)
        # Any other mask that lies in, or is named after, a labelled case shows something else.
        unnamed = [
            path
            for path in self.list_masks(Role.UNKNOWN)
            if not any(key in candidates for key in (*list_owner_keys(path), *list_scan_keys(path)))
            and names.get_case_key(path)[:-1] not in candidates
        ]
        return [*map(select_preferred_label, candidates.values()), *unnamed]


def select_preferred_label(paths: Sequence[Path]) -> Path:
    """Return the one of a case's labels `paths` that the layouts rank first."""
    if len(paths) > 1:
        best_rank = min(map(names.rank_label, paths))
        paths = [path for path in paths if names.rank_label(path) == best_rank]
    if len(paths) > 1:
        listing = " and ".join(map(names.format_path, paths))
        raise AtriumsegError(
            f"{names.build_case_name(paths[0])}: one case has several labels, {listing}; "
            "keep one in the directory"
        )
    return paths[0]


def list_pairing_keys(label: Path) -> list[CaseKey]:
    """Return the case keys that the scan of `label` can have, most specific first."""
    return [names.get_case_key(label), *([] if names.is_label(label) else list_owner_keys(label))]


def select_possible_scans(paths: Sequence[Path], labels: Collection[Path]) -> list[Path]:
    """Return the `paths` whose names could pair with one of `labels`, without reading any."""
    keys = {key for label in labels for key in list_pairing_keys(label)}
    directories = {label.parent for label in labels if names.is_generic(label)}
    return [p for p in paths if p.parent in directories or not keys.isdisjoint(list_scan_keys(p))]


def pair_scans_with_labels(scans: Sequence[Path], labels: Sequence[Path]) -> dict[Path, Path]:
    """Map `scans` to their labels. A scan with several equally good labels stays unpaired.

    A label has its scan's case key, or extends the scan's name, or has a generic name and shares
    its directory with only one scan.
    """
    scan_keys = {key for scan in scans for key in list_scan_keys(scan)}
    exact, extended, by_directory = {}, defaultdict(list), defaultdict(list)
    for label in labels:
        own_key, *owner_keys = list_pairing_keys(label)
        if own_key in scan_keys:
            exact[own_key] = label
        elif owner_key := next((key for key in owner_keys if key in scan_keys), None):
            extended[owner_key].append(label)
        elif names.is_generic(label):
            by_directory[label.parent].append(label)
    scan_counts, pairs = Counter(scan.parent for scan in scans), {}
    for scan in scans:
        keys = list_scan_keys(scan)
        matches = (
            [exact[key] for key in keys if key in exact][:1]
            or extended[keys[0]]
            or (by_directory[scan.parent] if scan_counts[scan.parent] == 1 else [])
        )
        if len(matches) == 1:
            pairs[scan] = matches[0]
    return pairs


def may_lack_label(scan: Path) -> bool:
    """Return whether a layout has unlabelled scans where `scan` is."""
    return any(
        scan.parent.name in layout.unlabelled_directories
        or any((scan.parent / name).is_dir() for name in layout.partial_label_directories)
        for layout in LAYOUTS
    )
