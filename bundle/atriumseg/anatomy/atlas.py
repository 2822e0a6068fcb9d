"""Assign one side's protrusions to parts jointly, by their base positions and directions.

The atlas holds the mean and covariance of those features. scripts/train_atlas.py fits it.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, permutations

import numpy as np

from atriumseg.anatomy.protrusions import Protrusion
from atriumseg.io.parts import Part
from atriumseg.support.paths import find_root

Atlas = Mapping[str, np.ndarray]
Assignment = dict[Part, Protrusion]
# Ordered from anterior to posterior.
SIDES = {"left": (Part.LAA, Part.LSPV, Part.LIPV), "right": (Part.RSPV, Part.RIPV)}
FEATURE_COUNT = 6
MAX_CANDIDATES = 9
# An assigned protrusion is scored against a uniform background model.
BACKGROUND_LOG_LIKELIHOOD = -6.0
ABSENCE_LOG_ODDS = -3.0
DEGREES_OF_FREEDOM = 10


@cache
def load_atlas() -> Atlas:
    """Return each side's feature mean and covariance, as `left_mean` and so on."""
    with np.load(find_root() / "models/atlas.npz") as stored:
        return dict(stored)


def compute_features(protrusions: Sequence[Protrusion], rotation: np.ndarray) -> np.ndarray:
    """Return (n, 6) features: each base in standardised coordinates, and each unit direction."""
    mesh = protrusions[0].coarse_mesh
    centre, std = mesh.compute_moments(rotation)
    bases = np.array([protrusion.base_mm for protrusion in protrusions]) @ rotation.T
    directions = (
        np.array([protrusion.centroid_mm for protrusion in protrusions]) @ rotation.T - bases
    )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
    return np.hstack([(bases - centre) / std, directions])


def select_side(features: np.ndarray, side: str) -> np.ndarray:
    """Return the indices of the rows of `features` whose base lies on `side`."""
    return np.flatnonzero((features[:, 0] > -0.5) == (side == "left"))


def compute_log_likelihood(
    values: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the unnormalised multivariate Student's t log likelihood of each row of `values`."""
    residuals, dimension = values - mean, len(mean)
    mahalanobis_squared = np.einsum("ni,ij,nj->n", residuals, np.linalg.inv(covariance), residuals)
    log_determinant = np.linalg.slogdet(2 * np.pi * covariance)[1]
    return np.asarray(
        -(
            (DEGREES_OF_FREEDOM + dimension) * np.log1p(mahalanobis_squared / DEGREES_OF_FREEDOM)
            + log_determinant
        )
        / 2
    )


def enumerate_assignments(
    protrusions: Sequence[Protrusion], features: np.ndarray, side: str, atlas: Atlas
) -> Iterator[tuple[float, Assignment]]:
    """Yield the log odds and the assignment for every valid labelling of `side`."""
    parts, candidates = SIDES[side], select_side(features, side)[:MAX_CANDIDATES]
    prominence = 4 * np.log(
        np.clip(
            [min(protrusion.persistence, protrusion.bulge - 0.8) for protrusion in protrusions],
            0.1,
            2.2,
        )
    )
    nested = np.array(
        [[protrusion.inside[other.tip] for other in protrusions] for protrusion in protrusions]
    )
    nested |= nested.T
    yield ABSENCE_LOG_ODDS * len(parts), {}
    for count in range(1, len(parts) + 1):
        choices = [
            choice
            for choice in permutations(candidates, count)
            if not any(nested[pair] for pair in combinations(choice, 2))
        ]
        if not choices:
            return
        values = features[np.array(choices)].reshape(len(choices), -1)
        bonus = (prominence[np.array(choices)] - BACKGROUND_LOG_LIKELIHOOD).sum(axis=1)
        for present in combinations(range(len(parts)), count):
            rows = (FEATURE_COUNT * np.array(present)[:, None] + np.arange(FEATURE_COUNT)).ravel()
            mean, covariance = atlas[f"{side}_mean"], atlas[f"{side}_covariance"]
            log_odds = (
                compute_log_likelihood(values, mean[rows], covariance[np.ix_(rows, rows)]) + bonus
            )
            for value, choice in zip(
                log_odds + ABSENCE_LOG_ODDS * (len(parts) - count), choices, strict=True
            ):
                yield (
                    value,
                    {parts[p]: protrusions[c] for p, c in zip(present, choice, strict=True)},
                )
