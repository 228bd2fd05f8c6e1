"""The figures of a run. They require neither a display nor OpenGL."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import EngFormatter
from torch import Tensor

from lsr_lightning.evaluation.evaluator import EvaluationResult
from lsr_lightning.evaluation.navigation import NavigationResult
from lsr_lightning.tasks.contract import Array, Task

ResetStates = tuple[Task, Tensor, Tensor, int]  # the arguments of `plot_reset_states`

_CURVE_COLUMNS = 4
_MAX_LEGEND_ENTRIES = 24


def save_figures(
    directory: Path, result: EvaluationResult | None, history: list[dict[str, float]], reset_states: ResetStates | None
) -> list[Path]:
    """Writes each figure for which there is data as a PNG file, and returns the paths."""
    figures = {"curves": plot_learning_curves(history, list(result.metrics) if result else [])}
    if isinstance(result, NavigationResult):
        figures["paths"] = plot_navigation_trajectories(result)
    elif result:
        if result.skill_paths is not None:
            figures["skills"] = plot_skill_trajectories(result.skill_paths)
        if result.episode_metrics:
            figures["starts"] = plot_episode_metrics(result.episode_metrics)
    if reset_states:
        figures["resets"] = plot_reset_states(*reset_states)

    directory.mkdir(exist_ok=True)
    paths = []
    for name, figure in figures.items():
        path = directory / f"{name}.png"
        figure.savefig(path, dpi=110)
        paths.append(path)
    return paths


def get_skill_colors(num_skills: int) -> Array:
    """Returns RGBA values [num_skills, 4] in [0, 1]."""
    if num_skills <= 10:
        return colormaps["tab10"](np.arange(num_skills))
    return colormaps["turbo"](np.linspace(0, 1, num_skills))


def plot_skill_trajectories(paths: Array) -> Figure:
    """`paths` is [initial states, skills, time, 2], in the frame of each initial state."""
    figure = Figure((5.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for z, color in enumerate(get_skill_colors(paths.shape[1])):
        axes.plot(*paths[:, z].T, color=color, linewidth=1.3)
        axes.annotate(str(z), paths[0, z, -1] * 1.06, color=color, weight="bold", ha="center", va="center")
    limit = max(0.5, 1.15 * np.abs(paths).max())
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal", xlabel="ahead (m)", ylabel="to the left (m)")
    axes.set_title(f"Each skill for {paths.shape[2] - 1} steps, from {len(paths)} starts")
    axes.grid(alpha=0.25)
    return figure


def plot_reset_states(task: Task, skill: Tensor, obs: Tensor, num_skills: int) -> Figure:
    """Plots the final observations `obs` [N, D] of reset turns, colored by `skill` [N]."""
    figure = Figure((6.6, 5.5), layout="constrained")
    axes = figure.subplots()
    colors = get_skill_colors(num_skills)
    xy = task.position(obs)
    title = f"Where the last {len(obs)} reset turns ended"
    defines_heading = type(task).heading is not Task.heading
    if defines_heading:
        axes.quiver(*xy.T, *task.heading(obs), color=colors[skill], scale=30, width=0.004, pivot="middle")
    else:
        axes.scatter(xy[:, 0], xy[:, 1], color=colors[skill], s=12)
    if task.has_goal and not task.goal_space:
        goal = torch.tensor(task.goal)
        goal_xy = task.position(goal)
        axes.quiver(*goal_xy, *task.heading(goal), scale=15, width=0.009, pivot="middle")
        x, y = goal_xy.tolist()
        half_width = 1.1 * float((xy - goal_xy).abs().max()) + 1e-3
        axes.set(xlim=(x - half_width, x + half_width), ylim=(y - half_width, y + half_width), aspect="equal")
        title += " (black: the goal)"
    axes.set(xlabel=task.axis_labels[0], ylabel=task.axis_labels[1])
    axes.locator_params(nbins=6)
    axes.set_title(title, fontsize="medium")
    axes.grid(alpha=0.25)
    _add_skill_legend(figure, colors, skill.numpy())
    return figure


def plot_episode_metrics(episode_metrics: dict[str, Array]) -> Figure:
    """Plots a bar chart of each metric [episodes]. `success` colors the bars, and has a chart only if it is alone."""
    panels = {name: values for name, values in episode_metrics.items() if name != "success"} or episode_metrics
    title = "From each evaluation start"
    colors = None
    if "success" in episode_metrics:
        title += " (green: solved)"
        colors = np.where(episode_metrics["success"], "tab:green", "tab:red")

    figure = Figure((8, 0.6 + 2 * len(panels)), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    axes_column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (name, values) in zip(axes_column, panels.items(), strict=True):
        episode_numbers = np.arange(1, len(values) + 1)
        axes.bar(episode_numbers, values, color=colors)
        axes.set(xticks=episode_numbers, ylabel=name)
        axes.tick_params(labelsize="small")
    axes_column[-1].set_xlabel("start")
    return figure


def plot_navigation_trajectories(result: NavigationResult, episode_count: int = 8) -> Figure:
    """Plots the course and the first `episode_count` episodes, colored by the active skill."""
    figure = Figure((6.6, 5.5), layout="constrained")
    axes = figure.subplots()
    course = result.course
    colors = get_skill_colors(result.num_actions)
    for x, y, half_x, half_y in course.get_wall_boxes():
        axes.add_patch(Rectangle((x - half_x, y - half_y), 2 * half_x, 2 * half_y, color="0.8"))
    for goal in course.goals:
        axes.add_patch(Circle(goal, course.radius, facecolor="palegreen", edgecolor="darkgreen"))
    for xy, skills in zip(result.xy[:episode_count], result.skills[:episode_count], strict=True):
        segments = list(np.stack([xy[:-1], xy[1:]], axis=1))
        axes.add_collection(LineCollection(segments, colors=colors[skills], linewidths=1.5))
    axes.plot(0, 0, "k^")
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.set_title(f"{episode_count} of {len(result.xy)} episodes; success over all: {result.metrics['success']:.2f}")
    _add_skill_legend(figure, colors, result.skills[:episode_count])
    return figure


def plot_learning_curves(history: list[dict[str, float]], metric_names: list[str]) -> Figure:
    """Plots a panel for each metric with more than one record in `history`, and one for each player's reward terms."""
    panels = _group_curves(history, metric_names)
    row_count = max(1, math.ceil(len(panels) / _CURVE_COLUMNS))
    figure = Figure((13, 2.8 * row_count), layout="constrained")
    for index, (title, keys) in enumerate(panels.items()):
        axes = figure.add_subplot(row_count, _CURVE_COLUMNS, index + 1, xlabel="env steps")
        for key in keys:
            steps, values = np.array([(record["steps"], record[key]) for record in history if key in record]).T
            axes.plot(steps, values, marker="o" if len(steps) < 30 else None, markersize=3, label=key.split("/")[-1])
        if keys != [title]:
            axes.legend(fontsize="small")
        axes.set_title(title, fontsize="medium")
        axes.update_datalim([(0, 0), (0, 1 if "success" in title else 0)])
        axes.autoscale_view()
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    return figure


def _group_curves(history: list[dict[str, float]], metric_names: list[str]) -> dict[str, list[str]]:
    """Returns the metric keys of each panel, by its title."""
    record_counts = Counter(key for record in history for key in record)
    candidates = [*metric_names, "training_success", "interventions", "world/reward"]
    panels = {key: [key] for key in candidates if record_counts[key] > 1}
    for key in record_counts:
        if "/reward/" in key:
            player = key.partition("/")[0]
            panels.setdefault(f"{player} reward", []).append(key)
    return panels


def _add_skill_legend(figure: Figure, colors: Array, skills: Array) -> None:
    listed_skills = np.unique(skills)[:_MAX_LEGEND_ENTRIES]
    lines = [Line2D([], [], color=tuple(colors[z]), label=str(z)) for z in listed_skills]
    figure.legend(handles=lines, title="skill", loc="outside right upper")
