"""The index of an output directory's cases by input path, scan hash and name."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from atriumseg.datasets.cases import list_scans_at
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io import names
from atriumseg.io.nifti import VOLUME_SUFFIX
from atriumseg.io.series import Series
from atriumseg.store.case_directory import CaseDirectory, is_backup_directory
from atriumseg.store.inputs import read_inputs
from atriumseg.store.migration import has_same_grid, match_legacy_fingerprint
from atriumseg.store.record import NAME, read_record
from atriumseg.store.record_schema import EMPTY_RECORD, CaseRecord
from atriumseg.support.errors import AtriumsegError


def list_case_directories(output_dir: Path) -> list[Path]:
    """Return the subdirectories that may hold a case. Backups are excluded."""
    if not output_dir.is_dir():
        return []
    with os.scandir(output_dir) as entries:
        directory_names = sorted(
            entry.name for entry in entries if entry.is_dir() and entry.name[0] != "."
        )
    return [path for name in directory_names if not is_backup_directory(path := output_dir / name)]


class RecordCache:
    """Parses a record again only if its file has changed. The caller holds the lock."""

    def __init__(self) -> None:
        self.entries: dict[str, tuple[bytes, CaseRecord]] = {}

    def read_record(self, directory: Path) -> CaseRecord:
        try:
            content = (directory / NAME).read_bytes()
        except OSError:
            return read_record(directory)
        cached_content, record = self.entries.get(directory.name, (None, EMPTY_RECORD))
        if content != cached_content or not record.has_result:
            record = read_record(directory)
            self.entries[directory.name] = content, record
        return record


class CaseIndex:
    """A snapshot of an output directory's cases. `results` excludes the failed `records`."""

    def __init__(self, output_dir: Path, cache: RecordCache | None = None) -> None:
        self.path = output_dir
        self.input_paths = read_inputs(output_dir)
        self.file_names: dict[str, str] = {}
        read = cache.read_record if cache else read_record
        self.records = {p.name: r for p in list_case_directories(output_dir) if (r := read(p))}
        self.results = {name: record for name, record in self.records.items() if record.has_result}
        self.by_path: dict[Path | None, list[str]] = defaultdict(list)
        for name, path in self.input_paths.items():
            self.by_path[path].append(name)
        self.by_hash: dict[str | None, list[str]] = defaultdict(list)
        self.by_file_name: dict[str, list[str]] = defaultdict(list)
        self.by_mask_name: dict[str | None, list[str]] = defaultdict(list)
        for name, record in self.results.items():
            self.by_mask_name[record.source_name_sha256].append(name)
            if record.scan_sha256:
                self.by_hash[record.scan_sha256].append(name)
                self.by_hash[record.scan_file_sha256].append(name)
            else:
                self.by_file_name[self.get_file_name(name)].append(name)

    def get_file_name(self, name: str) -> str:
        """Return the case name of the input file, without any parents added on a collision."""
        if name not in self.file_names:  # cached, since it resolves the path
            path = self.input_paths.get(name)
            file_name = name
            if path and names.get_image_suffix(path):
                file_name, volume = names.build_case_name(path), VOLUME_SUFFIX.search(name)
                if volume and name.removesuffix(volume[0]).endswith(file_name):
                    file_name += volume[0]
            self.file_names[name] = file_name
        return self.file_names[name]

    def find_cases_at_path(self, scan: ScanFile) -> list[str]:
        """Return the cases from the path of `scan`. A DICOM directory may hold several series."""
        matches = self.by_path.get(scan.location, [])
        if isinstance(scan.source, Series):
            same_files = self.by_hash.get(scan.file_sha256, []) if matches else []
            return [name for name in matches if name.startswith(scan.name) or name in same_files]
        return matches

    def matches_scan(self, name: str, scan: ScanFile) -> bool:
        """Return whether the result of the case `name` is of `scan`."""
        record, path = self.results.get(name), self.input_paths.get(name)
        if record is None or scan.file_sha256 is None:
            return False
        if record.scan_sha256:
            same_file = record.scan_file_sha256 == scan.file_sha256
            return same_file or record.scan_sha256 == scan.content_sha256
        if (known := match_legacy_fingerprint(record, scan.source_sha256)) is not None:
            return known
        if name in self.find_cases_at_path(scan):
            return has_same_grid(CaseDirectory(self.path / name), scan)
        return bool(path and path.is_file() and ScanFile(path).file_sha256 == scan.file_sha256)

    def find_cases(self, scan: ScanFile, among: Collection[str]) -> list[str]:
        """Return the cases in `among` that are of `scan`. Reads voxels only for a new file hash."""
        if not among or scan.file_sha256 is None:
            return []
        matches = [name for name in self.by_hash.get(scan.file_sha256, []) if name in among]
        unhashed = (name for name in self.by_file_name.get(scan.name, []) if name in among)
        matches += [name for name in unhashed if self.matches_scan(name, scan)]
        if matches or not self.by_hash or scan.content_sha256 is None:
            return matches
        return [name for name in self.by_hash.get(scan.content_sha256, []) if name in among]

    def find_scan(self, name: str) -> ScanFile | None:
        """Return the scan of the case `name`, if it is still at its input path."""
        path = self.input_paths.get(name)
        if path is None or not path.exists() or not self.has_scan_identity(name):
            return None
        try:
            scans = [ScanFile(source) for source in list_scans_at(path)]
        except AtriumsegError:
            return None
        candidates = (
            scan
            for scan in scans
            if name in self.find_cases_at_path(scan) or self.results[name].scan_sha256
        )
        return next((scan for scan in candidates if self.matches_scan(name, scan)), None)

    def find_unverified_scan(self, name: str) -> ScanFile | None:
        """Return the scan at the input path of a failed case, whose record may have no hash."""
        path, record = self.input_paths.get(name), self.records.get(name)
        if path is None or not path.exists() or record is None or name in self.results:
            return None
        try:
            scans = [ScanFile(source) for source in list_scans_at(path)]
        except AtriumsegError:
            return None
        for scan in scans:
            if name in self.find_cases_at_path(scan) and has_same_grid(
                CaseDirectory(self.path / name), scan
            ):
                is_same = record.scan_sha256 in (None, scan.content_sha256)
                return scan if is_same and not scan.is_label_map() else None
        return None

    def has_scan_identity(self, name: str) -> bool:
        """Return false for a case made from a mask alone, whose input path is the mask's."""
        record = self.results.get(name)
        if record is None:
            return False
        return bool(record.scan_sha256) or (
            not record.lists_seen_masks and name in self.input_paths
        )
