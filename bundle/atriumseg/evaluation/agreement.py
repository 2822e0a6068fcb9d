"""Bland-Altman agreement between two measurements of the same cases."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    """Paired values (n,). A statistic is None if there are too few cases or no variance."""

    labelled: np.ndarray
    predicted: np.ndarray

    @property
    def differences(self) -> np.ndarray:
        return np.asarray(self.predicted - self.labelled)

    @property
    def bias(self) -> float:
        return float(self.differences.mean())

    @property
    def limits(self) -> tuple[float, float] | None:
        """The 95% limits of agreement, assuming normally distributed differences."""
        if len(self.labelled) < 2:
            return None
        half_width = 1.96 * float(self.differences.std(ddof=1))
        return self.bias - half_width, self.bias + half_width

    @property
    def correlation(self) -> float | None:
        """Pearson's r."""
        if len(self.labelled) < 3 or not (np.ptp(self.labelled) and np.ptp(self.predicted)):
            return None
        return float(np.corrcoef(self.labelled, self.predicted)[0, 1])
