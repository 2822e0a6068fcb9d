"""Coded diagnostics, and the catalogue that gives each code its severity, stage and text."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from string import Formatter
from typing import Any, Self, override

MAX_LISTED_ITEMS = 5


class Severity(StrEnum):
    """In descending order. An error makes a case `failed`, and a warning makes it `check`."""

    ERROR = auto()
    WARNING = auto()
    INFO = auto()


class Stage(StrEnum):
    """The step that emits a diagnostic. Running it again replaces its diagnostics."""

    READ = auto()
    PREDICTION = auto()
    SCAN = auto()  # the checks that need the scan's intensities
    GEOMETRY = auto()
    MASK = auto()
    PARTS = auto()
    WALL = auto()
    FLAT_MAP = auto()
    REMESHING = auto()
    OPENING = auto()
    DICOM_SEG = auto()
    UPDATE = auto()
    SUMMARY = auto()  # evaluated whenever the tables are written, and never stored
    COMPARE = auto()  # about a visits table or a pair of cases, and never stored
    UNKNOWN = auto()


def join_all(items: Sequence[Any]) -> str:
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last


def join_first(items: Sequence[Any]) -> str:
    text = ", ".join(map(str, items[:MAX_LISTED_ITEMS]))
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_outliers(outliers: Mapping[str, Mapping[str, float]]) -> str:
    template = "{} is {value:.5g} (plausible: {minimum:g} to {maximum:g})"
    return join_all([template.format(key, **outlier) for key, outlier in outliers.items()])


def format_location(location: Mapping[str, Any]) -> str:
    parts = location["parts"]
    position, voxel = (", ".join(map(str, location[key])) for key in ("lps_mm", "voxel"))
    return (
        f"{'between' if len(parts) > 1 else 'in'} {FORMAT_SPECS['parts'](parts)}, "
        f"at ({position}) mm in LPS, which is voxel ({voxel})"
    )


FORMAT_SPECS: dict[str, Callable[[Any], str]] = {
    "sizes": lambda values: " × ".join(f"{value:.6g}" for value in values),
    "all": join_all,
    "first": join_first,
    "either": " or ".join,
    "parts": lambda titles: join_all([f"the {title}" for title in titles]),
    "plural": lambda count: "s" if count > 1 else "",
    "outliers": format_outliers,
    "location": format_location,
}


class MessageFormatter(Formatter):
    """`str.format` with the additional format specifications of `FORMAT_SPECS`."""

    @override
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, str):  # includes a non-finite number, which JSON cannot hold
            return value
        if format_spec in FORMAT_SPECS:
            return FORMAT_SPECS[format_spec](value)
        return format(value, format_spec)


# A format string, or a function that selects one from the diagnostic's parameters.
type Template = str | Callable[[Mapping[str, Any]], str]


def append_spacing_advice(observation: str) -> Template:
    """Return the template of a voxel size warning that starts with `observation`."""

    def select_template(parameters: Mapping[str, Any]) -> str:
        template = observation
        if parameters["is_withheld"]:
            template += ", so nothing is measured"
        template += ". Check the mask and the voxel size, {spacing_mm:sizes} mm"
        if not parameters["is_confirmed"]:
            template += ", and confirm or correct that with --spacing X Y Z"
        if parameters["challenge_spacing_mm"]:
            template += ". For a scan of the 2018 challenge, it is {challenge_spacing_mm:sizes}"
        return f"{template}."

    return select_template


def select_part_range_template(parameters: Mapping[str, Any]) -> str:
    affected = "that part" if len(parameters["outliers"]) == 1 else "those parts"
    if parameters["includes_body"]:
        affected += " and of the body"
    return (
        "Outside the plausible range: {outliers:outliers}. "
        f"The measurements of {affected} are left empty."
    )


ERROR, WARNING, INFO = Severity
COMPONENTS = (
    "The mask has {component_count} disconnected component{component_count:plural} of "
    "{volume_ml:.3g} mL in total"
)


class Code(StrEnum):
    """The catalogue. A code and its parameters' names are stored, and its text is free to change.

    docs/outputs.md lists every code.
    """

    severity: Severity
    stage: Stage
    template: Template

    def __new__(cls, value: str, severity: Severity, stage: Stage, template: Template) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.severity, member.stage, member.template = severity, stage, template
        return member

    # fmt: off
    SFORM_QFORM_DIFFER = auto(), INFO, Stage.READ, (
        "The header's sform and qform differ; the {transform} was used."
    )
    SFORM_QFORM_CONFLICT = auto(), WARNING, Stage.READ, (
        "The header's sform and qform disagree on the voxel size, or on left and right."
    )
    UNIT_CONVERTED = auto(), INFO, Stage.READ, "The header's unit, {unit}, was converted."
    SPACING_GIVEN = auto(), INFO, Stage.READ, "The given spacing, {spacing_mm:sizes} mm, was used."
    CHALLENGE_SPACING = auto(), INFO, Stage.READ, (
        "The header has the 2018 challenge's placeholder spacing, here {header_spacing_mm:sizes}, "
        "so its true {spacing_mm:sizes} mm was used; --spacing overrides that."
    )
    RECORDED_GEOMETRY = auto(), INFO, Stage.READ, (
        "The header was overruled as in result.json: voxels of {spacing_mm:sizes} mm."
    )

    LOW_DETECTION_SCORE = auto(), WARNING, Stage.PREDICTION, (
        "What was found is not clearly a left atrium (score {score:.2f})."
    )
    CT_INTENSITIES = auto(), WARNING, Stage.PREDICTION, (
        "Its values look like CT's Hounsfield units, and the weights know only MRI."
    )
    THICK_SLICES = auto(), WARNING, Stage.PREDICTION, (
        "The slices are {slice_spacing_mm:.1f} mm apart, too far for veins."
    )

    TRUNCATED_BY_SCAN = auto(), WARNING, Stage.SCAN, (
        "The atrium is cut by the edge of the scan, so its volume is too small."
    )
    BLANK_SLICES = auto(), WARNING, Stage.SCAN, (
        "The scan is blank at slice {slices:first} counting from 0, so the mask may be wrong "
        "there, or end too soon."
    )

    ORIENTATION_OVERRIDDEN = auto(), INFO, Stage.GEOMETRY, (
        "The header's orientation was overruled: the axes run {directions}."
    )
    ORIENTATION_MIRRORED = auto(), WARNING, Stage.GEOMETRY, (
        "The atrium is a left-right mirror image of a usual one. Either the file is flipped, which "
        "--orientation {orientation} confirms, or the patient has dextrocardia, and the surface "
        "along the header's axes is the true one."
    )
    ORIENTATION_UNCONFIRMED = auto(), WARNING, Stage.GEOMETRY, (
        "The atrium's shape doesn't confirm that the axes run {directions}; if they do, give "
        "--orientation {orientation}."
    )
    ORIENTATION_MISMATCH = auto(), WARNING, Stage.GEOMETRY, (
        "By the atrium's shape, the axes may run {directions}, and not as they were taken to. Give "
        "--orientation {suggested} if so, and --orientation {orientation} if not."
    )
    SCALE_MISMATCH = auto(), WARNING, Stage.GEOMETRY, append_spacing_advice(
        "Along the file's axes, the mask is {scale:sizes} times the usual size for its shape"
    )
    IMPLAUSIBLE_VOLUME = auto(), WARNING, Stage.GEOMETRY, append_spacing_advice(
        "{volume_ml:.0f} mL is implausible for an adult"
    )
    PLACEHOLDER_SPACING = auto(), WARNING, Stage.GEOMETRY, append_spacing_advice(
        "The header has 1 mm voxels at a zero origin, which writers also store when the geometry "
        "is lost, and the atrium's size doesn't confirm them"
    )

    LOW_CONFIDENCE = auto(), WARNING, Stage.MASK, (
        "The outline is uncertain (confidence {confidence:.3f})."
    )
    FLAT_FACE = auto(), WARNING, Stage.MASK, (
        "The mask is cut off by a flat face, so the atrium's volume may be too small."
    )
    UNRECOGNISED_SHAPE = auto(), WARNING, Stage.MASK, (
        "The mask is not shaped like a whole left atrium, so it can't confirm the header's voxel "
        "size and axes."
    )
    POSSIBLE_LEAK = auto(), WARNING, Stage.MASK, (
        "The mask has a bulge that is unusual in a left atrium; check it for a leak."
    )
    UNPAINTED_SLICES = auto(), WARNING, Stage.MASK, (
        "The mask has a gap, at slice {slices:first} counting from 0, so some measurements are "
        "left empty; fill it in and run `atriumseg surface`."
    )
    DETACHED_COMPONENTS = auto(), WARNING, Stage.MASK, COMPONENTS + (
        ", which may belong to the atrium, so the total volume, area and sphericity are left "
        "empty; connect or erase it and run `atriumseg surface`."
    )
    COMPONENTS_REMOVED = auto(), INFO, Stage.MASK, COMPONENTS + (
        ", which the surface and the measurements exclude."
    )
    HOLLOW_MASK = auto(), WARNING, Stage.MASK, (
        "The mask encloses {volume_ml:.3g} mL of cavity, over {max_fraction:.0%} of its filled "
        "volume, so nothing is measured; give a solid mask of the blood pool."
    )
    CAVITIES_FILLED = auto(), INFO, Stage.MASK, (
        "The mask encloses {volume_ml:.3g} mL of cavity, which the surface and the measurements "
        "treat as filled."
    )

    PARTS_MISSING = auto(), WARNING, Stage.PARTS, "Not found, and so not measured: the {parts:all}."
    PARTS_UNCERTAIN = auto(), WARNING, Stage.PARTS, (
        "Too short or too unusual to name for sure, and so not measured: the {parts:all}."
    )
    ACCESSORY_VEIN = auto(), WARNING, Stage.PARTS, (
        "An accessory vein, or a similar protrusion, is in an unusual position."
    )
    VALVE_MISSING = auto(), WARNING, Stage.PARTS, "The mitral valve was not found."
    PART_OUT_OF_RANGE = auto(), WARNING, Stage.PARTS, select_part_range_template
    CHAMBER_OUT_OF_RANGE = auto(), WARNING, Stage.PARTS, (
        "Outside the plausible range: {outliers:outliers}."
    )

    EXCLUSION_MISSING = auto(), INFO, Stage.WALL, "No exclusion mask was found for this case."
    WALL_EMPTY = auto(), WARNING, Stage.WALL, (
        "The wall map has no figures, since all of the wall is excluded or outside the scan."
    )
    NEGATIVE_INTENSITIES = auto(), WARNING, Stage.WALL, (
        "The scan has negative intensities, so it is not a plain magnitude image, and the zero of "
        "the wall map's ratios is uncertain."
    )
    OFFSET_SUBTRACTED = auto(), WARNING, Stage.WALL, (
        "The scan's noise starts at {offset:.4g} instead of 0, so that offset was subtracted for "
        "the wall map."
    )
    OFFSET_UNKNOWN = auto(), WARNING, Stage.WALL, (
        "The wall map has no figures, since the intensity of zero signal is unknown: no tissue "
        "around the atrium is near 0, as in a phase-sensitive image that is stored with an offset. "
        "Use the magnitude image, or subtract the offset."
    )
    CLIPPED_BELOW = auto(), WARNING, Stage.WALL, (
        "The wall map has no figures, since the scan is clipped at its minimum, so the intensity "
        "of zero signal is unknown. Export the scan without a display window."
    )
    CLIPPED_ABOVE = auto(), WARNING, Stage.WALL, (
        "The wall map has no figures, since the scan is clipped at {level:.4g}, which removes part "
        "of the wall's enhancement. Export the scan without a display window."
    )
    NOT_LGE = auto(), WARNING, Stage.WALL, (
        "The scan doesn't look like late gadolinium enhancement: the mask's outline is darker than "
        "the blood, and almost none of it is an enhanced layer, so the wall map has no figures. A "
        "mask that is too large can also cause this."
    )
    NOISE_FLOOR_UNKNOWN = auto(), WARNING, Stage.WALL, (
        "The blood pool is too small to show the wall map's noise floor."
    )
    HIGH_NOISE_FLOOR = auto(), WARNING, Stage.WALL, (
        "The scan is too noisy for a reliable wall map: {floor_percent:.1f}% of pure blood also "
        "passes {threshold}."
    )
    BLOOD_TOO_DARK = auto(), WARNING, Stage.WALL, (
        "The percentages above a ratio to blood are not comparable with other scans', since the "
        "wall that ablation usually spares is {ratio:.2f} times as bright as the blood."
    )
    STRONG_BIAS_FIELD = auto(), WARNING, Stage.WALL, (
        "The wall map is unreliable, since the scan is too shaded: blood is {factor:.1f} times as "
        "bright at one side of the atrium as at the other."
    )
    UNCORRECTED_BIAS_FIELD = auto(), WARNING, Stage.WALL, (
        "The wall map is unreliable, since the scan is shaded, and was not corrected: blood is "
        "{factor:.1f} times as bright at one side of the atrium as at the other."
    )

    FLAT_MAP_FAILED = auto(), INFO, Stage.FLAT_MAP, "There is no flat map: {reason}."

    REMESHING_FAILED = auto(), WARNING, Stage.REMESHING, (
        "The closed surface was not remeshed: {reason}."
    )

    OPENING_FAILED = auto(), WARNING, Stage.OPENING, "The surface could not be opened: {reason}."
    OPENINGS_CLOSED = auto(), WARNING, Stage.OPENING, (
        "The open surface is still closed at {parts:parts}, with no room for a rim."
    )
    VEINS_DETACHED = auto(), WARNING, Stage.OPENING, (
        "The open surface lacks {parts:parts}, which the mask doesn't join to the body."
    )
    HANDLE_REMOVED = auto(), INFO, Stage.OPENING, (
        "The mask has a handle {location:location}. It was {operation} in the open surface, and "
        "the mask is unchanged."
    )
    MANY_HANDLES_REMOVED = auto(), INFO, Stage.OPENING, (
        "The mask has handles at {handle_count} locations; the largest is {location:location}. "
        "They were cut or plugged in the open surface, and the mask is unchanged."
    )
    ATRIALMTK_FAILED = auto(), WARNING, Stage.OPENING, (
        "No files were written for atrialmtk: {reason}."
    )
    ATRIALMTK_VEIN_CLOSED = auto(), INFO, Stage.OPENING, (
        "Clipped.stl is closed at any accessory vein, since atrialmtk knows only four."
    )

    DICOM_SEG_NO_SERIES = auto(), INFO, Stage.DICOM_SEG, (
        "No DICOM SEG was written, since the scan is not DICOM."
    )
    DICOM_SEG_INVALID_TAG = auto(), WARNING, Stage.DICOM_SEG, (
        "No DICOM SEG was written: a tag that it needs is missing or invalid."
    )

    WALL_MAP_BACKED_UP = auto(), INFO, Stage.UPDATE, (
        "The wall map was not made again, and the earlier one was kept aside; for a new one, give "
        "--wall-map with --image and any --exclude."
    )
    PARTS_BACKED_UP = auto(), INFO, Stage.UPDATE, (
        "The mask has changed, so its parts were named anew, and yours were kept aside."
    )
    CASE_FAILED = auto(), ERROR, Stage.UPDATE, "{reason}"

    RECORD_DAMAGED = auto(), ERROR, Stage.SUMMARY, (
        "result.json is damaged or missing. To rebuild it from the case's mask, run `atriumseg "
        "surface` on the case's directory."
    )
    RECORD_UNSUPPORTED = auto(), ERROR, Stage.SUMMARY, (
        "result.json has format {format}, and this release reads formats up to {max_format}. The "
        "case is left unchanged; upgrade atriumseg, or choose another output directory."
    )
    MASK_EDITED = auto(), WARNING, Stage.SUMMARY, (
        "The mask was edited after these were measured; run `atriumseg surface` on "
        "{file_names:either}."
    )
    UPDATE_FAILED = auto(), WARNING, Stage.SUMMARY, (
        "These results are from an earlier run; `atriumseg {command}` then failed: {reason}."
    )
    SCAN_REPLACED = auto(), WARNING, Stage.SUMMARY, (
        "The file that this case came from now holds another scan, which has a case of its own."
    )
    SCAN_RENAMED = auto(), WARNING, Stage.SUMMARY, (
        "This case's scan is now named {file_name}, and the scan that has this name is another "
        "case."
    )
    MASK_UNMEASURED = auto(), INFO, Stage.SUMMARY, (
        "To measure {file_names:either}, run `atriumseg surface` on it."
    )
    MASK_SUPERSEDED = auto(), INFO, Stage.SUMMARY, (
        "{file_name} was not measured, because a newer mask was chosen."
    )
    LEGACY_WALL_METHOD = auto(), INFO, Stage.SUMMARY, (
        "The wall's shares follow an earlier release's rule, which counted noise; map it again."
    )
    LEGACY_AP_DIAMETER = auto(), INFO, Stage.SUMMARY, (
        "ap_diameter_mm is empty, because release 0.5.0 and earlier included the veins in it "
        "({diameter_mm:.1f} mm); run `atriumseg surface` on the case to measure the body."
    )

    VISIT_UNMATCHED = auto(), WARNING, Stage.COMPARE, (
        "In the visits table, {row} matches no case, or more than one."
    )
    VISIT_FAILED = auto(), WARNING, Stage.COMPARE, "{case} has no result, so it is not compared."
    BASELINE_MISSING = auto(), WARNING, Stage.COMPARE, (
        "The baseline on line {line} of the visits table has no result, so there is no change for "
        "{cases:all}."
    )
    BSA_INVALID = auto(), WARNING, Stage.COMPARE, (
        "On line {lines:first} of the visits table, the body surface area is not a number from "
        "{minimum_m2:g} to {maximum_m2:g} square metres, so volumes are not indexed there."
    )
    CASES_UNLISTED = auto(), INFO, Stage.COMPARE, "The visits table has no row for {cases:first}."
    VISITS_UNPAIRED = auto(), INFO, Stage.COMPARE, (
        "The visits table has no other visit of the same patient for {cases:first}."
    )
    BASELINE_AMBIGUOUS = auto(), WARNING, Stage.COMPARE, (
        "The visits table doesn't say which visit is the baseline, so the first row was used. "
        "Name one visit pre or baseline, or give dates."
    )
    ANATOMY_MISMATCH = auto(), WARNING, Stage.COMPARE, (
        "These may be two patients: the shapes differ by {difference_percent:.1f}%, and one "
        "patient's rarely differ by over {limit_percent:.1f}%. Check the table and both masks."
    )
    SAME_SCAN = auto(), WARNING, Stage.COMPARE, "Both cases are of the same scan."
    CASE_REJECTED = auto(), WARNING, Stage.COMPARE, "{case} is rejected in review.csv."
    CASE_OUTDATED = auto(), WARNING, Stage.COMPARE, (
        "The mask of {case} was edited after it was measured; run `atriumseg surface` on it."
    )
    REGISTRATION_FAILED = auto(), WARNING, Stage.COMPARE, (
        "The surfaces were not registered, so only stored measurements are compared: {reason}."
    )
    WALL_PROTOCOL_MISMATCH = auto(), WARNING, Stage.COMPARE, (
        "The wall maps have different protocols ({baseline}, and {followup}), so the wall's "
        "changes are left empty. Map both again with one protocol."
    )
    WALL_UNRELIABLE = auto(), WARNING, Stage.COMPARE, "The wall map of {case} has a warning."
    RATIO_UNRELIABLE = auto(), WARNING, Stage.COMPARE, (
        "The blood of {case} is too dark to compare ratios to it. Scar and gaps don't use it."
    )
    VEIN_SHORTENED = auto(), WARNING, Stage.COMPARE, (
        "The follow-up's {vein} ends {followup_mm:.0f} mm beyond the ostium, and the baseline's "
        "reaches {baseline_mm:.0f} mm. It may be occluded, or missing from the mask."
    )
    VEIN_UNMEASURED = auto(), INFO, Stage.COMPARE, (
        "There are too few corresponding sections to measure {veins:all}."
    )

    UNRECOGNISED = auto(), WARNING, Stage.UNKNOWN, "{text}"
    # fmt: on


@dataclass(frozen=True)
class Diagnostic:
    """One finding about a case. `parameters` are the JSON values of its code's template.

    The parameter `text` replaces the template. It holds stored text that has no parameters here.
    """

    code: Code
    severity: Severity
    stage: Stage
    parameters: Mapping[str, Any]

    @classmethod
    def from_code(cls, code: Code, **parameters: Any) -> Self:
        """Take the severity and the stage from the catalogue. `parameters` may be NumPy values."""
        text = json.dumps(parameters, default=lambda value: value.tolist())
        return cls(code, code.severity, code.stage, json.loads(text, parse_constant=str))

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """Invert `to_json`. The stored text is used if the catalogue cannot format the entry."""
        code = Code.__members__.get(entry["code"].upper(), Code.UNRECOGNISED)
        stage = Stage.__members__.get(entry["stage"].upper(), Stage.UNKNOWN)
        severity = Severity(entry["severity"])
        diagnostic = cls(code, severity, stage, entry["parameters"])
        try:
            diagnostic.format_message()
        except LookupError, TypeError, ValueError, AttributeError, OverflowError:
            return cls(code, severity, stage, {"text": entry["message"]})
        return diagnostic

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code.value,
            "severity": self.severity.value,
            "stage": self.stage.value,
            "parameters": dict(self.parameters),
            "message": self.format_message(),
        }

    def format_message(self) -> str:
        if "text" in self.parameters:
            return str(self.parameters["text"])
        template = self.code.template
        if not isinstance(template, str):
            template = template(self.parameters)
        return MessageFormatter().vformat(template, (), self.parameters)


def format_messages(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return [diagnostic.format_message() for diagnostic in diagnostics]


def join_messages(diagnostics: Iterable[Diagnostic]) -> str:
    return " ".join(format_messages(diagnostics))


def list_codes(diagnostics: Iterable[Diagnostic]) -> list[Code]:
    return [diagnostic.code for diagnostic in diagnostics]


def select_warnings(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(diagnostic for diagnostic in diagnostics if diagnostic.severity is WARNING)


def sort_by_severity(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return `diagnostics` in descending severity. The sort is stable."""
    order = list(Severity)
    return tuple(sorted(diagnostics, key=lambda diagnostic: order.index(diagnostic.severity)))


def derive_status(diagnostics: Iterable[Diagnostic]) -> str:
    severities = {diagnostic.severity for diagnostic in diagnostics}
    return "failed" if ERROR in severities else "check" if WARNING in severities else "ok"


def select_retained(
    stored: Iterable[Diagnostic], skipped_stages: Collection[Stage], current: Iterable[Diagnostic]
) -> list[Diagnostic]:
    """Return the `stored` diagnostics of `skipped_stages` whose code is not among `current`."""
    current_codes = list_codes(current)
    return [
        diagnostic
        for diagnostic in stored
        if diagnostic.stage in skipped_stages and diagnostic.code not in current_codes
    ]
