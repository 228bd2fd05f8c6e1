"""Checks, evaluation, export and input digests with a third player, a user's algorithm and a user's schedule."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import make_config

import lsr_lightning
from lsr_lightning.errors import InputError
from lsr_lightning.evaluation.env_checker import check_env
from lsr_lightning.game.agent_builder import build_agent
from lsr_lightning.runs.export import export_onnx
from lsr_lightning.runs.inputs import compute_input_digests
from lsr_lightning.runs.loading import evaluate_source

# It has no critic, logs neither `q` nor `alpha`, and cannot update before `setup`.
ALGORITHM_SOURCE = """
import torch

from lsr_lightning.algorithms.base import Algorithm


class LinearActor(torch.nn.Linear):
    def forward(self, state, noise=None):
        action = super().forward(state)
        return (action if noise is None else action + noise).tanh()


class BehaviorCloning(Algorithm):
    def __init__(self, context, options):
        super().__init__(context, options)
        self.actor = self.build_actor(context, options)
        self.optimizer = torch.optim.SGD(self.actor.parameters(), context.lr)

    @classmethod
    def build_actor(cls, context, options):
        return LinearActor(context.state_size, context.action_size)

    def get_optimizers(self):
        return [self.optimizer]

    def setup(self, device):
        self.loss_scale = torch.ones((), device=device)

    def update(self, batch, generator):
        loss = self.loss_scale * (self.actor(batch.state) - batch.action).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.detach()}
"""
SCHEDULE_SOURCE = """
from lsr_lightning.game.turn_schedule import TurnSchedule


class Schedule(TurnSchedule):
    pass
"""
THIRD_PLAYER = "other_players.third.rewards=[task] other_players.third.turn=10"
OVERRIDES = (
    f"players=[reset,third,forward] {THIRD_PLAYER} turn_schedule=user_schedule:Schedule "
    "other_players.third.algorithm=user_algorithm:BehaviorCloning forward.algorithm=user_algorithm:BehaviorCloning"
)


@pytest.fixture(autouse=True)
def _write_user_modules(monkeypatch, tmp_path):
    (tmp_path / "user_algorithm.py").write_text(ALGORITHM_SOURCE)
    (tmp_path / "user_schedule.py").write_text(SCHEDULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for module in ("user_algorithm", "user_schedule"):
        sys.modules.pop(module, None)


def test_check_env_accepts_user_components(monkeypatch):
    monkeypatch.setattr("lsr_lightning.evaluation.env_checker._MAX_STEPS", 100)
    results = list(check_env(make_config(OVERRIDES)))
    passed_checks = [result.category for result in results if result.severity == "ok"]
    assert passed_checks == ["spaces", "values", "resets", "reward", "failures", "speed", "saving"], results


@pytest.mark.figures
@pytest.mark.slow
def test_run_with_user_components_is_evaluated_and_exported():
    run = lsr_lightning.train(*OVERRIDES.split(), task="point", preset="smoke", steps=600, tracking=False)
    assert any("third/loss" in record for record in run.read_metrics())
    assert evaluate_source(str(run.path))["final_distance"] == run.result["final_distance"]

    forward_path, _ = lsr_lightning.export(run)
    obs = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    (action,) = onnxruntime.InferenceSession(forward_path).run(None, {"obs": obs})
    np.testing.assert_allclose(action, lsr_lightning.load(run).act(obs), atol=1e-4)


def test_export_rejects_agent_without_reset_or_forward_player():
    agent = build_agent(make_config(f"players=[third] {THIRD_PLAYER}"))
    with pytest.raises(InputError, match="requires a reset or a forward player"):
        export_onnx(agent, Path("onnx"))


@pytest.mark.parametrize("module", ["user_algorithm", "user_schedule"])
def test_input_digest_changes_with_module_code(module):
    config = make_config(OVERRIDES)
    original = compute_input_digests(config, None)
    with Path(f"{module}.py").open("a") as file:
        file.write("CONSTANT = 1\n")
    current = compute_input_digests(config, None)
    assert [name for name in original if original[name] != current[name]] == [f"module {module}"]


def test_input_digests_of_frozen_skills_omit_schedule():
    assert list(compute_input_digests(make_config(OVERRIDES), None, inference_only=True)) == ["module user_algorithm"]
