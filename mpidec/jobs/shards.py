"""Each agent's rows, made consistent across ranks.

Width, index base, column order and classes are settled from small summaries. No row leaves its rank.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from mpidec.data import sources
from mpidec.data.table import Shard, SparseRows, Table
from mpidec.exchange.placement import Placement
from mpidec.jobs.options import Job
from mpidec.support import limits
from mpidec.support.errors import InputError
from mpidec.support.spec import choose
from mpidec.transport.base import Transport

Label = str | float


class Columns(NamedTuple):
    """The names of a table's features and label, and its own name."""

    header: list[str]
    label: str
    table: str


class _Summary(TypedDict):
    """What a rank tells the others of its rows from one table. Only a LIBSVM file has a ``lowest`` index."""

    name: str
    rows: int
    lowest: int | None
    width: int
    text: bool
    labels: list[Label]


@dataclass
class Schema:
    """What all shards have in common.

    ``columns`` are those of the first table with a header. ``base`` is the first index of a LIBSVM file.
    ``classes`` is None for a numeric target.
    """

    columns: Columns | None
    base: int = 0
    features: int = 0
    classes: list[Label] | None = None


@dataclass
class Shards:
    """This rank's agents' rows, with classes numbered from 0, and the number of rows in all."""

    local: dict[int, Shard]
    rows: int
    schema: Schema


def load_shards(
    transport: Transport, placement: Placement, job: Job, task: str, dtype: str, training: Schema | None = None
) -> Shards:
    """The job's training data; or its test data, in the ``training`` data's schema."""
    source = str(job.test_data if training else job.data)
    agents, mine = placement.agents, placement.of(transport.rank)
    with transport.agreed():
        how = "contiguous" if training else choose("split", job.split, sources.SPLITS)
        if by_agent := sources.is_pattern(source):
            if how != "contiguous":
                raise InputError(f"--split {how} deals out one file's rows, but each agent has its own file")
            paths = [sources.shard_path(source, agent, agents) for agent in mine]
        tables = [sources.open_table(path, task, job.label) for path in (paths if by_agent else [source][: len(mine)])]
    named = ([table.header, table.label, table.name] for table in tables if table.header)
    schema = training or Schema(
        next((Columns(*found) for found in transport.collect(next(named, None)) if found), None)
    )

    local: dict[int, Shard] = {}
    summaries = []
    with transport.agreed():
        for index, table in enumerate(tables):
            if schema.columns:
                table.conform(*schema.columns)
            if not (by_agent or training) and table.rows < agents:
                raise InputError(f"{table.name} has {table.rows} rows, which is too few for {agents} agents")
            holders = mine[index : index + 1] if by_agent else mine
            shares = (
                [np.arange(table.rows)]
                if by_agent
                else sources.deal_rows(table.rows, agents, mine, how, job.seed, table.labels)
            )
            rows = np.sort(np.concatenate(shares))
            if len(rows):
                shard = table.take(rows, dtype)
                summaries.append(_summary(table, shard, task))
                local |= {i: _part(shard, rows, share) for i, share in zip(holders, shares, strict=True) if len(share)}
    summaries = [summary for part in transport.collect(summaries) for summary in part]
    with transport.agreed():
        if training:
            _require_fit(summaries, schema)
        else:
            _settle(summaries, schema, task)
        for agent, shard in local.items():
            _conform(shard, schema, tables[(agent - mine.start) * by_agent].indexed)
    return Shards(local, sum(summary["rows"] for summary in summaries), schema)


def _part(shard: Shard, rows: np.ndarray, share: np.ndarray) -> Shard:
    if len(share) == len(rows):
        return shard
    at = np.searchsorted(rows, share)
    chosen = slice(at[0], at[-1] + 1) if at[-1] - at[0] + 1 == len(at) else at
    return Shard(shard.X[chosen], shard.y[chosen])


def _summary(table: Table, shard: Shard, task: str) -> _Summary:
    text = shard.y.dtype.kind == "U"
    lowest, width = None, shard.X.shape[1]
    if table.indexed:
        X: SparseRows = shard.X
        lowest, width = int(X.indices.min(initial=1)), int(X.indices.max(initial=0)) + 1
    most = limits.CLASSES if task == "softmax" else 5
    labels = np.unique(shard.y)[: most + 1].tolist() if text or task != "least-squares" else []
    return {"name": table.name, "rows": len(shard.y), "lowest": lowest, "width": width, "text": text, "labels": labels}


def _settle(summaries: list[_Summary], schema: Schema, task: str) -> None:
    schema.base = min([1, *(s["lowest"] for s in summaries if s["lowest"] is not None)])
    widest = max(summaries, key=lambda s: _width(s, schema))
    schema.features = _width(widest, schema)
    if schema.features == 0:
        raise InputError(f"{widest['name']} has labels, but no features")
    _require_widths(summaries, schema, widest["name"])
    texts = [s for s in summaries if s["text"]]
    if 0 < len(texts) < len(summaries):
        raise InputError(f"{texts[0]['name']} has the label {texts[0]['labels'][0]!r}, but other labels are numbers")
    if task == "least-squares" and not texts:
        return
    schema.classes = classes = sorted({label for s in summaries for label in s["labels"]})
    listed = ", ".join(map(show_label, classes[:5])) + ", ..." * (len(classes) > 5)
    if len({str(label).casefold() for label in classes}) < len(classes):
        raise InputError(f"some labels differ only in letter case, so make them alike: {listed}")
    if len(classes) == 1:
        raise InputError(f"every row has the label {listed}, so there is nothing to tell apart")
    if task != "softmax" and len(classes) > 2:
        raise InputError(f"{task} needs two classes, but the labels are {listed}: check --label, or use softmax")
    if len(classes) > limits.CLASSES:
        raise InputError(f"there are more than {limits.CLASSES:,} classes ({listed}): check --label")


def _width(summary: _Summary, schema: Schema) -> int:
    return summary["width"] - (0 if summary["lowest"] is None else schema.base)


def _require_widths(summaries: list[_Summary], schema: Schema, other: str) -> None:
    """Only a LIBSVM file can leave columns out."""
    for s in summaries:
        if s["lowest"] is None and s["width"] != schema.features:
            raise InputError(f"{s['name']} has {s['width']} features, but {other} has {schema.features}")


def _require_fit(summaries: list[_Summary], schema: Schema) -> None:
    _require_widths(summaries, schema, "the training data")
    for s in summaries:
        if s["lowest"] == 0 and schema.base:
            raise InputError(f"{s['name']} uses the index 0, but the training data's indices start at 1")
        if stray := [label for label in s["labels"] if label not in (schema.classes or ())]:
            raise InputError(f"{s['name']} has the label {show_label(stray[0])}, which the training data lacks")


def _conform(shard: Shard, schema: Schema, indexed: bool) -> None:
    """A feature that training never saw has no weight, so test rows lose it."""
    if indexed:
        X: SparseRows = shard.X
        width = max(X.shape[1], schema.features)
        X.indices -= schema.base  # each agent's sparse rows are its own copy
        shard.X = X = type(X)((X.data, X.indices, X.indptr), shape=(X.shape[0], width))
        X.resize(X.shape[0], schema.features)
    if schema.classes:
        shard.y = np.searchsorted(schema.classes, shard.y).astype(float)


def show_label(label: Label) -> str:
    return repr(label) if isinstance(label, str) else f"{label:g}"
