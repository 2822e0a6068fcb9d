"""The public Python API. Only `segment` imports torch and MONAI."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from atriumseg.analysis.options import Options
from atriumseg.analysis.pipeline import WALL_MAP_NEEDS_SCAN, analyse_segmentation
from atriumseg.analysis.result import Result
from atriumseg.app.inputs import (
    MaskPath,
    MemoryImage,
    ScanArgument,
    ScanPath,
    check_name,
    parse_existing_path,
    parse_mask,
    parse_scan,
)
from atriumseg.app.result import CaseResult
from atriumseg.app.saving import MaskSaver, PredictionSaver, StoredCaseSaver
from atriumseg.datasets.cases import match_masks
from atriumseg.io.in_memory import ImageObject
from atriumseg.io.labels import Label, read_labels
from atriumseg.io.read import Spacing
from atriumseg.store.case_directory import CaseDirectory
from atriumseg.store.job import CaseJob
from atriumseg.store.load import get_mask_path, load_result, open_case
from atriumseg.store.mask_scans import build_mask_cases
from atriumseg.store.mask_update import load_user_mask, process_mask_case
from atriumseg.store.record_schema import EMPTY_RECORD
from atriumseg.store.sources import ReadOptions
from atriumseg.support.errors import UsageError, translate_errors
from atriumseg.support.files import hash_file
from atriumseg.support.memory import release_free_memory
from atriumseg.support.startup import suppress_module_suggestions
lazy from atriumseg.inference.pipeline import build_segmentation, predict_mask
lazy from atriumseg.inference.settings import describe_pipeline
lazy from atriumseg.inference.views import PreprocessingStages
lazy from atriumseg.support.hardware import check_precision
lazy from atriumseg.support.workflow import load_config
lazy from atriumseg.weights import description
lazy from atriumseg.weights.model import Model

PathName = str | PathLike[str]


class OutputKeywords(TypedDict, total=False):
    """The keyword arguments that `segment` and `analyse` share. They are fields of `Options`."""

    edge_length: float | None
    open: bool
    wall_map: bool
    exclude: PathName | None
    wall_thresholds: Sequence[float] | float | None
    wall_sd: Sequence[float] | float | None
    wall_depth: Sequence[float] | None
    wall_projection: str | None
    wall_skip: Sequence[str] | str | None
    wall_omit: Sequence[str] | str | None
    wall_protocol: str | None


class Pipeline(NamedTuple):
    """The config's components. `settings` describes them and the network, before they have run."""

    preprocessing: Any
    inferer: Any
    postprocessing: Callable[[dict[str, Any]], dict[str, Any]]
    settings: Any


@lru_cache(maxsize=2)
def load_model_cached(weights: Path | None, content_hash: str, device: Any) -> Model:
    parser = load_config("inference", {"weights": weights, "device": device})
    model: Model = parser.get_parsed_content("model")
    return model


def get_model(device: Any = None, weights: Path | None = None) -> Model:
    """Return the model of `weights`, or the installed one. It is reloaded if the file changes."""
    path = description.resolve_weights_path(weights)
    return load_model_cached(weights, hash_file(path) if path.is_file() else "", device)


@lru_cache(maxsize=8)
def build_pipeline_cached(network: Any, **settings: Any) -> Pipeline:
    parser = load_config("inference", settings)
    preprocessing, inferer, postprocessing = map(
        parser.get_parsed_content, ("preprocessing", "inferer", "postprocessing")
    )
    described = describe_pipeline(preprocessing, network, inferer, postprocessing)
    return Pipeline(preprocessing, inferer, postprocessing, described.description)


def convert_numpy_value(value: Any) -> Any:
    """Return `value` with NumPy's scalars and arrays as built-in types, which JSON can store."""
    if isinstance(value, list | tuple):
        return [convert_numpy_value(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def parse_options(function_name: str, keywords: Mapping[str, Any]) -> Options:
    """Raise TypeError for an unknown keyword, as Python does for a function without **keywords."""
    for keyword in keywords:
        if keyword not in OutputKeywords.__optional_keys__:
            advice = "; pass it to the result's save()" if keyword in ("format", "reset") else ""
            raise TypeError(
                f"{function_name}() got an unexpected keyword argument {keyword!r}{advice}"
            )
    values = {keyword: convert_numpy_value(value) for keyword, value in keywords.items()}
    if values.get("exclude") is not None:
        values["exclude"] = parse_existing_path("exclude", values["exclude"]).absolute()
    return Options(**values)


def find_exclusion(options: Options, image: ScanArgument) -> Path | None:
    """Return the exclusion mask of the case of `image`."""
    origin = image.source if isinstance(image, ScanPath) else image.path or Path(image.case)
    return options.exclude and match_masks(options.exclude, {image.case: origin}).get(image.case)


@translate_errors()
def segment(
    path: PathName | ImageObject,
    *,
    name: str | None = None,
    series: int | str | Sequence[int | str] | None = None,
    spacing: Spacing = None,
    orientation: str | None = None,
    weights: PathName | None = None,
    device: Any = None,
    precision: str | None = None,
    **keywords: Unpack[OutputKeywords],
) -> CaseResult:
    """Return the mask, surface and measurements of a scan. Nothing is written.

    `path` is a file, a directory with one scan, a nibabel image or a SimpleITK image. `name` is
    the case name of an image. `keywords` are the command's output options, such as `wall_map=True`,
    `open=True` or `edge_length=1.0`. Raises AtriumsegError where the command reports `failed`.
    """
    options = parse_options("segment", keywords)
    read_options = ReadOptions.from_arguments(spacing, orientation)
    image = parse_scan("path", path, check_name(name, path), series)
    weights = None if weights is None else parse_existing_path("weights", weights)
    with suppress_module_suggestions():  # the first call imports MONAI
        model = get_model(device, weights)
    preprocessing, inferer, postprocessing, settings = build_pipeline_cached(
        model.network,
        spacing=read_options.spacing_mm,
        orientation=read_options.orientation,
        precision=precision and check_precision(precision),
        crop_centre=description.check_crop_centre(description.get_crop_centre(weights, "body")),
    )
    release_free_memory()
    case = {"case": image.case, "image": image.source}
    if isinstance(image, MemoryImage):  # it has no path for the metadata
        case["scan"] = PreprocessingStages(preprocessing).load.read(image.source)
    segmentation = build_segmentation(
        predict_mask(preprocessing(case), model.network, inferer, postprocessing)
    )
    result = analyse_segmentation(image.case, segmentation, options, find_exclusion(options, image))
    saver = PredictionSaver(image, read_options, options, model.identity, settings, segmentation)
    return CaseResult.from_result(result, saver)


def analyse_mask_file(
    mask: MaskPath, image: ScanArgument | None, read_options: ReadOptions, options: Options
) -> Result:
    """Return what `surface` computes for an empty output directory, such as the mask's own path."""
    scan_path = image.path if isinstance(image, ScanPath) else None
    (case,) = build_mask_cases({mask.case: mask.path}, scan_path, output_dir=mask.path)
    if isinstance(image, MemoryImage):
        case = replace(case, image=image.source)
    if options.wall_map and not (case.image or case.scan_error):
        raise UsageError(WALL_MAP_NEEDS_SCAN)
    exclusions = match_masks(options.exclude, {case.name: case.mask}) if options.exclude else {}
    # The scan's hash is needed only for a record.
    job = CaseJob(replace(case, scan=None), options, read_options, exclusions.get(case.name))
    return process_mask_case(job, CaseDirectory(mask.path / mask.case, EMPTY_RECORD)).result


def analyse_mask_image(
    mask: MemoryImage, image: ScanArgument | None, read_options: ReadOptions, options: Options
) -> Result:
    if options.wall_map and image is None:
        raise UsageError(WALL_MAP_NEEDS_SCAN)
    labels = read_labels(mask.source, read_options.label)
    segmentation = load_user_mask(
        labels, image.source if image else None, read_options, EMPTY_RECORD
    )
    return analyse_segmentation(mask.case, segmentation, options, find_exclusion(options, mask))


@translate_errors()
def analyse(
    mask: PathName | ImageObject | np.ndarray,
    image: PathName | ImageObject | None = None,
    *,
    name: str | None = None,
    label: Label = None,
    spacing: Spacing = None,
    orientation: str | None = None,
    **keywords: Unpack[OutputKeywords],
) -> CaseResult:
    """Return the surface and measurements of `mask`, as `surface` computes them. Writes nothing.

    `image` is the mask's scan, which a wall map needs. An array must be on the grid of `image`.
    `label` selects the atrium among several labels. The other arguments are those of `segment`.
    """
    options = parse_options("analyse", keywords)
    read_options = ReadOptions.from_arguments(spacing, orientation, convert_numpy_value(label))
    name = check_name(name, mask)
    scan = None if image is None else parse_scan("image", image, name)
    source = parse_mask(mask, scan, name)
    if isinstance(source, MaskPath):
        result = analyse_mask_file(source, scan, read_options, options)
    else:
        result = analyse_mask_image(source, scan, read_options, options)
    return CaseResult.from_result(result, MaskSaver(source, scan, read_options, options))


@translate_errors()
def load(path: PathName) -> CaseResult:
    """Return the stored result in the case's directory `path`, such as "out/case1"."""
    directory = open_case(parse_existing_path("path", path).resolve())
    record = directory.record
    mask = MaskPath.from_file(directory.path.name, get_mask_path(directory))
    saver = StoredCaseSaver(directory.path, mask, record, directory.exclusion)
    return CaseResult.from_result(load_result(directory), saver, record)
