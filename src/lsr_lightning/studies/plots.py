"""The figure of one group in a report."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from lsr_lightning.studies.results import Result, collect_metric_names
from lsr_lightning.studies.statistics import aggregate_curve

ResultsByLabel = dict[str, list[Result]]  # one result for each seed

_PRIMARY_METRICS = ("success", "return", "pose_distance", "skill_distance", "skill_reach", "coverage")
_LINE_STYLES = ("-", "--", ":")  # one for each pass through the ten default colors


def plot_group(results_by_label: ResultsByLabel) -> Figure:
    """Plots learning curves, or the final values if every run has finished with a single evaluation."""
    results = [result for label_results in results_by_label.values() for result in label_results]
    metrics = list_metrics(results)
    if all(result.finished and len(result.evaluations) == 1 for result in results):
        return _plot_final_values(results_by_label, metrics)
    return _plot_learning_curves(results_by_label, metrics)


def list_metrics(results: list[Result]) -> list[str]:
    """Returns the metric names in display order: the primary metrics, then the others alphabetically."""
    names = collect_metric_names(results)
    primary_names = [name for name in _PRIMARY_METRICS if name in names]
    return primary_names + sorted(names.difference(_PRIMARY_METRICS))


def format_seed_count(count: int) -> str:
    return "1 seed" if count == 1 else f"{count} seeds"


def _plot_learning_curves(results_by_label: ResultsByLabel, metrics: list[str]) -> Figure:
    column_count = 4
    row_count = math.ceil(len(metrics) / column_count)
    label_count = len(results_by_label)
    figure = Figure((12, 2.7 * row_count + 0.25 * label_count), layout="constrained")
    styles: list[dict[str, Any]] = [
        {"color": f"C{index}", "linestyle": _LINE_STYLES[index // 10 % len(_LINE_STYLES)]}
        for index in range(label_count)
    ]
    for index, metric in enumerate(metrics):
        axes = figure.add_subplot(row_count, column_count, index + 1, xlabel="env steps", title=metric)
        for style, results in zip(styles, results_by_label.values(), strict=True):
            _plot_curve(axes, results, metric, style)
        axes.set_xlim(0, 1.05 * axes.dataLim.x1)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, _format_labels(results_by_label), loc="outside lower center", frameon=False)
    return figure


def _plot_curve(axes: Axes, results: list[Result], metric: str, style: dict[str, Any]) -> None:
    """The band is the range over seeds: with three seeds, a 95% confidence interval would fill the panel."""
    curve = aggregate_curve(results, metric)
    if not curve:
        return
    steps, estimates = zip(*curve, strict=True)
    means = [estimate.mean for estimate in estimates]
    minima = [min(estimate.values) for estimate in estimates]
    maxima = [max(estimate.values) for estimate in estimates]
    edge_width = 0 if len(steps) > 1 else 6  # the band of a single point has no area
    axes.plot(steps, means, marker="o", markersize=3, **style)
    axes.fill_between(steps, minima, maxima, color=style["color"], alpha=0.2, linewidth=edge_width)


def _plot_final_values(results_by_label: ResultsByLabel, metrics: list[str]) -> Figure:
    """Each panel has a row for each label, and a dot for each seed."""
    column_count = 5
    row_count = math.ceil(len(metrics) / column_count)
    label_count = len(results_by_label)
    figure = Figure((14, row_count * (1.2 + 0.3 * label_count)), layout="constrained")
    for index, metric in enumerate(metrics):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=metric, ylim=(label_count - 0.5, -0.5))
        for label_index, results in enumerate(results_by_label.values()):
            values = [result.evaluations[0][metric] for result in results if metric in result.evaluations[0]]
            axes.plot(values, [label_index] * len(values), "o", color=f"C{label_index}", alpha=0.6)
        is_first_column = index % column_count == 0
        axes.set_yticks(range(label_count), _format_labels(results_by_label) if is_first_column else [])
        axes.grid(alpha=0.25)
    return figure


def _format_labels(results_by_label: ResultsByLabel) -> list[str]:
    return [f"{label[:120]} ({format_seed_count(len(results))})" for label, results in results_by_label.items()]
