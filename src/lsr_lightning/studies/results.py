"""The evaluations of runs, and their storage in results.csv."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lsr_lightning.errors import InputError
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.layout import RESULTS_FILE
from lsr_lightning.utils.files import write_text_atomic

_ID_COLUMNS = ["group", "label", "seed", "key"]
_COUNTER_KEYS = ("steps", "interventions", "lifetime_reward")
_HASH_PREFIX = "k"  # keeps a spreadsheet from parsing a hash such as 12e345 as a number
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


class JobId(NamedTuple):
    group: str
    label: str
    seed: int


@dataclass
class Result:
    group: str
    label: str
    seed: int
    config_hash: str
    evaluations: list[dict[str, float]]  # `steps` and the metrics of each evaluation
    finished: bool = True
    run_directory: Path | None = None

    @property
    def job_id(self) -> JobId:
        return JobId(self.group, self.label, self.seed)

    @property
    def final_steps(self) -> float:
        return self.evaluations[-1]["steps"]


def read_evaluations(run: Run) -> list[dict[str, float]]:
    """Returns each evaluation with the counters at that time, or only the last counters if `run` has none.

    Times are omitted, so that results.csv is reproducible.
    """
    evaluations = []
    counters: dict[str, float] = {}
    for record in run.read_metrics():
        is_training_record = "interventions" in record
        if is_training_record:
            counters = {key: record[key] for key in _COUNTER_KEYS if key in record}
        elif "steps" in record:
            evaluations.append(counters | {key: value for key, value in record.items() if key != "seconds"})
    if not evaluations and counters:
        return [counters]
    return evaluations


def collect_metric_names(results: Iterable[Result]) -> set[str]:
    return {name for result in results for evaluation in result.evaluations for name in evaluation} - {"steps"}


def read_results(directory: Path) -> dict[JobId, Result]:
    """Returns the contents of results.csv in `directory`, or an empty dict if there is none."""
    path = directory / RESULTS_FILE
    if not path.exists():
        return {}
    results: dict[JobId, Result] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        try:
            for row in reader:
                group, label, seed, key = (row.pop(column).strip().removeprefix("'") for column in _ID_COLUMNS)
                if not (group and label and key):
                    raise ValueError
                result = Result(group, label, int(seed), key.removeprefix(_HASH_PREFIX), [])
                evaluation = {"steps": float(row["steps"])} | {name: float(text) for name, text in row.items() if text}
                results.setdefault(result.job_id, result).evaluations.append(evaluation)
        except (KeyError, ValueError, TypeError, AttributeError, csv.Error):
            raise InputError(
                f"{path}, line {reader.line_num}, is malformed: expected comma-separated UTF-8 with the columns "
                f"{', '.join(_ID_COLUMNS)}, steps and numeric metrics"
            ) from None
    return results


def write_results(directory: Path, results: Iterable[Result]) -> None:
    """Writes results.csv in `directory`, with a row for each evaluation."""
    sorted_results = sorted(results, key=lambda result: result.job_id)
    metric_names = sorted(collect_metric_names(sorted_results))
    rows: list[Sequence[Any]] = [[*_ID_COLUMNS, "steps", *metric_names]]
    for result in sorted_results:
        for evaluation in result.evaluations:
            values = [evaluation.get(name) for name in metric_names]
            rows.append([*result.job_id, _HASH_PREFIX + result.config_hash, int(evaluation["steps"]), *values])
    write_csv(directory / RESULTS_FILE, rows)


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_csv_value, row) for row in rows)
    write_text_atomic(path, buffer.getvalue())


def _format_csv_value(value: str | float | None) -> str | int | None:
    """Prefixes a ' to text that a spreadsheet would evaluate as a formula."""
    if value is None:
        return None
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
    if float(value).is_integer():
        return int(value)
    return f"{value:.6g}"
