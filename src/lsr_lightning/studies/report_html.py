"""Renders a report as one self-contained HTML page."""

import base64
from html import escape
from pathlib import Path

from lsr_lightning.studies.plots import ResultsByLabel, format_seed_count
from lsr_lightning.studies.results import Result
from lsr_lightning.studies.statistics import Estimate

Summary = dict[str, Estimate | None]  # of one label, by row name; None if no seed met a threshold

GENERATOR_ATTRIBUTE = 'content="lsr report"'  # identifies a page that may be overwritten
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 75em; padding: 0 1em; color: #222 }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .35em .7em; text-align: right; vertical-align: top }
tr > :first-child { text-align: left } small { color: #666; display: block; white-space: nowrap }
img { max-width: 100%; margin-top: 1em } figure { display: inline-block; margin: 0; width: 18em; text-align: center }
"""


def render_page(title: str, sections: list[str]) -> str:
    title = escape(title)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" {GENERATOR_ATTRIBUTE}>'
        f'<meta name="viewport" content="width=device-width"><title>{title}</title><style>{_STYLE}</style>'
        f"<h1>{title}</h1><p>Means over seeds of each finished run's last evaluation, with 95% Student's t intervals "
        "and each seed's value. Steps to a threshold count only the seeds that met it. "
        "Curves show the mean and the range of the seeds, also of runs that have not finished.</p>"
        f"{''.join(sections)}</html>"
    )


def render_group(group: str, results_by_label: ResultsByLabel, summaries: dict[str, Summary], plot_path: Path) -> str:
    """Returns the section of `group`. `summaries` is keyed by label, and `plot_path` is a PNG file."""
    table = _render_table(results_by_label, summaries)
    plot = _render_image(plot_path, f"The metrics of {group}")
    run_figures = "".join(_render_run_figure(label, results) for label, results in results_by_label.items())
    return f"<h2>{escape(group)}</h2>{table}{plot}<div>{run_figures}</div>"


def _render_table(results_by_label: ResultsByLabel, summaries: dict[str, Summary]) -> str:
    """Labels are the columns, since there are usually more metrics than labels."""
    header = "".join(_render_header_cell(label, results) for label, results in results_by_label.items())
    rows = [f"<tr><th></th>{header}</tr>"]
    row_names = dict.fromkeys(name for summary in summaries.values() for name in summary)
    for name in row_names:
        cells = []
        for label, results in results_by_label.items():
            summary = summaries[label]
            content = _render_estimate(summary[name], _count_finished(results)) if name in summary else ""
            cells.append(f"<td>{content}</td>")
        rows.append(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>")
    return f'<div class="table"><table>{"".join(rows)}</table></div>'


def _render_header_cell(label: str, results: list[Result]) -> str:
    finished_count = _count_finished(results)
    note = format_seed_count(finished_count)
    if finished_count < len(results):
        note += f", and {len(results) - finished_count} unfinished"
    return f"<th>{escape(label)}<small>{note}</small></th>"


def _render_estimate(estimate: Estimate | None, finished_count: int) -> str:
    if estimate is None:
        return "never"
    notes = []
    if estimate.low is not None and estimate.high is not None and estimate.low != estimate.high:
        notes.append(f"{_format_number(estimate.low)} to {_format_number(estimate.high)}")
    if len(set(estimate.values)) > 1:
        notes.append(f"seeds: {'; '.join(map(_format_number, estimate.values))}")
    if estimate.seed_count < finished_count:
        notes.append(f"{estimate.seed_count} of {format_seed_count(finished_count)}")
    return _format_number(estimate.mean) + "".join(f"<small>{note}</small>" for note in notes)


def _render_run_figure(label: str, results: list[Result]) -> str:
    """Returns a figure of the first seed whose run directory still has one, or an empty string."""
    for name in ("skills", "paths", "resets"):
        for result in results:
            if result.run_directory is None:
                continue
            path = result.run_directory / "figures" / f"{name}.png"
            if path.exists():
                caption = f"{label}, seed {result.seed}"
                return f"<figure>{_render_image(path, caption)}<figcaption>{escape(caption)}</figcaption></figure>"
    return ""


def _render_image(path: Path, alt_text: str) -> str:
    data = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(alt_text)}" src="data:image/png;base64,{data}">'


def _count_finished(results: list[Result]) -> int:
    return sum(result.finished for result in results)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
