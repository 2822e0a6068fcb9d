"""From a data set item to a `Segmentation`, for the engine, the workers and the Python call.

MONAI's transforms pass a case as a dictionary. `image` is its source, and after loading a
MetaTensor. Each other key has one type:

| Key | Value |
|---|---|
| `case` | The case's name |
| `read_options` | `ReadOptions` with the case's stored geometry, if the run gives another |
| `source`, `scan` | The source, and the `Scan` that was read from it |
| `pred` | A MetaTensor: the probabilities, and after postprocessing the mask |
| `diagnostics` | A tuple of the prediction's `Diagnostic` objects |
| `error` | The exception, if the case failed |
"""

from collections.abc import Callable
from copy import copy
from typing import Any

from monai.inferers import Inferer
from monai.transforms import apply_transform
from torch import nn

from atriumseg.analysis.segmentation import Segmentation
from atriumseg.geometry.tensors import convert_to_image
from atriumseg.inference.views import PreprocessingStages
from atriumseg.store.environment import INFERENCE_LIBRARIES, capture_environment

Data = dict[str, Any]


def load_case(case: Data, preprocessing: Any) -> Any:
    """Preprocess `case`. Its `read_options`, if any, replace the run's geometry."""
    if options := case.get("read_options"):
        loader = copy(PreprocessingStages(preprocessing).load)
        loader.spacing_mm, loader.orientation = options.spacing_mm, options.orientation
        case = case | {"source": case["image"], "scan": loader.read(case["image"])}
    return apply_transform(preprocessing, case)


def predict_mask(
    case: Data, network: nn.Module, inferer: Inferer, postprocessing: Callable[[Data], Data]
) -> Data:
    pred = inferer(case["image"][None], network, case["scan"])[0]
    return postprocessing(case | {"pred": pred})


def build_segmentation(output: Data) -> Segmentation:
    """Return the prediction in the postprocessed `output`, or raise the error that it holds."""
    if "error" in output:
        raise output["error"]
    meta = output["pred"].meta
    hardware = meta.get("hardware")
    return Segmentation(
        output["scan"],
        convert_to_image(output["pred"]).array.byte().numpy().view(bool),
        confidence=meta["confidence"],
        max_uncertainty_mm=meta.get("max_uncertainty_mm"),
        inference=hardware and hardware | capture_environment(INFERENCE_LIBRARIES),
        diagnostics=output.get("diagnostics", ()),
    )
