"""The inputs of an evaluation: each case's label, scan and predicted masks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atriumseg.datasets.cases import (
    build_no_inputs_error,
    find_adjacent_scans,
    find_scans,
    list_scans_at,
    match_referenced_series,
    match_scans,
)
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.evaluation.pairing import PredictionSet
from atriumseg.io import names
from atriumseg.io.labels import Label, align_to_grid, pad_to_union, read_mask, undo_oversampling
from atriumseg.io.read import ScanSource, Spacing, read_raw_scan, replace_non_finite
from atriumseg.io.scan import LabelMap
from atriumseg.io.series import is_dicom_seg
from atriumseg.qc.header import GeometryValidation, correct_geometry_from_label
from atriumseg.store.corrections import find_masks, get_naming_path
from atriumseg.store.record import apply_recorded_geometry, read_record
from atriumseg.support.errors import AtriumsegError, UsageError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """File paths by case. `predictions` has one mapping per named set, which may lack cases."""

    labels: Mapping[str, Path]
    predictions: Mapping[str, Mapping[str, Path]]
    scans: Mapping[str, ScanSource]
    spacing: Spacing = None
    label: Label = None
    orientation: str | None = None

    def read_case(self, name: str, case: str) -> tuple[np.ndarray, LabelMap, GeometryValidation]:
        """Return the mask of set `name` on the label's grid, the label, and its geometry check.

        A missing prediction gives an empty mask. The label has the corrected geometry.
        """
        prediction_path, label_path = self.predictions[name].get(case), self.labels[case]
        label = read_mask(label_path, self.label)
        if not label.array.any():
            raise AtriumsegError(f"{label.name}: the label is empty")
        mask = None
        if prediction_path is not None:
            mask = read_mask(prediction_path, self.label, label_if_ambiguous=True)
            label = pad_to_union(undo_oversampling(label, mask), mask)
        record = read_record((prediction_path or label_path).parent)
        label = apply_recorded_geometry(label, record, self.spacing, self.orientation)
        label, validation = correct_geometry_from_label(label, label.array)
        if self.spacing is not None:  # it may be 1 1 1 on purpose, for distances in voxels
            validation = GeometryValidation()
        return (
            np.zeros_like(label.array) if mask is None else align_to_grid(mask, label),
            label,
            validation,
        )

    def read_scan_on_grid(self, case: str, label: LabelMap) -> np.ndarray | None:
        """Return the scan of `case` on the grid of `label`, or None if it is unavailable."""
        if case not in self.scans:
            return None
        try:
            return align_to_grid(replace_non_finite(read_raw_scan(self.scans[case])), label)
        except AtriumsegError as error:
            logger.warning("Contours are drawn without their scan: %s", error)
            return None


def build_set_names(paths: Sequence[Path]) -> list[str]:
    """Return the shortest suffix of each of `paths` that distinguishes it from the others."""
    parts = [path.resolve().parts[1:] for path in paths]
    if len(set(parts)) < len(parts):
        raise UsageError("the same predictions are given twice")
    suffixes = []
    for path_parts in parts:
        depth = 1
        while sum(other_parts[-depth:] == path_parts[-depth:] for other_parts in parts) > 1:
            depth += 1
        suffixes.append(names.replace_unprintable("/".join(path_parts[-depth:])))
    return suffixes


def find_study(
    predictions: Sequence[Path],
    labels: Path,
    image: Path | None = None,
    spacing: Spacing = None,
    label: Label = None,
    orientation: str | None = None,
) -> Study:
    """Pair `predictions` with `labels`. Two single files are paired regardless of their names."""
    label_paths = dict(sorted(find_masks([labels], predictions).items()))
    if not label_paths:
        raise build_no_inputs_error([labels], "labels")
    naming_paths = {case: get_naming_path(path) for case, path in label_paths.items()}
    scans: dict[str, ScanSource] = {**find_adjacent_scans(label_paths)}
    if image is not None:
        scans |= match_scans(find_scans(image, series="all"), naming_paths)
    elif labels.is_dir() and any(map(is_dicom_seg, label_paths.values())):
        scans |= match_referenced_series(list_scans_at(labels), naming_paths)
    scan_files = {case: ScanFile(source) for case, source in scans.items()}
    sets = {}
    for name, set_path in zip(build_set_names(predictions), predictions, strict=True):
        if set_path.is_file() and labels.is_file():
            sets[name] = dict.fromkeys(label_paths, set_path)
            continue
        prediction_set = PredictionSet(set_path, [labels, *predictions])
        pairs = prediction_set.pair_with_labels(label_paths, scan_files)
        sets[name] = {
            case: prediction_set.masks[predicted_case] for case, predicted_case in pairs.items()
        }
        scans = {
            case: prediction_set.scan_paths[predicted_case]
            for case, predicted_case in pairs.items()
            if predicted_case in prediction_set.scan_paths
        } | scans
    return Study(label_paths, sets, scans, spacing, label, orientation)
