"""Pooled means and variances. Only sums leave a rank, and they are added in agent order."""

from collections.abc import Callable

import numpy as np

from mpidec.agents import Network
from mpidec.agents.averaging import average
from mpidec.data.table import Rows
from mpidec.exchange.placement import Placement
from mpidec.jobs.shards import Shards
from mpidec.models.scaling import Scaling
from mpidec.objectives.moments import column_sums
from mpidec.support.errors import InputError
from mpidec.transport.base import Transport


def standardize(
    transport: Transport, placement: Placement, shards: Shards, test: Shards | None, intercept: bool, notes: list[str]
) -> Scaling:
    """Change the rows in place, the test rows by the training rows' figures, and add a note that says how."""
    centred = intercept and not shards.sparse
    means, scales = _pooled(transport, placement, shards)
    scaling = Scaling(means if centred else np.zeros_like(means), scales)
    for shard in (*shards.local.values(), *(test.local.values() if test else ())):
        if centred and not isinstance(shard.X, np.ndarray):  # sparse test rows for dense training rows
            shard.X = shard.X.toarray()
        scaling.apply(shard.X)
    if centred:
        how = "centred and scaled to variance 1"
    elif intercept:
        how = "scaled to variance 1, but not centred, so that they stay sparse; the intercept makes up for that"
    else:
        how = "scaled to variance 1, but not centred, since the model has no intercept"
    notes.append(f"Features were {how}. Penalties and bounds act on that scale; coefficients are in the data's units.")
    return scaling


def _pooled(transport: Transport, placement: Placement, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation, which for a constant one is taken as 1."""
    features = shards.schema.features
    with transport.agreed():
        net = Network(transport, placement, np.zeros(features))

    def mean_over_rows(sums: Callable[[Rows], np.ndarray]) -> np.ndarray:
        local = np.array([sums(shards.local[agent].X) for agent in net.local]).reshape(-1, features)
        return average(net, local, np.empty(features)) * placement.agents / shards.rows

    rough = mean_over_rows(lambda X: column_sums(X, np.zeros(features), 1))
    means = rough + mean_over_rows(lambda X: column_sums(X, rough, 1))
    deviations = np.sqrt(mean_over_rows(lambda X: column_sums(X, means, 2)))
    with transport.agreed():
        if not np.isfinite(deviations).all():
            raise InputError(f"feature {np.isfinite(deviations).argmin() + 1} is too large to standardise")
    return means, np.where(deviations > 4 * np.finfo(float).eps * np.abs(means), deviations, 1.0)
