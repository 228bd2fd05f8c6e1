"""`lsr report`: writes index.html, summary.csv and each group's figure."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.studies.discovery import discover_results
from lsr_lightning.studies.layout import slugify
from lsr_lightning.studies.plots import ResultsByLabel, list_metrics, plot_group
from lsr_lightning.studies.report_html import GENERATOR_ATTRIBUTE, Summary, render_group, render_page
from lsr_lightning.studies.results import Result, write_csv
from lsr_lightning.studies.statistics import (
    DEFAULT_THRESHOLDS,
    Estimate,
    estimate_mean,
    get_comparison_symbol,
    get_steps_to_threshold,
)
from lsr_lightning.utils.files import write_text_atomic

_SUMMARY_COLUMNS = ["group", "label", "metric", "mean", "low", "high", "seeds", "values"]


def write_report(directory: Path, output_directory: Path, thresholds: Mapping[str, float]) -> Path:
    """Reports the results under `directory`, and returns the page's path. `thresholds` updates the defaults."""
    results = discover_results(directory)
    metrics = list_metrics(results)
    for name in thresholds:
        if name not in metrics:
            raise make_unknown_name_error("metric", name, metrics)
    thresholds = {**DEFAULT_THRESHOLDS, **thresholds}
    page_path = output_directory / "index.html"
    if page_path.exists() and GENERATOR_ATTRIBUTE.encode() not in page_path.read_bytes()[:200]:
        raise InputError(f"{page_path} is not a report, and would be overwritten")
    output_directory.mkdir(parents=True, exist_ok=True)

    sections = []
    csv_rows: list[list[Any]] = [_SUMMARY_COLUMNS]
    for group, group_results in groupby(results, lambda result: result.group):
        results_by_label = {label: list(seeds) for label, seeds in groupby(group_results, lambda result: result.label)}
        summaries = {label: _summarize_results(seeds, thresholds) for label, seeds in results_by_label.items()}
        for label, summary in summaries.items():
            csv_rows += [[group, label, name, *_list_csv_values(estimate)] for name, estimate in summary.items()]
        plot_path = _save_group_plot(group, results_by_label, output_directory)
        sections.append(render_group(group, results_by_label, summaries, plot_path))
    write_csv(output_directory / "summary.csv", csv_rows)
    write_text_atomic(page_path, render_page(directory.name, sections))
    return page_path


def _summarize_results(results: list[Result], thresholds: Mapping[str, float]) -> Summary:
    """Estimates each metric's final value, and the steps to each threshold, over the finished seeds of one label."""
    finished_results = [result for result in results if result.finished]
    metrics = list_metrics(finished_results)
    summary: Summary = {}
    for name in ["steps", *metrics]:
        final_values = [result.evaluations[-1][name] for result in finished_results if name in result.evaluations[-1]]
        if final_values:
            summary[name] = estimate_mean(final_values)

    # A single, final evaluation does not show when a threshold was first met.
    has_curves = any(len(result.evaluations) > 1 for result in finished_results)
    for name in metrics:
        if has_curves and name in thresholds:
            steps_by_seed = [get_steps_to_threshold(result, name, thresholds[name]) for result in finished_results]
            step_counts = [steps for steps in steps_by_seed if steps is not None]
            row_name = f"steps to {name} {get_comparison_symbol(name)} {thresholds[name]:g}"
            summary[row_name] = estimate_mean(step_counts) if step_counts else None
    return summary


def _list_csv_values(estimate: Estimate | None) -> list[float | str | None]:
    if estimate is None:
        return [None, None, None, 0, None]
    values = ", ".join(f"{value:.6g}" for value in estimate.values)
    return [estimate.mean, estimate.low, estimate.high, estimate.seed_count, f"[{values}]"]


def _save_group_plot(group: str, results_by_label: ResultsByLabel, output_directory: Path) -> Path:
    """Saves a PNG and a PDF, and returns the path of the PNG."""
    png_path = output_directory / f"{slugify(group)}.png"
    with rc_context({"text.parse_math": False}):  # a $ in a label is literal
        figure = plot_group(results_by_label)
        figure.savefig(png_path, dpi=110)
        figure.savefig(png_path.with_suffix(".pdf"), dpi=110)
    return png_path
