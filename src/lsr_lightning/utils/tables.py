"""Formats plain-text tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any


def format_key_values(values: Mapping[str, Any]) -> str:
    """Returns one line per key, with the values aligned."""
    key_width = max(map(len, values), default=0)
    return "\n".join(f"{key:<{key_width}}  {_format_cell(value):>10}" for key, value in values.items())


def format_comparison(metrics: Mapping[str, Any], idle_metrics: Mapping[str, float]) -> str:
    """Formats `metrics` as `format_key_values` does, with a column for the do-nothing policy's `idle_metrics`."""
    table = format_key_values(metrics)
    if not idle_metrics:
        return table
    lines = table.splitlines()
    header = "trained".rjust(len(lines[0]))
    idle_cells = [_format_cell(idle_metrics.get(key, "")) for key in metrics]
    rows = zip([header, *lines], ["do nothing", *idle_cells], strict=True)
    return "\n".join(f"{line}  {cell:>10}".rstrip() for line, cell in rows)


def format_table(rows: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> str:
    """Returns a header and one line per row, with a column for each of `keys` that occurs in some row."""
    header = [key for key in keys if any(key in row for row in rows)]
    table = [header]
    for row in rows:
        table.append([_format_cell(row.get(key, "")) for key in header])
    column_widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, column_widths)).rstrip() for cells in table)


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:z,.2f}"
