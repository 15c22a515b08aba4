"""A study's table of what each method needs to reach the target, as text, CSV and an HTML page."""

import base64
import csv
import io
import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np

from mpidec.analysis import figures
from mpidec.analysis.study import Run, Study
from mpidec.record.result import Result, load
from mpidec.record.summary import busiest_rank_bytes, working_seconds
from mpidec.support.errors import InputError
from mpidec.support.files import as_text, read_lines, replacing
from mpidec.support.units import format_bytes, format_rate, format_seconds

_COSTS = {"rounds": "round", "bytes": "edge_bytes", "seconds": "seconds"}
#: What a compressed method and the uncompressed one that it is measured against have in common.
_SETTING = ("problem", "data", "agents", "batch", "dtype", "graph", "split", "regularizer")


@dataclass
class Row:
    """One method, over its seeds. Costs are medians, and there are none unless every seed got there."""

    runs: list[Run]
    results: list[Result]
    status: str
    target: float | None
    final: float | None = None
    costs: dict[str, float] = field(default_factory=dict)
    pays_below: float | None = None


def _measure(result: Result) -> np.ndarray:
    history = result.history
    return history["error"] if "error" in history else np.maximum(history["stationarity"], history["disagreement"])


def costs_to(result: Result, target: float) -> dict[str, float] | None:
    """Rounds, bytes and seconds at which the error first meets ``target``, interpolated in its logarithm."""
    measured = ~np.isnan(_measure(result))
    errors = _measure(result)[measured]
    if not (errors <= target).any():
        return None
    after = int(np.argmax(errors <= target))
    before, share = max(after - 1, 0), 1.0
    if after and errors[after] > 0:
        share = math.log(errors[before] / target) / math.log(errors[before] / errors[after])
    columns = {name: result.history[column][measured] for name, column in _COSTS.items()}
    return {name: float(c[before] + share * (c[after] - c[before])) for name, c in columns.items()}


def tabulate(study: Study) -> list[Row]:
    groups: dict[str, list[Run]] = {}
    for run in study.runs:
        groups.setdefault(run.name, []).append(run)
    rows = [_row(runs) for runs in groups.values()]
    for row in rows:
        row.pays_below = _pays_below(row, rows)
    return rows


def _row(runs: list[Run]) -> Row:
    results, statuses = [], []
    for run in runs:
        try:
            if not run.refusal:
                results.append(load(str(run.job.out)))
            statuses.append(run.refusal or results[-1].status)
        except InputError:
            statuses.append("failed")
    counts = Counter(statuses)
    status = statuses[0] if len(counts) == 1 else ", ".join(f"{count} {word}" for word, count in counts.items())
    row = Row(runs, results, status, runs[0].target or (results[0].config["tol"] if results else None))
    if results:
        row.final = float(np.median([_measure(result)[-1] for result in results]))
        costs = [found for result in results if (found := costs_to(result, row.target or 0))]
        if len(costs) == len(runs):
            row.costs = {name: statistics.median(found[name] for found in costs) for name in _COSTS}
    return row


def _work_and_bits(row: Row) -> tuple[float, float]:
    """Up to the target: the slowest rank's computing time, and the bits on the busiest rank's link."""
    shares = [(result, row.costs["rounds"] / max(result.rounds, 1)) for result in row.results]
    return (
        statistics.median(working_seconds(result).max() * share for result, share in shares),
        statistics.median(8 * busiest_rank_bytes(result) * share for result, share in shares),
    )


def _pays_below(row: Row, rows: list[Row]) -> float | None:
    """The bandwidth below which ``row`` beats each uncompressed method of its setting to the target.

    Time is taken as computing plus bits over bandwidth. 0 means never, and infinity always.
    """
    if not row.costs or not row.results[0].config["compressor_scope"] or not busiest_rank_bytes(row.results[0]):
        return None
    config, (work, bits) = row.results[0].config, _work_and_bits(row)
    bounds = []
    for other in rows:
        if other.costs and not (theirs := other.results[0].config)["compressor_scope"]:
            if all(config.get(name) == theirs.get(name) for name in _SETTING):
                plain_work, plain_bits = _work_and_bits(other)
                saved, spent = plain_bits - bits, work - plain_work
                bounds.append(0.0 if saved <= 0 else saved / spent if spent > 0 else math.inf)
    return min(bounds, default=None)


def readable(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    """The table's header and cells, for people."""
    formats = {"rounds": lambda value: f"{math.ceil(value):,}", "bytes": format_bytes, "seconds": format_seconds}
    targets = {row.target for row in rows if row.target}
    to = f"to {min(targets):g}" if len(targets) == 1 else "to target"
    header = ["method", "seeds", "status", "last error", f"rounds {to}", "bytes", "time", "compression pays below"]
    words = {None: "", 0.0: "never", math.inf: "any bandwidth"}
    cells = [
        [
            row.runs[0].name,
            str(len(row.runs)),
            row.status.partition(":")[0],
            "" if row.final is None else f"{row.final:.1e}",
            *(show(row.costs[name]) if row.costs else "-" for name, show in formats.items()),
            words[row.pays_below] if row.pays_below in words else format_rate(row.pays_below or 0),
        ]
        for row in rows
    ]
    width = len(header) - all(row.pays_below is None for row in rows)
    return header[:width], [line[:width] for line in cells]


def write(study: Study, rows: list[Row]) -> list[Path]:
    """Write ``table.csv`` and ``report.html`` into the study's folder."""
    paths = [study.folder / "table.csv", study.folder / "report.html"]
    for path, text in zip(paths, (_csv(rows), _html(study, rows)), strict=True):
        with replacing(path) as temporary:
            temporary.write_text(text, "utf-8", errors="backslashreplace", newline="")
    return paths


def _csv(rows: list[Row]) -> str:
    options = list(dict.fromkeys(name for row in rows for name in row.runs[0].method))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*options, "seeds", "status", "target_error", "last_error", *_COSTS, "pays_below_bits_per_second"])
    for row in rows:
        costs = (
            [math.ceil(row.costs["rounds"]), round(row.costs["bytes"]), row.costs["seconds"]]
            if row.costs
            else [None] * 3
        )
        cells = [*map(row.runs[0].method.get, options), len(row.runs), row.status, row.target, row.final, *costs]
        writer.writerow(map(as_text, [*cells, row.pays_below]))
    return text.getvalue()


def _html(study: Study, rows: list[Row]) -> str:
    results = [result for row in rows for result in row.results]
    images = []
    if results:
        names = [row.runs[0].name for row in rows for _ in row.results]
        measure = "error" if all("error" in result.history for result in results) else "objective"
        firsts = [row for row in rows if row.results][: figures.MOST_PANELS]
        links = figures.draw_links([row.results[0] for row in firsts], [row.runs[0].name for row in firsts])
        for title, figure in (
            ("Convergence", figures.draw_convergence(results, measure, names=names)),
            ("Traffic", links),
        ):
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=130)
            images.append((title, base64.b64encode(image.getvalue()).decode()))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    header, cells = readable(rows)
    return environment.get_template("report.html.jinja").render(
        title=study.path.stem,
        header=header,
        cells=cells,
        refusals={row.runs[0].name: row.status for row in rows if "refused" in row.status},
        images=images,
        source="".join(read_lines(study.path, "study")),
        versions=results[0].versions if results else {},
        emulated=any(result.config["bandwidth"] for result in results),
    )
