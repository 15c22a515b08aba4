"""Figures for papers and reports. They are built without pyplot, so no display is needed."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from mpidec.record.result import Result
from mpidec.support.errors import InputError

AXES = {
    "rounds": ("round", "rounds"),
    "bytes": ("edge_bytes", "bytes sent"),
    "seconds": ("seconds", "seconds"),
    "epochs": ("epoch", "epochs"),
}
MOST_PANELS = 12

_LOGARITHMIC = {"error": "relative error", "stationarity": "stationarity", "disagreement": "disagreement"}
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C564B")
_DASHES = ("-", "--", ":", "-.")
#: What may tell runs apart, in the order in which a legend names it.
_TRAITS = [
    "compressor",
    "schedule",
    "graph",
    "weights",
    "link_failure",
    "problem",
    "data",
    "regularizer",
    "agents",
    "batch",
    "split",
    "dtype",
    "bandwidth",
]


def require_format(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"a figure's name must end in .png, .pdf or .svg, not {path.name!r}")


def save(figure: Figure, path: str | Path) -> None:
    require_format(Path(path))
    try:
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
            figure.savefig(path, dpi=160)
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror}") from None


def _text(name: str) -> str:
    return name.replace("$", r"\$")


def names_of(results: Sequence[Result]) -> list[str]:
    """For each run, its algorithm and whatever else tells it from the others. Seeds share a name."""
    configs = [result.config for result in results]
    names = []
    for config in configs:
        same = [other for other in configs if other["algorithm"] == config["algorithm"]]
        words = [config["algorithm"]]
        for trait in (trait for trait in _TRAITS if config.get(trait) not in (None, "none")):
            rivals = same if trait in ("compressor", "schedule") else configs
            values = {other.get(trait) for other in rivals} - ({None} if trait in ("graph", "weights") else set())
            if len(values) > 1 or trait == "schedule":
                shown = config.get("job", {}).get(trait) if trait in ("compressor", "schedule") else None
                plain = trait in ("compressor", "schedule", "graph", "weights", "problem", "dtype")
                words.append(str(shown or config[trait]) if plain else f"{trait} {config[trait]}")
        alike = [o for o in same if all(o.get(trait) == config.get(trait) for trait in _TRAITS)]
        # A default stepsize can differ between seeds, through a shuffled split.
        if len({other.get("job", {}).get("algorithm", str(other["parameters"])) for other in alike}) > 1:
            differing = [k for k in config["parameters"] if len({o["parameters"].get(k) for o in alike}) > 1]
            settings = [(k, config["parameters"][k]) for k in differing if config["parameters"][k] is not None]
            words += [f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in settings]
        names.append(", ".join(words))
    return names


def draw_convergence(
    results: Sequence[Result],
    y: str,
    axes: Sequence[str] = ("rounds", "bytes", "seconds"),
    names: Sequence[str] | None = None,
    into: SubFigure | None = None,
) -> Figure:
    """A panel for each axis. Runs of one name give a line for their median and a band for their range."""
    groups: dict[str, list[Result]] = {}
    for name, result in zip(names or names_of(results), results, strict=True):
        groups.setdefault(name, []).append(result)
    legend_width = 0.7 + 0.075 * min(max(map(len, groups)), 70)
    figure = into or Figure(
        figsize=(3.6 * len(axes) + 0.8 + legend_width, max(3.4, 0.23 * len(groups))), layout="constrained"
    )
    panels = figure.subplots(1, len(axes), sharey=True, squeeze=False)[0]
    for panel, axis in zip(panels, axes, strict=True):
        column, title = AXES[axis]
        if not all(column in result.history for result in results):
            raise InputError(f"only runs of a neural network have {axis}")
        for index, (name, runs) in enumerate(groups.items()):
            diverged = " (diverged)" * any(run.status == "diverged" for run in runs)
            _draw_band(panel, runs, column, y, _text(name) + diverged, COLOURS[index % 8], _DASHES[index // 8 % 4])
        ends = [run.history[column][-1] for run in results if run.history[column][-1] > 0]
        if ends and max(ends) > 20 * min(ends):
            panel.set_xscale("log", nonpositive="mask")
            panel.set_xlim(min(ends) / 30, 1.3 * max(ends))
        else:
            panel.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        if axis == "bytes":
            panel.xaxis.set_major_formatter(ticker.EngFormatter(unit="B"))
        emulated = axis == "seconds" and any(result.config["bandwidth"] for result in results)
        panel.set_xlabel(title + " (emulated links)" * emulated)
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    _scale_y(panels[0], results, y)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=9)
    return figure if isinstance(figure, Figure) else figure.figure


def _scale_y(panel: Axes, results: Sequence[Result], y: str) -> None:
    """A run that diverges leaves through the top, and does not squash the others."""
    panel.set_ylabel(_LOGARITHMIC.get(y, y.replace("_", " ")))
    values = np.concatenate([r.history[y][: 1 if r.status == "diverged" else None] for r in results])
    values = values[np.isfinite(values)]
    if y in _LOGARITHMIC and (values > 0).any():
        panel.set_yscale("log")
        panel.set_ylim(values[values > 0].min() / 3, values.max() * 3)
    elif len(values) and (span := np.ptp(values)):
        panel.set_ylim(values.min() - 0.04 * span, values.max() + 0.04 * span)


def _draw_band(panel: Axes, runs: list[Result], column: str, y: str, label: str, colour: str, dashes: str) -> None:
    """Seeds record at different places, so they are interpolated; one that has ended keeps its last value."""
    forward, back = (np.log, np.exp) if y in _LOGARITHMIC else (np.asarray, np.asarray)
    measured = [~np.isnan(run.history[y]) | np.isnan(run.history[y]).all() for run in runs]
    points = [(run.history[column][kept], run.history[y][kept]) for run, kept in zip(runs, measured, strict=True)]
    grid = np.unique(np.concatenate([places for places, _ in points]))
    with np.errstate(all="ignore"):
        curves = back([np.interp(grid, places, forward(values.clip(-1e30, 1e30))) for places, values in points])
    panel.plot(
        grid,
        np.median(curves, axis=0),
        label=label,
        linewidth=1.5,
        marker="o" * (len(grid) == 1),
        color=colour,
        linestyle=dashes,
    )
    if len(runs) > 1:
        panel.fill_between(grid, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.2, linewidth=0)


def draw_links(results: Sequence[Result], names: Sequence[str] | None = None) -> Figure:
    """For each run, the bytes from each rank to each other; or between agents, if it had one rank."""
    if len(results) > MOST_PANELS:
        raise InputError(f"the traffic of at most {MOST_PANELS} runs fits in one figure, not {len(results)}")
    columns = min(len(results), 3)
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
    for index, (result, name) in enumerate(zip(results, names or names_of(results), strict=True)):
        panel = figure.add_subplot(rows, columns, index + 1)
        table, kind = (result.traffic, "rank") if len(result.traffic["links"]) else (result.edges, "agent")
        links = table["links"]
        first, last = links.min(initial=0), links.max(initial=0)
        cell = math.ceil((last - first + 1) / 200)
        size = (last - first) // cell + 1
        matrix = np.zeros((size, size))
        np.add.at(matrix, tuple(((links - first) // cell).T), table["payload_bytes"])
        near, far = first - 0.5, first + size * cell - 0.5
        image = panel.imshow(
            np.ma.masked_equal(matrix, 0), extent=(near, far, far, near), vmin=0, vmax=matrix.max() or 1
        )
        figure.colorbar(image, format=ticker.EngFormatter(unit="B"), shrink=0.85)
        master = " (-1: master)" if first < 0 else ""
        panel.set(xlabel=f"receiving {kind}{master}", ylabel=f"sending {kind}")
        panel.set_title(_text(name), fontsize=10)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(integer=True))
    return figure
