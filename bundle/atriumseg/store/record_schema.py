"""`CaseRecord`: the validated content of `result.json`."""

import json
import re
from collections.abc import Iterable, Mapping
from copy import replace
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from atriumseg.analysis.options import (
    FORMATS,
    STORED_OPTIONS,
    Options,
    OptionValues,
    convert_values_to_protocol,
)
from atriumseg.analysis.segmentation import Inference
from atriumseg.anatomy.measurements import MEASUREMENTS, WALL_MEASUREMENTS
from atriumseg.io.axes import check_orientation
from atriumseg.io.read import check_spacing
from atriumseg.support.diagnostics import (
    Code,
    Diagnostic,
    Severity,
    Stage,
    derive_status,
    sort_by_severity,
)
from atriumseg.support.errors import UsageError
from atriumseg.wall.protocol import STANDARD_THRESHOLDS, WallProtocol

FORMAT = 2
# The key in result.json of each field that has another name.
STORED_KEYS = {
    "warnings": "doubts",
    "prediction_warnings": "prediction_doubts",
    "wall_warnings": "wall_doubts",
    "diagnostic_entries": "diagnostics",
    "wall_settings": "wall_rule",
    "is_header_overridden": "header_overruled",
    "confirmed": "settled",
    "max_uncertainty_lps_mm": "least_sure_lps_mm",
    "has_exclusion_mask": "exclusion_mask",
    "has_user_parts": "users_parts",
    "seen_mask_hashes": "masks_seen",
    "superseded_mask_hashes": "masks_superseded",
}
# Only these keys may be null. Any other field that is None has no key.
NULLABLE_KEYS = frozenset(
    {"least_sure_lps_mm", "edge_length_mm", "model", "source_label", "scan_file_sha256"}
)
# For each key, the other keys that must be present and valid for it to be usable.
DEPENDENCIES = {
    "header_overruled": ("true_affine_lps", "header_affine_lps"),
    "true_affine_lps": ("header_affine_lps",),
    "scan_sha256": ("scan_file_sha256",),
    "fingerprint": ("atriumseg_version", "model", "spacing_mm"),
    "wall_segments": ("wall_method",),
}
# It also matches the wall's thresholds, and the measurements of other releases.
MEASUREMENT_KEY = re.compile(
    r".*_(ml|mm|mm2|percent|veins|iir|gap|gap_count)|confidence|blood_(mean|sd)"
)
STRICT = ConfigDict(strict=True, allow_inf_nan=False)


def retain_input(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    validate(value)
    return value


# A nested value that is validated, but retains its unknown keys, its key order and its integers.
type Verbatim[T] = Annotated[T, WrapValidator(retain_input)]
type Measurements = Verbatim[dict[str, float | None]]
type Vector3 = Annotated[list[float], Field(min_length=3, max_length=3)]
type Vector4 = Annotated[list[float], Field(min_length=4, max_length=4)]
type Affine = Annotated[list[Vector4], Field(min_length=4, max_length=4)]
type Status = Literal["ok", "check", "failed"]
type StoredLabel = int | str | list[int | str]
type ModelIdentity = dict[str, str]


class DiagnosticEntry(TypedDict):
    code: str
    severity: Annotated[Severity, Field(strict=False)]
    stage: str
    parameters: dict[str, Any]
    message: str


class FailedUpdate(TypedDict):
    command: str
    message: str


class WallThreshold(TypedDict):
    key: str
    label: str
    iir: NotRequired[float | None]


class WallSettings(TypedDict):
    thresholds: list[float]
    sd: list[float]
    depth_mm: Annotated[list[float], Field(min_length=2, max_length=2)]
    projection: str
    corrections: list[str]
    omitted: NotRequired[list[str]]
    shares: list[WallThreshold]


class GapEntry(TypedDict):
    side: str
    length_mm: float
    segment: str
    position: str


def derive_stored_type(argument: Mapping[str, Any]) -> Any:
    """Return the JSON type of the option with the argparse keywords `argument`."""
    if argument.get("action") == "store_true":
        return bool
    item_type = argument.get("type", str)
    item_type = str if item_type is Path else item_type  # a file is stored as its hash
    return list.__class_getitem__(item_type) if "nargs" in argument else item_type


OPTION_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    option.name: TypeAdapter(derive_stored_type(option.metadata["argument"]), config=STRICT)
    for option in fields(Options)
    if option.name in STORED_OPTIONS
} | {"label": TypeAdapter(StoredLabel, config=STRICT)}


@lru_cache(maxsize=256)
def check_options_json(text: str) -> None:
    """Apply the command line's checks. It is cached, since most cases have the same options."""
    values = json.loads(text)
    for name in values.keys() & OPTION_ADAPTERS.keys():
        OPTION_ADAPTERS[name].validate_python(values[name])
    if None in values.values() or not set(values.get("format", ())) <= set(FORMATS):
        raise ValueError("an option is null, or a format is unknown")
    try:
        convert_values_to_protocol(values)
        check_spacing(values.get("spacing"))
        check_orientation(values.get("orientation"))
    except UsageError as error:
        raise ValueError(str(error)) from error


def check_stored_options(values: OptionValues) -> OptionValues:
    check_options_json(json.dumps(values))
    return values


class InvalidRecordError(ValueError):
    """`keys` are required and absent, or have an unusable value."""

    def __init__(self, keys: set[str]) -> None:
        super().__init__(f"invalid keys: {', '.join(sorted(keys))}")
        self.keys = keys


class CaseRecord(BaseModel, frozen=True):
    """A case's status, measurements, geometry, provenance and files, in their stored order.

    Derive one from another with `copy.replace`. Only the fields that were set are stored, and a
    record with no field set, such as `EMPTY_RECORD`, is false.
    """

    model_config = ConfigDict(**STRICT, alias_generator=lambda name: STORED_KEYS.get(name, name))

    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    case: str = ""
    status: Status = "failed"
    messages: list[str] = []
    warnings: list[str] = []
    prediction_warnings: list[str] = []
    diagnostic_entries: Verbatim[list[DiagnosticEntry]] = []
    # Each is stored under its own key.
    measurements: Measurements = {}

    wall_method: str | None = None
    wall_settings: Verbatim[WallSettings] | None = None
    wall_segments: dict[str, Measurements] = {}
    gaps: Verbatim[list[GapEntry]] | None = None

    spacing_mm: Vector3 | None = None
    is_header_overridden: bool = False
    true_affine_lps: Affine | None = None
    header_affine_lps: Affine | None = None
    header_unit_mm: float | None = None
    confirmed: list[str] = []
    max_uncertainty_lps_mm: Vector3 | None = None

    edge_length_mm: float | None = None
    has_exclusion_mask: bool = False
    options: Annotated[OptionValues, AfterValidator(check_stored_options)] = {}

    atriumseg_version: str | None = None
    date: str | None = None
    libraries: dict[str, str] = {}
    inference: Verbatim[Inference] | None = None
    source_mask_sha256: str | None = None
    source_name_sha256: str | None = None
    source_label: StoredLabel | None = None
    scan_sha256: str | None = None
    scan_file_sha256: str | None = None
    model: ModelIdentity | None = None
    corrected_model: ModelIdentity | None = None
    fingerprint: str | None = None
    has_user_parts: bool = False
    wall_warnings: list[str] = []

    series_number: int | None = None
    image_type: str | None = None
    acquisition_type: str | None = None
    echo_time_ms: float | None = None
    trigger_time_ms: float | None = None
    patient_key: str | None = None
    study_key: str | None = None

    files: dict[str, str] = {}
    seen_mask_hashes: list[str] = []
    superseded_mask_hashes: list[str] = []
    failed_update: FailedUpdate | None = None

    @classmethod
    def from_diagnostics(cls, case: str, diagnostics: Iterable[Diagnostic]) -> CaseRecord:
        """Return the record that has only the required fields."""
        diagnostics = list(diagnostics)
        status = cast(Status, derive_status(diagnostics))
        record = replace(cls(), format=FORMAT, case=case, status=status)
        return record.replace_diagnostics(diagnostics)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Validate `content`, of any format up to `FORMAT`. Raises InvalidRecordError."""
        measurements = {key: value for key, value in content.items() if is_measurement_key(key)}
        required = ["format", "case", "status", "messages"]
        if content.get("format") == FORMAT:
            required.append("diagnostics")
        invalid = {key for key in required if key not in content}
        invalid |= {key for key in NON_NULL_KEYS if content.get(key, "") is None}
        try:
            record = cls.model_validate({**content, "measurements": measurements})
        except ValidationError as error:
            locations = (detail["loc"] for detail in error.errors())
            invalid |= {str(path[1 if path[0] == "measurements" else 0]) for path in locations}
        for key, dependencies in DEPENDENCIES.items():
            if key in content and any(k in invalid or k not in content for k in dependencies):
                invalid.add(key)
        if invalid:
            raise InvalidRecordError(invalid)
        return record

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {}
        set_names, values = self.model_fields_set, vars(self)
        for name, key in FIELD_KEYS.items():
            if name == "measurements":
                content |= self.measurements
            elif name in set_names and (values[name] is not None or key in NULLABLE_KEYS):
                content[key] = values[name]
        return content

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)

    def merge(self, other: CaseRecord, names: Iterable[str] | None = None) -> CaseRecord:
        """Return a copy with the fields that `other` has set, or with those of them in `names`."""
        set_names = other.model_fields_set
        selected = set_names if names is None else set_names.intersection(names)
        return self.model_copy(update={name: getattr(other, name) for name in selected})

    def select_fields(self, names: Iterable[str]) -> CaseRecord:
        return EMPTY_RECORD.merge(self, names)

    def replace_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> CaseRecord:
        """Return a copy with `diagnostics` and the texts derived from them. `status` stays."""
        entries = [diagnostic.to_json() for diagnostic in sort_by_severity(diagnostics)]
        warnings = [entry for entry in entries if entry["severity"] == Severity.WARNING]

        def list_warnings(stage: Stage) -> list[str]:
            return [entry["message"] for entry in warnings if entry["stage"] == stage]

        changes: dict[str, Any] = {
            "messages": [entry["message"] for entry in entries],
            "diagnostic_entries": entries,
        }
        if self.has_result:
            changes["warnings"] = [entry["message"] for entry in warnings]
            changes["prediction_warnings"] = list_warnings(Stage.PREDICTION)
        if self.wall_method is not None:
            changes["wall_warnings"] = list_warnings(Stage.WALL)
        return self.model_copy(update=changes)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [Diagnostic.from_json(entry) for entry in self.diagnostic_entries]

    @property
    def has_result(self) -> bool:
        return self.status != "failed"

    @property
    def is_damaged(self) -> bool:
        """Whether it was recovered from an invalid or a missing file."""
        return any(entry["code"] == Code.RECORD_DAMAGED for entry in self.diagnostic_entries)

    @property
    def is_unsupported(self) -> bool:
        """Whether it stands for a file whose format is later than `FORMAT`."""
        return any(entry["code"] == Code.RECORD_UNSUPPORTED for entry in self.diagnostic_entries)

    @property
    def lists_files(self) -> bool:
        """False for the earliest releases, and for some damaged records."""
        return "files" in self.model_fields_set

    @property
    def lists_seen_masks(self) -> bool:
        return "seen_mask_hashes" in self.model_fields_set

    @property
    def confidence(self) -> float | None:
        return self.measurements.get("confidence")

    @property
    def has_wall_map(self) -> bool:
        return has_wall_map(self.measurements)

    @property
    def wall_protocol(self) -> WallProtocol | None:
        return WallProtocol.from_record(dict(self.wall_settings)) if self.wall_settings else None

    @property
    def wall_measurements(self) -> dict[str, float | None]:
        """The measurements that come from the wall map, starting with its thresholds'."""
        thresholds = self.wall_settings["shares"] if self.wall_settings else ()
        keys = [threshold["key"] for threshold in thresholds] or STANDARD_THRESHOLD_KEYS
        values = self.measurements
        return {key: values[key] for key in (*keys, *WALL_MEASUREMENTS) if key in values}


EMPTY_RECORD = CaseRecord()
FIELD_KEYS = {name: STORED_KEYS.get(name, name) for name in CaseRecord.model_fields}
NON_NULL_KEYS = frozenset(FIELD_KEYS.values()) - NULLABLE_KEYS - {"corrected_model"}
STANDARD_THRESHOLD_KEYS = [threshold.key for threshold in STANDARD_THRESHOLDS]


@lru_cache(maxsize=1024)
def is_measurement_key(key: str) -> bool:
    is_declared = any(key == measurement.key for measurement in MEASUREMENTS)
    return is_declared or (key not in FIELD_KEYS.values() and bool(MEASUREMENT_KEY.fullmatch(key)))


def has_wall_map(measurement_keys: Mapping[str, Any]) -> bool:
    return any(key in measurement_keys for key in STANDARD_THRESHOLD_KEYS)


def find_invalid_keys(content: Mapping[str, Any]) -> set[str]:
    """Return the keys that are required and absent, or whose value is unusable."""
    try:
        CaseRecord.from_json(content)
    except InvalidRecordError as error:
        return error.keys
    return set()
