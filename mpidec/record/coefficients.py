"""A linear model's named coefficients, for the summary."""

import math
from typing import NamedTuple

import numpy as np

from mpidec.data.table import label_text
from mpidec.record.result import Result
from mpidec.support.errors import InputError


class Coefficient(NamedTuple):
    """``label`` is the class whose score it adds to, in softmax. An intercept has no ``feature``."""

    feature: str | None
    label: str | None
    value: float | None


def largest_coefficients(result: Result, most: int) -> list[Coefficient]:
    """All in order, or if there are over ``most`` the largest; then intercepts. Other problems have none.

    After ``--standardize`` size is judged on that scale, where features can be compared.
    """
    try:
        model = result.linear_model()
    except InputError:
        return []
    count = model.outputs * model.features
    chosen = np.arange(min(count, most))
    if count > most:
        sizes = -np.abs(result.method_x[:count])
        chosen = np.sort(np.argpartition(sizes, most)[:most])
        chosen = chosen[sizes[chosen].argsort(kind="stable")]
    names = model.columns and model.columns.feature_names()
    found = []
    for i in [*chosen.tolist(), *range(count, len(result.x))[:most]]:
        output, feature = divmod(i, model.features) if i < count else (i - count, 0)
        name = None if i >= count else names[feature] if names else model.feature_number(feature)
        label = label_text(model.classes[output]) if model.classes and model.outputs > 1 else None
        found.append(Coefficient(name, label, float(result.x[i]) if math.isfinite(result.x[i]) else None))
    return found


def coefficient_lines(result: Result, most: int) -> list[str]:
    """A heading and a line for each, or nothing."""
    if not (found := largest_coefficients(result, most)):
        return []
    model = result.linear_model()
    count = model.outputs * model.features
    heading = f"the {most} largest of {count:,}" if count > most else f"all {count:,}"
    if "scales" in result.model:
        heading += " on the standardised scale" * (count > most) + ", in the data's units"
    names = [("(intercept)" if c.feature is None else c.feature) + f" [{c.label}]" * bool(c.label) for c in found]
    names = [name if name.isprintable() else repr(name) for name in names]  # a name must not steer the terminal
    width = min(max(map(len, names)), 60)
    values = (math.nan if c.value is None else c.value for c in found)
    return [heading, *(f"{name:<{width}}  {value: .6g}" for name, value in zip(names, values, strict=True))]
