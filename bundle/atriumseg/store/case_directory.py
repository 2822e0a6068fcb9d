"""One case's directory: which files are generated and which are the user's."""

import os
from collections.abc import Collection
from functools import cached_property, lru_cache
from pathlib import Path

from atriumseg.io import names
from atriumseg.io.labels import Label
from atriumseg.io.write import MASK_NAMES
from atriumseg.store import record as records
from atriumseg.store.inputs import is_case_name, read_inputs
from atriumseg.store.parts_file import PARTS_NAMES
from atriumseg.store.record import EXCLUSION_NAMES
from atriumseg.store.record_schema import CaseRecord
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.files import find_backup_path, hash_file, is_backup, read_json
from atriumseg.support.hash_cache import HashCache


@lru_cache(maxsize=1024)
def is_case_mask_name(file_name: str) -> bool:
    path, name = Path(file_name), file_name.lower()
    is_mask_name = "mask" in name or name.endswith(".seg.nrrd") or names.is_parts_name(path)
    is_excluded = name[0] == "." or is_backup(path) or name in EXCLUSION_NAMES
    return bool(is_mask_name and names.get_image_suffix(path) and not is_excluded)


def is_case_mask(path: Path) -> bool:
    """Return whether `path` is named like a mask: mask_2.nrrd, parts.nrrd or x.seg.nrrd."""
    return is_case_mask_name(path.name)


def is_backup_directory(path: Path) -> bool:
    """Return whether `path` holds a displaced result. A case may itself be named `x.kept1`."""
    return (
        is_backup(path)
        and read_json(path / records.NAME).get("case") != path.name
        and path.name not in read_inputs(path.parent)
    )


class CaseDirectory:
    """A snapshot: each file is hashed once, when it is first needed.

    The record lists the generated files with their hashes. Any other file is the user's.
    """

    def __init__(
        self, path: Path, record: CaseRecord | None = None, hash_cache: HashCache | None = None
    ) -> None:
        self.path = path
        self.record = records.read_record(path) if record is None else record
        self.hash_file = hash_cache.hash_file if hash_cache else hash_file
        self.hashes: dict[str, str | None] = {}

    def get_hash(self, name: str) -> str | None:
        """Return the SHA-256 of the file `name`, or None if there is no such file."""
        if name not in self.hashes:
            path = self.path / name
            self.hashes[name] = self.hash_file(path) if path.is_file() else None
        return self.hashes[name]

    def is_generated(self, name: str) -> bool:
        """Return whether the file `name` has the hash that the record lists for it."""
        expected = self.record.files.get(name)
        return expected is not None and self.get_hash(name) == expected

    @property
    def has_result(self) -> bool:
        return self.record.has_result

    @property
    def is_complete(self) -> bool:
        return bool(self.record.files) and all(map(self.is_generated, self.record.files))

    @property
    def user_mask(self) -> Path | None:
        """A mask with the generated mask's name that the user wrote or edited."""
        return next((mask for mask in self.user_mask_hashes if mask.name in MASK_NAMES), None)

    @cached_property
    def user_mask_hashes(self) -> dict[Path, str]:
        """The user's masks and parts files, under any name."""
        file_names = os.listdir(self.path) if self.path.is_dir() else []
        return {
            self.path / name: content_hash
            for name in sorted(filter(is_case_mask_name, file_names))
            if (content_hash := self.get_hash(name)) and not self.is_generated(name)
        }

    @property
    def unmeasured(self) -> list[Path]:
        """The user's masks that the record does not account for."""
        masks, measured = self.user_mask_hashes, self.record.source_mask_sha256
        if not self.record.lists_seen_masks and measured in masks.values():
            return []
        return [
            mask
            for mask, content_hash in masks.items()
            if content_hash not in self.record.seen_mask_hashes
            or (measured not in (None, content_hash) and self.is_current_file(mask.name))
        ]

    def is_current_file(self, name: str) -> bool:
        """Return whether `name` is the case's only mask file or its only parts file."""
        return any(
            [other for other in group if self.get_hash(other)] == [name]
            for group in (MASK_NAMES, PARTS_NAMES)
        )

    @property
    def superseded_masks(self) -> list[Path]:
        """The masks that were never measured, because the user chose a newer one."""
        superseded = self.record.superseded_mask_hashes
        return [mask for mask, value in self.user_mask_hashes.items() if value in superseded]

    @property
    def is_user_edited(self) -> bool:
        """Whether the user has drawn or corrected the case's mask."""
        return bool(self.user_mask or self.unmeasured or self.record.source_mask_sha256 is not None)

    @property
    def mask(self) -> Path | None:
        """The case's current mask. Raises if there are several unmeasured ones."""
        unmeasured = self.unmeasured
        if not self.record.lists_files and (current := self.user_mask):
            # Without a list of files, the parts and the older masks may have been measured.
            saved_ns = current.stat().st_mtime_ns
            newer = (mask for mask in unmeasured if mask.stat().st_mtime_ns > saved_ns)
            unmeasured = [mask for mask in newer if mask.name not in PARTS_NAMES] or [current]
        if len(unmeasured) > 1:
            file_names = " and ".join(path.name for path in unmeasured)
            raise AtriumsegError(
                f"{self.path.name}: {file_names} are both new; "
                "run `atriumseg surface` on the right one"
            )
        masks, measured = self.user_mask_hashes, self.record.source_mask_sha256
        generated = [self.path / name for name in MASK_NAMES if self.is_generated(name)]
        return next(
            iter(unmeasured or generated or [m for m in masks if masks[m] == measured]), None
        )

    @property
    def exclusion(self) -> Path | None:
        """The case's copy of its exclusion mask."""
        return next((self.path / name for name in EXCLUSION_NAMES if self.get_hash(name)), None)

    def is_measured(self, mask_sha256: str, label: Label) -> bool:
        """Return whether the record's result is of the mask file that has this hash."""
        known = [self.record.files.get(name) for name in MASK_NAMES]
        if label == self.record.source_label:
            known.append(self.record.source_mask_sha256)
        return self.has_result and mask_sha256 in known

    def back_up(self, reserved_names: Collection[str]) -> Path:
        """Move the generated files to a sibling directory. User files may be inputs, and stay."""
        (backup := find_backup_path(self.path, reserved_names)).mkdir()
        generated = self.record.files if self.record.lists_files else ["view.js"]
        for name in (*generated, records.NAME):
            if is_case_name(name) and (self.path / name).is_file():
                (self.path / name).rename(backup / name)
        if not any(self.path.iterdir()):
            self.path.rmdir()
        return backup
