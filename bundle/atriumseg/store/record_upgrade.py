"""Upgrade a record of release 0.5.0 or earlier, on read. Its file stays as it is."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from atriumseg.analysis.options import FORMATS, OptionValues, merge_options
from atriumseg.io import names
from atriumseg.io.axes import get_axis_codes
from atriumseg.report.page import LEGACY_AP_DIAMETER
from atriumseg.store.record_schema import has_wall_map
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    Severity,
    Stage,
)

# The JSON object of a record, under its stored keys.
type Content = dict[str, Any]
FILE_OF_FORMAT = {
    "carp": "surface.pts",
    "atrialmtk": "Clipped.stl",
    "carto": "surface_carto.vtk",
    "dicom-seg": "mask.dcm",
}
# In place of an exclusion mask's hash, where only its use was recorded.
UNKNOWN_HASH = "unknown"
LEGACY_AP_KEY = LEGACY_AP_DIAMETER.key
EARLIER_WALL_METHOD = "release 0.3.1 or earlier: uncorrected; with the valve and without the antra"
# These are stored values and stored text, so they must not follow changes to the current ones.
LEGACY_CORRECTIONS = ("shading", "noise", "neighbours")
# A regular expression for the start of each sentence that a release wrote in format 1.
LEGACY_SENTENCES = {
    Code.SFORM_QFORM_DIFFER: "The header's sform and qform differ",
    Code.SFORM_QFORM_CONFLICT: "The header's sform and qform disagree",
    Code.UNIT_CONVERTED: "The header's unit, ",
    Code.SPACING_GIVEN: "The given spacing, ",
    Code.CHALLENGE_SPACING: "The header has the 2018 challenge's placeholder",
    Code.RECORDED_GEOMETRY: "The header was overruled as in ",
    Code.LOW_DETECTION_SCORE: "What was found is not",
    Code.CT_INTENSITIES: "Its values look like CT",
    Code.THICK_SLICES: "The slices are ",
    Code.TRUNCATED_BY_SCAN: "The atrium is cut by the edge",
    Code.BLANK_SLICES: "The scan is blank at slice",
    Code.ORIENTATION_OVERRIDDEN: "The header's orientation was overruled|No atrium appeared under",
    Code.ORIENTATION_MIRRORED: "The atrium is a left-right mirror image",
    Code.ORIENTATION_UNCONFIRMED: "The atrium's shape doesn't confirm",
    Code.ORIENTATION_MISMATCH: "By the atrium's shape, the axes",
    Code.SCALE_MISMATCH: "Along the file's axes, ",
    Code.IMPLAUSIBLE_VOLUME: r"\d+ mL is implausible",
    Code.PLACEHOLDER_SPACING: "1 mm voxels at the origin",
    Code.LOW_CONFIDENCE: "The outline is uncertain",
    Code.FLAT_FACE: "The (mask|atrium) is cut off by a flat face",
    Code.UNRECOGNISED_SHAPE: "The mask is not shaped like",
    Code.UNPAINTED_SLICES: "The mask has a gap",
    Code.PARTS_MISSING: "Not found, and so not measured",
    Code.PARTS_UNCERTAIN: "Too short or too unusual",
    Code.ACCESSORY_VEIN: "A further vein, ",
    Code.VALVE_MISSING: "The mitral valve was not found",
    Code.EXCLUSION_MISSING: "No exclusion mask was found",
    Code.WALL_EMPTY: "The wall map has no figures, since all of the wall",
    Code.NEGATIVE_INTENSITIES: "The scan has negative intensities",
    Code.NOT_LGE: "The scan doesn't look like late gadolinium",
    Code.NOISE_FLOOR_UNKNOWN: "The blood pool is too small",
    Code.HIGH_NOISE_FLOOR: "The scan is too noisy",
    Code.STRONG_BIAS_FIELD: "The wall map is unreliable, since the scan is too shaded",
    Code.UNCORRECTED_BIAS_FIELD: "The wall map is unreliable, since the scan is shaded",
    Code.FLAT_MAP_FAILED: "There is no flat map: ",
    Code.OPENING_FAILED: "The surface could not be opened",
    Code.OPENINGS_CLOSED: "The open surface is still closed",
    Code.VEINS_DETACHED: "The open surface lacks",
    Code.HANDLE_REMOVED: "The mask has a handle",
    Code.ATRIALMTK_FAILED: "No files were written for atrialmtk",
    Code.ATRIALMTK_VEIN_CLOSED: "Clipped.stl is closed",
    Code.DICOM_SEG_NO_SERIES: "No DICOM SEG was written, since",
    Code.DICOM_SEG_INVALID_TAG: "No DICOM SEG was written: a tag",
    Code.WALL_MAP_BACKED_UP: "The wall map was not made again",
    Code.PARTS_BACKED_UP: "The mask has changed, so its parts",
}


def classify_sentence(sentence: str) -> Code:
    matches = (code for code, pattern in LEGACY_SENTENCES.items() if re.match(pattern, sentence))
    return next(matches, Code.UNRECOGNISED)


def convert_sentence(sentence: str, record: Content) -> Diagnostic:
    """Return the diagnostic for a message of the format 1 `record`, with its text unchanged."""
    if record["status"] == "failed":
        return Diagnostic.from_code(Code.CASE_FAILED, reason=sentence)
    code = classify_sentence(sentence)
    severity, stage = code.severity, code.stage
    if "doubts" in record:
        severity = Severity.WARNING if sentence in record["doubts"] else Severity.INFO
    elif record["status"] == "ok":  # up to 0.3.1, a finding on a user's mask was no warning
        severity = Severity.INFO
    if sentence in record.get("wall_doubts", ()):
        stage = Stage.WALL
    elif sentence in record.get("prediction_doubts", ()):
        stage = Stage.PREDICTION
    return Diagnostic(code, severity, stage, {"text": sentence})


def find_formats(file_names: Collection[str]) -> list[str]:
    return [name for name in FORMATS if FILE_OF_FORMAT.get(name, f"surface.{name}") in file_names]


def infer_geometry_options(record: Content) -> OptionValues:
    """Return the confirmed spacing and orientation that were used in place of the header's."""
    values: OptionValues = {}
    confirmed = record.get("settled", ()) if "true_affine_lps" in record else ()
    codes = set(map(classify_sentence, record["messages"]))
    if "spacing" in confirmed and codes & {Code.SPACING_GIVEN, Code.RECORDED_GEOMETRY}:
        values["spacing"] = record.get("spacing_mm")
    if "orientation" in confirmed:
        true, header = (
            get_axis_codes(np.array(record[f"{k}_affine_lps"])) for k in ("true", "header")
        )
        values["orientation"] = true if true != header else None
    return values


def infer_options(record: Content, file_names: Collection[str]) -> OptionValues:
    """Return the options that a record without `options` was made with."""
    values = infer_geometry_options(record) | {
        "format": [name for name in find_formats(file_names) if name != "vtk"],
        "edge_length": record.get("edge_length_mm"),
        "open": "surface_open.vtk" in file_names,
        "label": record.get("source_label"),
    }
    if has_wall_map(record) or "flat_map.png" in file_names or record.get("exclusion_mask"):
        values |= {"wall_map": True, "exclude": record.get("exclusion_mask") and UNKNOWN_HASH}
        if protocol := record.get("wall_rule"):
            values |= {
                f"wall_{name}": protocol[name] for name in ("thresholds", "sd", "projection")
            }
            values["wall_depth"] = protocol["depth_mm"]
            values["wall_skip"] = [
                n for n in LEGACY_CORRECTIONS if n not in protocol["corrections"]
            ]
    return merge_options({}, {name: value for name, value in values.items() if value})


def contains_scan(directory: Path) -> bool:
    return any(
        names.get_image_suffix(path) and not names.is_label(path) for path in directory.iterdir()
    )


def upgrade_record(record: Content, directory: Path) -> Content:
    """Return the valid `record` of the case in `directory`, with the current keys and meanings.

    A current `record` is returned as it is, and no other is modified.
    """
    if record["format"] == 1:
        entries = [convert_sentence(sentence, record).to_json() for sentence in record["messages"]]
        record = record | {"format": 2, "diagnostics": entries}
    if "options" in record:
        return record
    record = record | {"options": infer_options(record, record.get("files", ()))}
    if has_wall_map(record):
        record.setdefault("wall_method", EARLIER_WALL_METHOD)
    if record.get("ap_diameter_mm") is not None:  # it was measured on the whole mask
        record |= {LEGACY_AP_KEY: record["ap_diameter_mm"], "ap_diameter_mm": None}
    # Each write listed every mask as seen. Those beside a scan may be a data set's own labels.
    was_never_measured = record.get("masks_seen") and "source_mask_sha256" not in record
    if was_never_measured and (record["status"] == "failed" or not contains_scan(directory)):
        record["masks_seen"] = []
    return record
