"""The pose model: a mask's axis order, and whether its size is consistent with its shape.

A small perceptron scores the shape in each of the 48 axis orders, against a score of 0 for no
atrium. A second predicts the standard deviations of an atrium of that shape, even if it is rotated
or has a leak, and a third detects a leak. scripts/train_pose.py fits them. They run in NumPy, so
that the commands without a network never load torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import softmax

from atriumseg.geometry.image import AXIS_ORDERS
from atriumseg.qc.shape import Shape, get_cell_permutations
from atriumseg.support.paths import find_root

PoseWeights = Mapping[str, np.ndarray]


@cache
def load_pose_weights() -> PoseWeights:
    with np.load(find_root() / "models/pose.npz") as stored:
        return {name: values.astype(np.float32, order="F") for name, values in stored.items()}


@dataclass(frozen=True)
class Pose:
    """`probabilities` (48,) are those that each of AXIS_ORDERS gives the mask true LPS axes.

    The remainder is the probability that the mask is not a left atrium. `log_scale` (3,) is the log
    ratio of its standard deviation to the expected one along the header's patient axes, and
    `covariance` is that of `log_scale` among valid masks. `leak_logit` is the log odds that a
    neighbouring structure is attached to the mask.
    """

    probabilities: np.ndarray
    log_scale: np.ndarray
    covariance: np.ndarray
    leak_logit: float = -np.inf

    @property
    def likeliest_order(self) -> int:
        return int(self.probabilities.argmax())

    def compute_scale_distance(self, axes: Sequence[int] = (0, 1, 2)) -> float:
        """Return the Mahalanobis distance of `log_scale` from 0 along `axes`."""
        error, covariance = self.log_scale[list(axes)], self.covariance[np.ix_(axes, axes)]
        return float(np.sqrt(error @ np.linalg.solve(covariance, error)))

    def rescale(self, factor: float) -> Pose:
        """Return the pose of the same mask with its voxel size multiplied by `factor`."""
        return replace(self, log_scale=self.log_scale + np.log(factor))


def apply_hidden_layer(inputs: np.ndarray, weights: PoseWeights, name: str) -> np.ndarray:
    """Return the ReLU activations (..., units) of the layer `name` for `inputs` (..., cells)."""
    # A matrix product would start BLAS threads, which busy-wait and compete with the network's.
    hidden = np.vecdot(inputs[..., None, :], weights[name].T) + weights[f"{name}_bias"]
    return np.asarray(hidden.clip(min=0))


def predict_axis_orders(shape: Shape, weights: PoseWeights) -> np.ndarray:
    """Return the probability that each of AXIS_ORDERS puts `shape` upright."""
    hidden = apply_hidden_layer(shape.occupancy[get_cell_permutations()], weights, "hidden")
    return np.asarray(softmax([*(hidden @ weights["score"] + weights["score_bias"]), 0.0])[:-1])


def apply_perceptron(occupancy: np.ndarray, weights: PoseWeights, name: str) -> np.ndarray:
    """Return an upright shape's log `spread_mm` (..., 3) for "spread", or logit for "leak"."""
    hidden = apply_hidden_layer(occupancy, weights, f"{name}_hidden")
    return np.asarray(hidden @ weights[name] + weights[f"{name}_bias"])


def estimate_pose(shape: Shape, weights: PoseWeights) -> Pose:
    """Assess the size under the likeliest axis order or the header's, whichever fits better.

    A leak can make a wrong order the likeliest, under which the size would seem wrong too.
    """
    probabilities, poses = predict_axis_orders(shape, weights), []
    for order in {0, int(probabilities.argmax())}:
        to_header = abs(AXIS_ORDERS[order]).T
        upright = shape.occupancy[get_cell_permutations()[order]]
        expected = apply_perceptron(upright, weights, "spread")
        log_scale = np.log(shape.spread_mm) - to_header @ expected
        covariance = to_header @ weights["covariance"] @ to_header.T
        leak_logit = apply_perceptron(upright, weights, "leak").item()
        poses.append(Pose(probabilities, log_scale, covariance, leak_logit))
    return min(poses, key=Pose.compute_scale_distance)
