from pathlib import Path

import pytest
import torch
from boat import Boat, Harbour
from helpers import EXAMPLES, get_cli_error, make_reward_term, make_segments, train_game

import lsr_lightning
from lsr_lightning.errors import RunError
from lsr_lightning.evaluation.task_evaluation import evaluate_agent

SMALL_OVERRIDES = (
    "preset=fast learner.width=32 learner.batch_size=128 warmup=800 robots=8 reset.turn=20 forward.turn=80 steps=8000"
)


@pytest.mark.slow
def test_slider_env_is_learned():
    game = train_game(f"task=gym:slider_env:Slider-v0 task_args.target=0.5 {SMALL_OVERRIDES}")
    # The return of the do-nothing policy is about -106, and the optimal return is about -7.
    assert evaluate_agent(game.agent).metrics["return"] > -25


@pytest.mark.slow
def test_arm_task_is_learned():
    assert lsr_lightning.train(task=EXAMPLES / "arm.yaml", steps=40_000).result["success"] > 0.9


@pytest.mark.slow
def test_boat_task_is_learned_by_lsr():
    game = train_game(f"task=boat:Boat task_args.current=0.5 method=lsr {SMALL_OVERRIDES}")
    assert evaluate_agent(game.agent).metrics["success"] > 0.9


@pytest.mark.slow
def test_boat_task_is_learned_by_forward_backward():
    game = train_game(f"task=boat:Boat task_args.current=0.5 method=forward_backward {SMALL_OVERRIDES} steps=12000")
    assert evaluate_agent(game.agent).metrics["success"] > 0.9
    obs = [-2.0, 2]
    action_x, action_y = game.agent.skill(0, obs, obs)
    assert action_x > 0 > action_y  # toward the initial state, (2, 0)


def test_world_place_receives_one_row_per_env(monkeypatch):
    received_observations = []
    monkeypatch.setattr(Harbour, "place", lambda self, ids, obs: received_observations.append(obs.tolist()))
    train_game("task=boat:Boat steps=100")
    assert received_observations == [[[2, 0]] * 4]


def test_world_nan_observation_error_names_task():
    with pytest.raises(RunError, match="Boat returned nan in its observation, at index 0"):
        train_game("task=boat:Boat", Boat(current=torch.nan))


def test_world_exception_error_names_task(monkeypatch):
    monkeypatch.setattr(Harbour, "step", lambda *_: 1 / 0)
    with pytest.raises(RunError, match="Boat: step raised ZeroDivisionError"):
        train_game("task=boat:Boat")


def test_method_file_supplies_reward_term_and_features():
    method = f"method={EXAMPLES / 'restless.yaml'}"
    rewards = make_reward_term("speed", method)(make_segments([(0, 0), (0.03, 0.04), (1, 1)]))
    torch.testing.assert_close(rewards, torch.tensor([[0.05, 0.08]]))
    run = lsr_lightning.train(method, task="point", preset="smoke")
    assert any("reset/reward/speed" in record for record in run.read_metrics())
    assert lsr_lightning.load(run).policies["forward"].encoder.output_size == 5


class ForwardOnlyMethod:
    settings = {"players": ["forward"], "forward.rewards": ["task"]}  # noqa: RUF012


def test_method_class_supplies_settings(monkeypatch):
    monkeypatch.setattr("restless.ForwardOnlyMethod", ForwardOnlyMethod, raising=False)
    assert list(train_game("method=restless:ForwardOnlyMethod steps=400").players) == ["forward"]


@pytest.mark.slow
def test_transfer_solves_custom_course(point_run):
    run = lsr_lightning.transfer(task=EXAMPLES / "corner.yaml", skills=point_run, steps=50_000)
    assert run.path.name == "corner"
    assert run.result["success"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"', "", "quote a row that begins with #"), ("[8, 8]", "[0, 8]", "inside a wall"), ("S", ".", "a single `S`")],
)
def test_transfer_rejects_invalid_course(capsys, smoke_run, old, new, message):
    Path("course.yaml").write_text((EXAMPLES / "corner.yaml").read_text().replace(old, new))
    assert message in get_cli_error(capsys, "transfer", "task=course.yaml", f"skills={smoke_run.path}")
