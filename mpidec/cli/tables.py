"""Tables on standard output."""

import sys
from collections.abc import Sequence


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Cells are plain text, never markup, and a log gets whole lines."""
    from rich import box, console, table, text

    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        grid.add_column(name, overflow="fold")
    for row in rows:
        grid.add_row(*map(text.Text, row))
    console.Console(width=None if sys.stdout.isatty() else 1000).print(grid)
