import csv
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLES, get_cli_error

from lsr_lightning.cli import main
from lsr_lightning.studies.discovery import discover_results
from lsr_lightning.studies.plots import plot_group
from lsr_lightning.studies.results import Result, read_results, write_results
from lsr_lightning.studies.statistics import aggregate_curve, estimate_mean, get_steps_to_threshold


def make_result(label, seed, *values, metric="success", group="g"):
    evaluations = [{"steps": 100 * (index + 1), metric: value} for index, value in enumerate(values)]
    return Result(group, label, seed, "12e345", evaluations)


def read_summary():
    with Path("report/summary.csv").open(encoding="utf-8") as file:
        return {(row["label"], row["metric"]): row for row in csv.DictReader(file)}


class PageParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags = []
        self.texts = []

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_estimate_matches_t_table():
    # The 97.5% point of Student's t with two degrees of freedom is 4.303.
    assert estimate_mean([1, 2, 3])[:4] == pytest.approx((2, 2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5, 3), abs=1e-3)
    assert estimate_mean([3]) == (3, None, None, 1, (3,))


def test_estimate_covers_true_mean_at_three_seeds():
    intervals = [estimate_mean(sample) for sample in np.random.default_rng(0).normal(size=(2000, 3))]
    assert np.mean([interval.low < 0 < interval.high for interval in intervals]) == pytest.approx(0.95, abs=0.015)


def test_aggregate_curve_excludes_runs_that_ended_earlier():
    curve = aggregate_curve([make_result("a", 0, 0, 1, 2), make_result("a", 1, 1, 5)], "success")
    points = [(steps, estimate.mean, estimate.seed_count) for steps, estimate in curve]
    assert points == [(100, 0.5, 2), (200, 3, 2), (300, 2, 1)]


def test_steps_to_threshold_respects_metric_direction():
    assert get_steps_to_threshold(make_result("a", 0, 0.2, 0.9, 0.5), "success", 0.9) == 200
    assert (
        get_steps_to_threshold(make_result("a", 0, 0.7, 0.4, 0.3, metric="pose_distance"), "pose_distance", 0.3) == 300
    )
    assert get_steps_to_threshold(make_result("a", 0, 0.2), "success", 0.9) is None


def test_report_from_csv_writes_figures_and_escapes_names():
    name = '=HYPERLINK("x") <script>alert(1)</script> $\\frac$'
    results = [
        make_result(name, 0, 0, 1, group=name),
        make_result(name, 1, 0, 0.5, group=name),
        make_result("_b", 0, 0, 0, group=name),
    ]
    write_results(Path(), results)
    assert list(read_results(Path()).values()) == results
    assert main(["report", "."]) == 0

    rows = read_summary()
    assert [rows[f"'{name}", "success"][key] for key in ("mean", "high", "values")] == ["0.75", "3.92655", "[1, 0.5]"]
    assert [rows[label, "steps to success ≥ 0.9"]["seeds"] for label in (f"'{name}", "_b")] == ["1", "0"]
    assert sorted(path.suffix for path in Path("report").iterdir()) == [".csv", ".html", ".pdf", ".png"]

    page = PageParser()
    page.feed(Path("report/index.html").read_text(encoding="utf-8"))
    assert {name, "2 seeds", "1 of 2 seeds", "seeds: 1; 0.5", "never"} <= set(page.texts)
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert all(attributes["src"].startswith("data:") for tag, attributes in page.tags if tag == "img")


def test_report_labels_standalone_runs_and_drops_duplicate_seeds(smoke_run):
    for name, old, new in [
        ("a", "", ""),
        ("duplicate", "", ""),
        ("b", "seed: 0", "seed: 1"),
        ("c", "skills: 10", "skills: 7"),
    ]:
        config = Path(shutil.copytree(smoke_run, f"runs/{name}"), "config.yaml")
        config.write_text(config.read_text().replace(old, new))
    assert main(["report", "runs", "--out", "report"]) == 0
    seeds = {label: row["seeds"] for (label, metric), row in read_summary().items() if metric == "interventions"}
    assert seeds == {"the rest": "2", "reset.skills=7": "1"}
    assert Path("report/index.html").read_text(encoding="utf-8").count("<figure>") == 2


def test_discovery_sorts_labels_numerically():
    labels = ["k=2, lr=1e-05", "k=2, lr=0.0003", "k=2, lr=0.001", "k=10", "k=many"]
    write_results(Path(), [make_result(label, 0, 1) for label in labels])
    assert [result.label for result in discover_results(Path())] == labels


def test_discovery_distinguishes_task_file_versions():
    for seed, tolerance in enumerate([0.1, 0.2]):
        Path("t.yaml").write_text(f"model: {EXAMPLES / 'arm.xml'}\ngoal: {{elbow: 1}}\ntolerance: {tolerance}")
        assert main(["train", "task=t.yaml", "preset=smoke", "steps=40", "eval=false", f"seed={seed}"]) == 0
    assert len({result.label for result in discover_results(Path("runs"))}) == 2


def test_report_rejects_empty_directory_and_malformed_csv(capsys):
    assert "holds no run" in get_cli_error(capsys, "report", ".")
    Path("results.csv").write_text("group;label\na;b\n")
    assert "results.csv, line 2" in get_cli_error(capsys, "report", ".")


def test_plot_group_shows_final_value_of_each_seed():
    (axes,) = plot_group(
        {"a": [make_result("a", 0, 0.2), make_result("a", 1, 0.6)], "b": [make_result("b", 0, 0.6)]}
    ).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a (2 seeds)", "b (1 seed)"]
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[0.2, 0], [0.6, 0]], [[0.6, 1]]]


def test_plot_group_shows_mean_learning_curve():
    (axes,) = plot_group({"a": [make_result("a", 0, 0, 0.5), make_result("a", 1, 0.5, 1)]}).axes
    assert axes.lines[0].get_xydata().tolist() == [[100, 0.25], [200, 0.75]]
