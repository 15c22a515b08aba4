"""The change of units that ``--standardize`` makes."""

from dataclasses import dataclass

import numpy as np

from mpidec.data.table import Rows


@dataclass(frozen=True)
class Scaling:
    """The method sees (feature - offset) / scale. Offsets are 0 unless the model has an intercept to absorb them."""

    offsets: np.ndarray
    scales: np.ndarray

    def apply(self, X: Rows) -> None:
        """Change the rows in place."""
        if isinstance(X, np.ndarray):
            X -= self.offsets
            X /= self.scales
        else:
            X.data /= self.scales[X.indices]

    def in_data_units(self, x: np.ndarray, outputs: int) -> np.ndarray:
        """The coefficients and intercepts that give raw rows the scores that ``x`` gives standardised ones."""
        split = outputs * len(self.scales)
        coefficients = x[:split].reshape(outputs, -1) / self.scales
        intercepts = x[split:] - (coefficients * self.offsets).sum(axis=1) if len(x) > split else []
        return np.concatenate([coefficients.ravel(), intercepts]).astype(x.dtype)
