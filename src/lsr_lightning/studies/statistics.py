"""Aggregates metrics over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import t as student_t

from lsr_lightning.studies.results import Result

DEFAULT_THRESHOLDS = {"success": 0.9, "pose_distance": 0.3, "skill_reach": 3.0}
_LOWER_IS_BETTER = ("pose_distance", "final_distance", "position_error", "yaw_error", "episode_steps", "flipped")


class Estimate(NamedTuple):
    mean: float
    low: float | None  # a single seed gives no confidence interval
    high: float | None
    seed_count: int
    values: tuple[float, ...]  # one for each seed


def estimate_mean(values: ArrayLike) -> Estimate:
    """Returns the mean of `values` [seeds], with its 95% Student's t confidence interval."""
    sample = np.asarray(values, float)
    count = len(sample)
    if count < 2:
        return Estimate(float(sample[0]), None, None, 1, (float(sample[0]),))
    mean = float(sample.mean())
    margin = 0.0
    if np.ptp(sample):  # the std of equal values may have a rounding error
        margin = float(student_t.ppf(0.975, count - 1) * sample.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - margin, mean + margin, count, tuple(sample.tolist()))


def aggregate_curve(results: list[Result], metric: str) -> list[tuple[float, Estimate]]:
    """Returns (steps, estimate) at each evaluation of the longest run, interpolating the runs that cover that step."""
    curves = []  # each [evaluations, 2], with the columns steps and value
    for result in results:
        points = [
            (evaluation["steps"], evaluation[metric]) for evaluation in result.evaluations if metric in evaluation
        ]
        if points:
            curves.append(np.array(points))
    if not curves:
        return []

    longest_curve = max(curves, key=lambda curve: curve[-1, 0])
    estimates = []
    for steps in longest_curve[:, 0]:
        # The 2% tolerance is for transfer runs, which end on a decision boundary, each slightly short of `steps`.
        covering_curves = [curve for curve in curves if 0.98 * curve[0, 0] <= steps <= 1.02 * curve[-1, 0]]
        values = [np.interp(steps, curve[:, 0], curve[:, 1]) for curve in covering_curves]
        estimates.append((steps, estimate_mean(values)))
    return estimates


def get_comparison_symbol(metric: str) -> str:
    return "≤" if metric in _LOWER_IS_BETTER else "≥"


def get_steps_to_threshold(result: Result, metric: str, threshold: float) -> float | None:
    """Returns the steps of the first evaluation at which `metric` is at least as good as `threshold`, or None."""
    sign = -1 if metric in _LOWER_IS_BETTER else 1
    for evaluation in result.evaluations:
        if metric in evaluation and sign * evaluation[metric] >= sign * threshold:
            return evaluation["steps"]
    return None
