"""Pair predictions with labels: by their scans where those are known, and otherwise by name."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from atriumseg.datasets.cases import build_no_inputs_error
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.datasets.pairing import pair_by_name
from atriumseg.io import names
from atriumseg.store.case_index import CaseIndex
from atriumseg.store.corrections import find_masks, get_naming_path
from atriumseg.store.record import read_record
from atriumseg.support.errors import UsageError

logger = logging.getLogger(__name__)


class PredictionSet:
    """The `masks` under `path`, by case. Outputs of `segment` also have `scan_paths`."""

    def __init__(self, path: Path, excluded: Sequence[Path]) -> None:
        self.path = path
        self.masks = find_masks([path], excluded)
        if not self.masks and not (path / "results.csv").exists():
            raise build_no_inputs_error([path], "predictions")
        load_index = cache(CaseIndex)
        self.index_entries: dict[str, tuple[CaseIndex, str]] = {}
        self.scan_paths: dict[str, Path] = {}
        for case, mask in self.masks.items():
            directory = mask.absolute().parent
            index = load_index(directory.parent) if read_record(directory) else None
            if index is not None and index.has_scan_identity(directory.name):
                self.index_entries[case] = index, directory.name
                scan_path = index.input_paths.get(directory.name)
                if scan_path and names.get_image_suffix(scan_path):
                    self.scan_paths[case] = scan_path

    def pair_by_scan(
        self, scans: Mapping[str, ScanFile], by_name: Mapping[str, str]
    ) -> dict[str, str]:
        """Map labels to predictions of the same scan. `by_name` breaks ties between equal scans."""
        unpaired: dict[CaseIndex, dict[str, str]] = {}
        for case, (index, name) in self.index_entries.items():
            unpaired.setdefault(index, {})[name] = case
        pairs = {}
        for label, case in by_name.items():
            if label in scans and case in self.index_entries:
                index, name = self.index_entries[case]
                if index.matches_scan(name, scans[label]):
                    pairs[label] = unpaired[index].pop(name)
        for index, cases in unpaired.items():
            for label in sorted(scans.keys() - pairs.keys()):
                if matches := index.find_cases(scans[label], cases):
                    pairs[label] = cases.pop(matches[0])
        return pairs

    def may_match_scan(self, case: str, scan: ScanFile | None) -> bool:
        """Return False only if `case` was segmented from neither `scan` nor a filtered copy."""
        if scan is None or case not in self.index_entries or scan.content_sha256 is None:
            return True
        index, name = self.index_entries[case]
        if recorded_scan := index.find_scan(name):
            return recorded_scan.is_copy_of(scan)
        return not index.results[name].scan_sha256

    def pair_with_labels(
        self, labels: Mapping[str, Path], scans: Mapping[str, ScanFile]
    ) -> dict[str, str]:
        """Map each label to its prediction's case. `scans` holds the labels' known scans."""
        naming_paths = {
            case: self.scan_paths.get(case, get_naming_path(mask))
            for case, mask in self.masks.items()
        }
        by_name = pair_by_name(
            {case: get_naming_path(path) for case, path in labels.items()}, naming_paths
        )
        pairs = self.pair_by_scan(scans, by_name)
        paired_cases, mismatched = set(pairs.values()), []
        for label, case in by_name.items():
            if label not in pairs and case not in paired_cases:
                if self.may_match_scan(case, scans.get(label)):
                    pairs[label] = case
                else:
                    mismatched.append(case)
        if mismatched:
            logger.warning(
                "Predictions segmented from other scans than the labels of the same name: %s. "
                "To pair them anyway, pass the segmented scans with --image.",
                names.abbreviate_names(mismatched),
            )
        if self.masks and not pairs:
            raise UsageError(
                f"{self.path}: none of its cases ({names.abbreviate_names(list(self.masks))}) "
                f"matches a label ({names.abbreviate_names(list(labels))})"
            )
        if unlabelled := sorted(self.masks.keys() - set(pairs.values())):
            logger.warning("Predictions without a label are not scored: %s.", ", ".join(unlabelled))
        return pairs
