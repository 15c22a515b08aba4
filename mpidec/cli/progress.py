"""Showing a run's progress on standard error: a bar on a terminal, and plain lines in a log."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Iterator

from mpidec.runner.settings import Progress
from mpidec.support.units import format_seconds

Show = Callable[[Progress], None]


def _describe(now: Progress) -> str:
    return f"round {now.round:,}  objective {now.objective:.8g}  residual {now.residual:.1e}"


@contextlib.contextmanager
def display(shown: bool) -> Iterator[Show | None]:
    """A function to call with each ``Progress``."""
    columns = os.environ.get("MPIDEC_TERMINAL")  # a rank's own standard error is a pipe to its launcher
    if not shown:
        yield None
    elif columns or sys.stderr.isatty():
        with _bar(int(columns) if columns else None) as show:
            yield show
    else:
        yield _lines()


def _lines() -> Show:
    start, due = time.monotonic(), 0.0

    def show(now: Progress) -> None:
        nonlocal due
        if (elapsed := time.monotonic() - start) >= due:
            print(f"[{format_seconds(elapsed):>8}] {_describe(now)}", file=sys.stderr, flush=True)
            due = elapsed + min(max(2, elapsed / 4), 60)

    return show


@contextlib.contextmanager
def _bar(columns: int | None) -> Iterator[Show]:
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(bar_width=None),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
        console=console.Console(stderr=True, force_terminal=True, width=columns),
        auto_refresh=False,
        transient=True,
    )
    task, drawn = bar.add_task("", total=1), 0.0

    def show(now: Progress) -> None:
        """The bar is as far as the nearer of the round limit and the tolerance."""
        nonlocal drawn
        if time.monotonic() - drawn > 0.1:
            digits = math.log(now.residual) / math.log(now.tol) if 0 < now.tol < now.residual < 1 else 0
            bar.start()
            bar.console.show_cursor()  # an aborted job could not restore it
            bar.update(
                task, completed=max(now.round / max(now.rounds, 1), digits), description=_describe(now), refresh=True
            )
            drawn = time.monotonic()

    try:
        yield show
    finally:
        if drawn:
            bar.stop()
