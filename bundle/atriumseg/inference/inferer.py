"""Locate the atrium, then segment a box around it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from monai.inferers import Inferer
from monai.transforms import Compose
from nibabel.affines import apply_affine

from atriumseg.geometry.image import (
    AXIS_ORDERS,
    Image,
    compute_voxel_ml,
    list_box_corners,
    swap_lps_ras,
)
from atriumseg.geometry.morphology import keep_largest_component
from atriumseg.geometry.resizing import compute_tilt_degrees
from atriumseg.geometry.tensors import convert_to_meta_tensor
from atriumseg.inference.box import compute_confidence, segment_box
from atriumseg.inference.geometry import Prediction, correct_prediction_geometry
from atriumseg.inference.locate import (
    MIN_DETECTION_SCORE,
    Detection,
    detect_with_axis_order,
    locate_atrium,
    search_axis_orders,
)
from atriumseg.inference.predictor import Predictor
from atriumseg.inference.preprocessing import CropRequest
from atriumseg.inference.uncertainty import find_max_uncertainty_mm
from atriumseg.inference.views import PreprocessedScan, PreprocessingStages
from atriumseg.inference.whole_slices import segment_whole_slices
from atriumseg.io.axes import reorient_image
from atriumseg.io.scan import Scan
from atriumseg.support.errors import check_boolean
from atriumseg.support.hardware import check_precision, describe_device

# Beyond this tilt, the scan's own axes and the patient's are both tried.
OBLIQUE_DEGREES = 10.0
CLEARANCE_MM = 25.0
# A detection below this fraction of the mask's volume is partial.
MIN_DETECTED_FRACTION, MAX_ATTEMPTS = 0.5, 3


def is_near_crop_edge(detection: Detection, preprocessed: PreprocessedScan) -> bool:
    """Return whether the crop removed part of the scan within CLEARANCE_MM of `detection`."""
    volume, scan = preprocessed.volume, preprocessed.scan
    low, high = detection.points_mm.min(axis=0), detection.points_mm.max(axis=0)
    corners_mm = list_box_corners(low - CLEARANCE_MM, high + CLEARANCE_MM)
    in_scan = apply_affine(np.linalg.inv(scan.affine), corners_mm).clip(0, np.array(scan.shape) - 1)
    in_field = apply_affine(np.linalg.inv(volume.affine) @ scan.affine, in_scan)[:, :2]
    return bool(((in_field < -1) | (in_field > volume.shape[:2])).any())


def detect_candidates(
    preprocessed: PreprocessedScan, locator: Predictor
) -> list[tuple[PreprocessedScan, Detection]]:
    """Return the detections to segment, best first. An oblique scan is also tried upright."""
    variants = [preprocessed]
    if compute_tilt_degrees(preprocessed.volume) > OBLIQUE_DEGREES:
        variants.append(replace(preprocessed, given=preprocessed.volume, straightened=True))
    candidates = sorted(
        ((candidate, locate_atrium(candidate.volume, locator)) for candidate in variants),
        key=lambda candidate: -candidate[1].score,
    )
    return [
        candidate for candidate in candidates if candidate[1].score >= 0.8 * candidates[0][1].score
    ]


class LocateAndSegment(Inferer):
    """Maps one preprocessed volume to probabilities (1, 1, x, y, z) with their affine.

    With `search`, a weak or cropped detection triggers a search of the whole scan and then of other
    axis orders, and a mask that contradicts the header is predicted again under corrected geometry.
    Every attempt runs through `preprocessing`. A network without a locator predicts whole slices,
    as in the paper. `every_slice` disables skipping and interpolating slices.
    """

    def __init__(
        self,
        preprocessing: Compose,
        precision: str = "auto",
        search: bool = True,
        every_slice: bool = False,
    ) -> None:
        self.steps = PreprocessingStages(preprocessing)
        self.precision = check_precision(precision)
        self.search = search
        self.every_slice = check_boolean("every_slice", every_slice)

    def __call__(
        self, inputs: Any, network: Any, scan: Scan | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Pass `scan` to avoid reading the file again."""
        scan = scan or self.steps.load.read(inputs.meta["filename_or_obj"])
        volume = Image(
            inputs.as_tensor()[0, 0].float().cpu(), swap_lps_ras(inputs.affine.cpu().numpy())
        )
        prediction = self.segment(network, scan, volume)
        if self.search:
            prediction = correct_prediction_geometry(
                scan, prediction, partial(self.segment, network)
            )
        meta = {
            "true_affine_lps": prediction.scan.affine,
            "diagnostics": prediction.scan.diagnostics,
            # Further digits vary with the thread count.
            "confidence": round(prediction.confidence, 4),
            "max_uncertainty_mm": find_max_uncertainty_mm(prediction.probabilities),
            "locator_score": prediction.locator_score,
            "shows_atrium": prediction.shows_atrium,
            "hardware": describe_device(next(network.parameters()).device, self.precision),
        }
        return convert_to_meta_tensor(prediction.probabilities, meta)[None]

    def segment(self, network: Any, scan: Scan, volume: Image | None = None) -> Prediction:
        preprocessed = PreprocessedScan(self.steps, scan, given=volume)
        segmenter = Predictor(network.segmenter, self.precision)
        if network.locator is None:
            return Prediction(
                scan, segment_whole_slices(preprocessed.volume, segmenter, self.every_slice)
            )
        candidates = self.find_candidates(preprocessed, Predictor(network.locator, self.precision))
        box_probabilities = [
            self.segment_detection(*candidate, segmenter) for candidate in candidates
        ]
        return Prediction(
            candidates[0][0].scan,
            max(box_probabilities, key=compute_confidence),
            candidates[0][1].score,
        )

    def segment_detection(
        self, preprocessed: PreprocessedScan, detection: Detection, segmenter: Predictor
    ) -> Image:
        """Return the probabilities in a box around `detection`.

        A partial detection skews the normalisation, so the mask then replaces it for another
        attempt.
        """
        for _ in range(MAX_ATTEMPTS):
            volume = preprocessed.normalise_over_box(
                tuple(map(slice, *detection.compute_bounds(preprocessed.volume), strict=True))
            )
            probabilities = segment_box(
                volume, *detection.compute_bounds(volume), segmenter, self.every_slice
            )
            foreground = probabilities.array > 0.5
            if detection.volume_ml >= MIN_DETECTED_FRACTION * np.count_nonzero(
                foreground
            ) * compute_voxel_ml(probabilities.affine):
                break
            detection = Detection.from_mask(
                keep_largest_component(foreground), probabilities.affine, detection.score
            )
        return probabilities

    def find_candidates(
        self, preprocessed: PreprocessedScan, locator: Predictor
    ) -> list[tuple[PreprocessedScan, Detection]]:
        candidates = detect_candidates(preprocessed, locator)
        scan, best = preprocessed.scan, candidates[0][1]
        if not self.search or (
            best.score >= MIN_DETECTION_SCORE and not is_near_crop_edge(best, preprocessed)
        ):
            return candidates
        whole_scan = PreprocessedScan(
            self.steps, scan, CropRequest(whole_scan=True)
        ).run_transforms(self.steps.all)
        whole_scan_detection = detect_with_axis_order(whole_scan, AXIS_ORDERS[0], locator)
        score = max(best.score, whole_scan_detection.score)
        may_reorient = score < MIN_DETECTION_SCORE and "orientation" not in scan.confirmed
        if may_reorient and (other := search_axis_orders(whole_scan, locator, score)):
            scan, best = reorient_image(scan, other[0]), other[1]
        elif whole_scan_detection.score > best.score:
            best = whole_scan_detection
        return detect_candidates(
            PreprocessedScan(self.steps, scan, CropRequest(best.centre_mm)), locator
        )
