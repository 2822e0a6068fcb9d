"""Decide what a run does to a case. `plan_update` is the one function that decides reuse."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes

from atriumseg.analysis.options import GEOMETRY_OPTIONS, WALL_OPTIONS, OptionValues, merge_options
from atriumseg.datasets.fingerprint import ScanFile
from atriumseg.io.axes import get_axis_codes
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.record import apply_recorded_correction, check_format
from atriumseg.store.record_schema import CaseRecord, ModelIdentity, StoredLabel
from atriumseg.store.record_upgrade import UNKNOWN_HASH
from atriumseg.support.errors import AtriumsegError
from atriumseg.support.paths import get_version

USER_MASK = "skipped, since its mask was edited or supplied by the user"
MISSING_EXCLUSION = (
    "its wall map has an exclusion mask of which it holds no copy; give --wall-map --exclude MASK "
    "again, or --reset exclude"
)
MISSING_SCAN = "its wall map needs the scan; give it with --image, or give --reset wall-map"


class Action(Enum):
    SKIP = auto()
    SEGMENT = auto()  # predict the mask, and make every output
    MEASURE = auto()  # make every output from an existing mask
    EXPORT = auto()  # likewise, but reuse the stored surface and its wall map


@dataclass(frozen=True)
class CaseRequest:
    """The options that a run gives for one case. `values["exclude"]` is the hash of `exclusion`."""

    values: OptionValues
    reset: Collection[str] = ()
    exclusion: Path | None = None


@dataclass(frozen=True)
class ScanInput:
    """A scan to segment. `settings` describes the components that predict its mask."""

    scan: ScanFile
    model: ModelIdentity | None
    settings: Any

    def compute_fingerprint(self, values: OptionValues) -> str:
        """Return a hash of everything that determines the predicted mask."""
        geometry = [values.get(name) for name in GEOMETRY_OPTIONS]
        text = json.dumps(
            [get_version(), self.model, self.settings, geometry, self.scan.file_sha256]
        )
        return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class MaskInput:
    """A mask to measure, with its file's hash from before it was read and its true affine."""

    sha256: str
    label: StoredLabel | None
    affine: np.ndarray
    has_scan: bool


@dataclass(frozen=True)
class UpdatePlan:
    """`directory` is the snapshot that was planned on, and `values` are the options to store.

    `maps_wall` is false if the stored wall map is reused, or cannot be computed again.
    """

    action: Action
    directory: CaseDirectory
    values: OptionValues
    exclusion: Path | None = None
    maps_wall: bool = False
    reason: str = ""


def has_same_geometry(record: CaseRecord, affine: np.ndarray) -> bool:
    stored = record.true_affine_lps
    return stored is not None and np.allclose(affine, stored, atol=1e-3)


def has_custom_weights(model: ModelIdentity | None) -> bool:
    return model is not None and model.get("version") == "custom"


def get_stored_options(record: CaseRecord, scan: ScanFile | None) -> OptionValues:
    """Return the stored options, with the geometry in the axis order that `scan` now has."""
    values = record.options
    has_geometry = values.keys() & GEOMETRY_OPTIONS and record.true_affine_lps
    if not (has_geometry and scan) or record.scan_file_sha256 == scan.file_sha256:
        return values
    if (image := scan.read()) is None:
        return values
    affine = apply_recorded_correction(record, image.header_affine)
    geometry = {
        "spacing": voxel_sizes(affine).round(6).tolist(),
        "orientation": get_axis_codes(affine),
    }
    return values | {name: value for name, value in geometry.items() if name in values}


def resolve_options(
    directory: CaseDirectory, request: CaseRequest, scan: ScanFile | None
) -> tuple[OptionValues, Path | None]:
    """Return the case's options after `request`, and the file of its exclusion mask if any."""
    stored = get_stored_options(directory.record, scan)
    values = merge_options(stored, request.values, request.reset)
    if request.exclusion or "exclude" not in values:
        return values, request.exclusion
    copy = directory.exclusion
    if copy and (values["exclude"] == UNKNOWN_HASH or not directory.is_generated(copy.name)):
        values["exclude"] = directory.get_hash(copy.name)
    return values, copy


def plan_update(
    directory: CaseDirectory, request: CaseRequest, source: ScanInput | MaskInput
) -> UpdatePlan:
    """Return what to do for `request`. Raises if that would discard a result without consent."""
    record, stored = directory.record, directory.record.options
    check_format(record)
    scan = source.scan if isinstance(source, ScanInput) else None
    values, exclusion = resolve_options(directory, request, scan)
    wall_map = values.get("wall_map", False)
    lacks_exclusion = "exclude" in values and exclusion is None
    is_current_version = record.atriumseg_version == get_version()

    def make_plan(action: Action, maps_wall: bool = False, reason: str = "") -> UpdatePlan:
        return UpdatePlan(action, directory, values, exclusion, maps_wall, reason)

    if isinstance(source, ScanInput):
        if directory.is_user_edited and (directory.has_result or record.source_mask_sha256):
            return make_plan(Action.SKIP, reason=USER_MASK)
        is_done = directory.has_result and values == stored and directory.is_complete
        if is_done and record.fingerprint == source.compute_fingerprint(values):
            return make_plan(Action.SKIP, reason="already done")
        lacks_weights = (
            has_custom_weights(record.model)
            and not has_custom_weights(source.model)
            and "weights" not in request.reset
        )
        if (lacks_weights or lacks_exclusion) and directory.has_result and directory.mask:
            if not (is_done and is_current_version):
                return make_plan(Action.MEASURE)
            option = "weights" if lacks_weights else "exclude"
            reason = f"already done with --{option}; to redo it, give that or --reset {option}"
            return make_plan(Action.SKIP, reason=reason)
        if lacks_exclusion:
            raise AtriumsegError(f"{directory.path.name}: {MISSING_EXCLUSION}")
        return make_plan(Action.SEGMENT, wall_map)

    is_unedited = directory.is_measured(source.sha256, source.label)
    can_map_wall = source.has_scan and not lacks_exclusion
    is_surface_reusable = (
        is_unedited
        and has_same_geometry(record, source.affine)
        and directory.is_generated("surface.vtk")
        and all(values.get(name) == stored.get(name) for name in ("edge_length", *WALL_OPTIONS))
        and "wall_map" not in request.values
    )
    is_outdated = not is_current_version or wall_map != record.has_wall_map
    if is_surface_reusable and not (is_outdated and (can_map_wall or not wall_map)):
        return make_plan(Action.EXPORT)
    # After an edit the stored map is of another mask, so it is backed up and the edit is measured.
    needs_wall = "wall_map" in request.values or (is_unedited and record.has_wall_map)
    if wall_map and needs_wall and not can_map_wall:
        cause = MISSING_EXCLUSION if source.has_scan else MISSING_SCAN
        raise AtriumsegError(f"{directory.path.name}: {cause}")
    return make_plan(Action.MEASURE, wall_map and can_map_wall)
