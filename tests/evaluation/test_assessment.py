"""The summary's findings, and the model name that follows from them."""

import pytest
from helpers import make_config

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.evaluation.assessment import assess_run
from lsr_lightning.evaluation.task_evaluation import evaluate_agent
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.agent_builder import build_agent


def test_summary_shows_idle_metrics_and_findings(capsys):
    assert main(["train", "task=point", "preset=smoke", "steps=40"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["trained", "do", "nothing"]
    idle_metrics = {line[0]: line[2] for line in lines if len(line) == 3}
    assert [idle_metrics[key] for key in ("success", "skill_distance", "coverage")] == ["0.00", "0.00", "1.00"]
    assert any(line[:6] == ["lsr:", "the", "task", "was", "not", "learned:"] for line in lines)
    assert lines[-2][1].startswith("models:/point-smoke-skills/")


def test_static_skills_are_registered_as_untrained(capsys, monkeypatch):
    monkeypatch.setattr(Agent, "skill", lambda self, z, obs, start: 0 * obs[:, :2])
    lsr_lightning.train(task="point", steps=6400, learner={"width": 8, "updates_per_step": 0.01})
    output = capsys.readouterr().out
    assert "the skills do not move" in output
    assert "models:/point-untrained-skills/" in output


def test_assess_run_accepts_learned_run(point_run):
    agent = lsr_lightning.load(point_run)
    assert assess_run(agent, evaluate_agent(agent), point_run.read_metrics(), 1).findings == []


@pytest.mark.parametrize(("q", "finding_count"), [(100, 0), (110, 1)])
def test_assess_run_reports_q_above_max_return(q, finding_count):
    # (0.9 + 0.1 · 2 ln 2) / (1 - 0.99) = 103.9
    history = [{"forward/reward_max": 0.9, "forward/alpha": 0.1, "forward/q": q}]
    agent = build_agent(make_config("learner.gamma=0.99"))
    assert len(assess_run(agent, None, history, 1).findings) == finding_count


@pytest.mark.parametrize(
    ("overrides", "name"),
    [("preset=fast", "point"), ("preset=fast method=diayn", "point-diayn"), ("method=r3l", "point-r3l-smoke")],
)
def test_model_name_separates_methods_and_presets(overrides, name):
    assert make_config(overrides).get_model_name() == f"{name}-skills"
