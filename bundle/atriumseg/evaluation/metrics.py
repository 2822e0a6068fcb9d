"""Overlap and surface distances between two boolean masks on one grid."""

import numpy as np
from scipy.spatial import KDTree

from atriumseg.geometry.image import compute_bounding_box, compute_voxel_ml
from atriumseg.geometry.morphology import find_boundary_voxels

DISTANCE_METRICS = ("hd_mm", "hd_directed_mm", "hd95_mm", "assd_mm")
METRICS = (
    "dice",
    "jaccard",
    "conformity",
    *DISTANCE_METRICS,
    "label_volume_ml",
    "predicted_volume_ml",
    "volume_error_ml",
    "volume_error_percent",
    "label_diameter_mm",
    "predicted_diameter_mm",
    "diameter_error_mm",
)
SCALE_DEPENDENT_METRICS = tuple(name for name in METRICS if name.endswith(("_mm", "_ml")))


def compute_nearest_distances_mm(points_mm: np.ndarray, targets_mm: np.ndarray) -> np.ndarray:
    """Return the distance from each of `points_mm` (n, 3) to the nearest of `targets_mm`."""
    return np.asarray(KDTree(targets_mm, balanced_tree=False).query(points_mm, workers=-1)[0])


def compute_directed_distances(
    boundaries: list[np.ndarray], affine: np.ndarray
) -> list[np.ndarray]:
    """Return the distances in mm from the first of `boundaries` to the second, and the reverse."""
    first, second = (indices @ affine[:3, :3].T for indices in boundaries)
    return [
        compute_nearest_distances_mm(first, second),
        compute_nearest_distances_mm(second, first),
    ]


def compute_surface_distances(
    prediction: np.ndarray, label: np.ndarray, affine: np.ndarray
) -> dict[str, float]:
    """Return the distance metrics. HD95 and ASSD pool both directions.

    The directed Hausdorff distance is from `label` to `prediction`.
    """
    from_label, to_label = compute_directed_distances(
        [find_boundary_voxels(label), find_boundary_voxels(prediction)], affine
    )
    pooled = np.concatenate([from_label, to_label])
    values = pooled.max(), from_label.max(), np.percentile(pooled, 95), pooled.mean()
    return dict(zip(DISTANCE_METRICS, map(float, values), strict=True))


def find_hausdorff_voxel(
    prediction: np.ndarray, label: np.ndarray, affine: np.ndarray
) -> np.ndarray:
    """Return the index of the boundary voxel at which the Hausdorff distance is attained."""
    boundaries = [find_boundary_voxels(label), find_boundary_voxels(prediction)]
    return np.asarray(
        np.concatenate(boundaries)[
            np.concatenate(compute_directed_distances(boundaries, affine)).argmax()
        ]
    )


def compute_mask_metrics(
    prediction: np.ndarray, label: np.ndarray, affine: np.ndarray
) -> dict[str, float]:
    """Return the defined overlap, volume and distance metrics. `label` must not be empty."""
    box = compute_bounding_box(prediction | label)
    prediction, label = prediction[box], label[box]
    predicted_count, label_count, overlap_count = (
        int(np.count_nonzero(mask)) for mask in (prediction, label, prediction & label)
    )
    dice, voxel_ml = 2 * overlap_count / (predicted_count + label_count), compute_voxel_ml(affine)
    metrics = {
        "dice": dice,
        "jaccard": overlap_count / (predicted_count + label_count - overlap_count),
        "label_volume_ml": label_count * voxel_ml,
        "predicted_volume_ml": predicted_count * voxel_ml,
        "volume_error_ml": (predicted_count - label_count) * voxel_ml,
        "volume_error_percent": 100 * (predicted_count - label_count) / label_count,
    }
    if overlap_count:
        metrics["conformity"] = (3 * dice - 2) / dice
    if predicted_count:
        metrics |= compute_surface_distances(prediction, label, affine)
    return metrics


def compare_diameters(predicted_mm: float | None, label_mm: float | None) -> dict[str, float]:
    """Return the diameter metrics, omitting those that depend on a None."""
    metrics = {"label_diameter_mm": label_mm, "predicted_diameter_mm": predicted_mm}
    if predicted_mm is not None and label_mm is not None:
        metrics["diameter_error_mm"] = predicted_mm - label_mm
    return {name: value for name, value in metrics.items() if value is not None}
