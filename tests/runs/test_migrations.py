"""Runs, checkpoints and registered models of earlier formats. The fixtures were written by those versions."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from lightning import Trainer

import lsr_lightning
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.runs.checkpoint import load_checkpoint
from lsr_lightning.runs.loading import evaluate_source
from lsr_lightning.runs.run_directory import Run

FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_2 = Path(__file__).parent / "format-2"
FORMAT_3 = Path(__file__).parent / "format-3"
FORMAT_4 = Path(__file__).parent / "format-4"


@pytest.mark.parametrize("kind", ["train", "transfer"])
def test_format_1_run_loads_evaluates_and_resumes(kind):
    run = Run(Path(shutil.copytree(FORMAT_1 / kind, kind)))
    agent, obs, steps = lsr_lightning.load(run), [1.0, -2, 0.5, 0], run.result["steps"]
    expected = np.loadtxt(FORMAT_1 / "actions.txt")
    np.testing.assert_allclose([agent.act(obs), agent.skill(1, obs, np.zeros(4))], expected, atol=1e-5)
    assert evaluate_source(run)["success"] == run.result["success"]
    assert lsr_lightning.resume(run, steps=2 * steps, eval=False).result["steps"] > steps


def test_format_1_gymnasium_run_evaluates_and_resumes():
    run = Run(Path(shutil.copytree(FORMAT_1 / "gym", "gym")))
    assert evaluate_source(run)["return"] == pytest.approx(run.result["return"], rel=1e-3)
    assert lsr_lightning.resume(run, steps=400).result["interventions"] == 0


def test_format_1_registered_model_predicts():
    rows = {"z": np.array([1]), "obs": np.array([[1.0, -2, 0.5, 0]]), "start": np.zeros((1, 4))}
    action = mlflow.pyfunc.load_model(str(FORMAT_1 / "model")).predict(rows)
    np.testing.assert_allclose(action[0], np.loadtxt(FORMAT_1 / "actions.txt")[1], atol=1e-5)


@pytest.mark.parametrize(("name", "skill"), [("reset", 1), ("forward", 0)])
def test_format_2_keeps_critics_and_learned_rewards(name, skill):
    """The fixture has separate skills, a goal classifier, and the terms that hold normalizers or read a critic."""
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[name]
    player = lsr_lightning.ResetGame.load_from_checkpoint(FORMAT_2 / "train.ckpt").players[name]
    obs = torch.tensor([[[1.0, -2, 0.5, 0], [1.1, -2, 0.4, 0.1]]])
    zeros = torch.zeros(1, 1)
    steps = Steps(
        obs=obs,
        view=obs,
        start=torch.zeros(1, 1, 4),
        skill=torch.tensor([skill]),
        action=torch.tensor([[0.3, -0.6]]),
        valid=~zeros.bool(),
        reward=zeros,
        forward_return=zeros,
        failed=zeros.bool(),
    )
    batch, _ = player.score(steps)
    sac = player.algorithms[-1]
    assert batch.reward.item() == pytest.approx(expected["reward"], rel=1e-4)
    assert sac.critic(batch.state, batch.action)[:, 0].tolist() == pytest.approx(expected["q"], abs=1e-6)
    assert sac.target_critic(batch.state, batch.action)[:, 0].tolist() == pytest.approx(expected["target_q"], abs=1e-6)
    assert sac.update_count == expected["updates"]


def test_format_2_keeps_each_adam_moment_with_its_weight():
    checkpoint = torch.load(FORMAT_2 / "train.ckpt")
    critic_state, actor_state = (optimizer["state"][0] for optimizer in checkpoint["optimizer_states"][-4:-2])
    critic_state["exp_avg"] = 2 * checkpoint["state_dict"]["forward_player.sac.0.critics.weights"]
    actor_state["exp_avg"] = 2 * checkpoint["state_dict"]["forward_player.sac.0.actor.weights"]
    torch.save(checkpoint, "marked.ckpt")

    sac = lsr_lightning.ResetGame.load_from_checkpoint("marked.ckpt").players["forward"].algorithms[0]
    optimizer_states = load_checkpoint(Path("marked.ckpt"))["optimizer_states"][-4:-2]
    for optimizer, state in zip(sac.get_optimizers(), optimizer_states, strict=True):
        optimizer.load_state_dict(state)
        for parameter in optimizer.param_groups[0]["params"]:
            assert torch.equal(optimizer.state[parameter]["exp_avg"], 2 * parameter)
    assert sac.actor_optimizer.state[sac.log_alpha]["step"] == sac.update_count // 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_format_2_resumes_mid_iteration_under_own_trainer():
    module = lsr_lightning.ResetGame.load_from_checkpoint(FORMAT_2 / "train.ckpt", steps=600)
    trainer = Trainer(accelerator="cpu", max_epochs=-1, logger=False, enable_checkpointing=False)
    trainer.fit(module, ckpt_path=FORMAT_2 / "train.ckpt")
    assert (trainer.global_step, module.env_steps, module.intervention_count) == (2, 600, 0)


def test_format_3_walker_keeps_its_torque_actions_and_flip_rule():
    expected = json.loads((FORMAT_3 / "expected.json").read_text())
    agent = lsr_lightning.load(FORMAT_3 / "walker.ckpt")
    obs = np.array(expected["obs"])
    np.testing.assert_allclose(agent.act(obs), expected["action"], atol=1e-4)
    world = agent.task.world(1)
    world.place(np.arange(1), obs[None])
    np.testing.assert_allclose(world.step(np.array([expected["action"]])).obs[0], expected["next_obs"], atol=1e-6)
    obs[3:7] = [0.5, 0.75**0.5, 0, 0]  # tilted by 120°
    assert not agent.task.failed(obs[None])

    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy(FORMAT_3 / "walker.ckpt", Run(Path("run")).get_checkpoint_path(60))
    assert lsr_lightning.resume("run", steps=160, tracking=False).result["steps"] == 160


def test_format_4_keeps_policy_and_return_distance_and_resumes():
    expected = json.loads((FORMAT_4 / "expected.json").read_text())
    game = lsr_lightning.ResetGame.load_from_checkpoint(FORMAT_4 / "gym.ckpt")
    np.testing.assert_allclose(game.agent.act(expected["obs"]), expected["action"], atol=1e-5)
    return_distance = game.components.schedule.T(torch.tensor(expected["distant_obs"]))
    assert return_distance.item() == pytest.approx(expected["return_distance"], rel=1e-4)

    Path("run/checkpoints").mkdir(parents=True)
    shutil.copy(FORMAT_4 / "gym.ckpt", Run(Path("run")).get_checkpoint_path(500))
    assert lsr_lightning.resume("run", steps=600).result["steps"] == 600
