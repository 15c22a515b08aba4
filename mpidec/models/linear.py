"""What turns the x of a built-in convex problem into predictions, and its place in the result file."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mpidec.data.columns import Columns, storable
from mpidec.data.table import Label, Rows
from mpidec.models.scaling import Scaling
from mpidec.support.errors import InputError

LOSSES = ("least-squares", "logistic", "softmax")
#: The dataset with the method's own point, where that is not the solution.
STANDARDIZED = "model/standardized_solution"


@dataclass(frozen=True)
class Model:
    """A linear model, apart from its coefficients.

    Attributes
    ----------
    classes
        In sorted order; None for a numeric target.
    index_base
        The LIBSVM index of the first feature; None if the file does not say.
    columns
        Those of the training data, if it was a table of cells.
    """

    loss: str
    features: int
    classes: list[Label] | None
    index_base: int | None = None
    columns: Columns | None = None
    scaling: Scaling | None = None

    @property
    def outputs(self) -> int:
        return len(self.classes or ()) if self.loss == "softmax" else 1

    def feature_names(self) -> list[str]:
        return self.columns.feature_names() if self.columns else [*map(self.feature_number, range(self.features))]

    def feature_number(self, feature: int) -> str:
        """The name of a feature that has no heading."""
        return f"feature {feature + (self.index_base != 0)}"

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row of coefficients for each output, and the intercepts, which are 0 if the model has none."""
        count = self.outputs * self.features
        return x[:count].reshape(self.outputs, -1), x[count:] if len(x) > count else np.zeros(self.outputs, x.dtype)

    def scores(self, x: np.ndarray, X: Rows) -> np.ndarray:
        coefficients, intercepts = self.split(x.astype(float, copy=False))
        return X @ coefficients.T + intercepts

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Targets, or classes. Those that are whole numbers come as integers."""
        if not self.classes:
            return scores[:, 0]
        classes = np.array(self.classes)
        if classes.dtype.kind == "f" and (classes == classes.round()).all() and np.abs(classes).max() < 2**53:
            classes = classes.astype(np.int64)
        return classes[scores.argmax(axis=1) if self.loss == "softmax" else (scores[:, 0] > 0).astype(int)]

    @property
    def has_probabilities(self) -> bool:
        return self.loss != "least-squares"

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for each class."""
        from scipy.special import expit, softmax

        if not self.has_probabilities:
            raise InputError("least squares gives no probabilities: train with logistic or softmax")
        return softmax(scores, axis=1) if self.loss == "softmax" else expit(scores * [-1, 1])

    def tables(self) -> dict[str, np.ndarray]:
        """The datasets of the group ``model``."""
        tables = {}
        if self.classes:
            tables["classes"] = np.array([storable(c) if isinstance(c, str) else c for c in self.classes])
        if self.index_base is not None:
            tables["index_base"] = np.array([self.index_base])
        if columns := self.columns:
            categories = [columns.categories.get(c, []) for c in range(len(columns.names))]
            tables |= {
                "features": np.array(columns.feature_names()),
                "columns": np.array(columns.names),
                "headed": np.array([int(columns.headed)]),
                "roles": np.array(columns.roles),
                "category_counts": np.array([len(values) for values in categories]),
                "categories": np.array([value for values in categories for value in values], str),
            }
        if self.scaling:
            tables |= {"offsets": self.scaling.offsets, "scales": self.scaling.scales}
        return {f"model/{name}": table for name, table in tables.items()}

    def solution_tables(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The datasets that stand for the method's point ``x``, if it is not in the data's units."""
        return {"solution": self.scaling.in_data_units(x, self.outputs), STANDARDIZED: x} if self.scaling else {}

    def checksum(self) -> int:
        """Of what gives the coefficients their meaning, and does not show in the rows that the method sees."""
        names = self.columns and self.columns.feature_names()
        total = zlib.crc32(json.dumps([self.classes, self.index_base, names]).encode())
        for values in (self.scaling.offsets, self.scaling.scales) if self.scaling else ():
            total = zlib.crc32(values.tobytes(), total)
        return total

    @classmethod
    def stored(cls, loss: str, features: int, classes: list[Label] | None, group: Mapping[str, np.ndarray]) -> "Model":
        """The inverse of ``tables``, for a solution that is in the data's units."""
        columns = None
        if "columns" in group:
            parts = np.split(group["categories"], np.cumsum(group["category_counts"]))
            categories = {c: values.tolist() for c, values in enumerate(parts) if len(values)}
            columns = Columns(group["columns"].tolist(), group["roles"].tolist(), bool(group["headed"][0]), categories)
            if columns.feature_names() != group["features"].tolist() or len(group["features"]) != features:
                raise ValueError("its columns do not match its features")
        return cls(loss, features, classes, int(group["index_base"][0]) if "index_base" in group else None, columns)
