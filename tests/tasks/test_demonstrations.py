import math
from pathlib import Path

import goal_envs
import gymnasium
import numpy as np
import pytest
import torch
from helpers import (
    CHECKPOINT_EVERY_ITERATION,
    assert_nested_equal,
    copy_run_at_checkpoint,
    get_cli_error,
    load_final_state,
    make_game,
)

import lsr_lightning
from lsr_lightning.rewards.term import Experience

PENDULUM = "task=gym:Pendulum-v1"


def make_arrays():
    """Returns two episodes of Pendulum's shapes, of 3 and 2 steps."""
    observations = np.array([0, 1, 2, 10, 11], float)[:, None].repeat(3, 1)
    actions = np.array([[-2], [-1], [0], [2], [5]])
    return {
        "observations": observations,
        "actions": actions,
        "next_observations": observations + 1,
        "rewards": -np.arange(5),
    }


def test_npz_prefills_replay_as_turns():
    np.savez("demos.npz", **make_arrays())
    game = make_game(f"{PENDULUM} demonstrations=demos.npz")
    rows = game.replays["forward"].data
    assert rows["action"][:, 0].tolist() == [-1, -0.5, 0, 1, 1]
    assert rows["remaining_steps"].tolist() == [2, 1, 0, 1, 0]
    assert rows["start"][:, 0].tolist() == [0, 0, 0, 10, 10]
    assert rows["reward"].tolist() == [0, -1, -2, -3, -4]
    assert not len(game.replays["reset"])  # a demonstration has no skill


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((5, 4))}, "observations has shape (5, 4); expected (5, 3)"),
        ({"observations": np.zeros((2, 5, 3))}, "observations has shape (2, 5, 3); expected (steps, 3)"),
        ({"actions": np.zeros((4, 1))}, "actions has shape (4, 1); expected (5, 1)"),
        ({"rewards": np.zeros((5, 2))}, "rewards has shape (5, 2); expected (5,)"),
        ({"rewards": None}, "has no key 'rewards'"),
        ({"actions": None}, "has no key 'actions', only observations, next_observations, rewards"),
        ({"actions": np.array([0, 0, np.nan, 0, 0])}, "actions holds NaN or infinity, first at step index 2"),
        ({"actions": np.array(list("abcde"))}, "actions has dtype <U1"),
        ({"observations": np.array([{}] * 5)}, "observations holds Python objects"),
        ({"observations": np.zeros((0, 3))}, "has no steps"),
        ({"observations": np.zeros((2001, 3))}, "has 2,001 steps, more than learner.buffer_size=2000"),
    ],
)
def test_invalid_npz_is_rejected(capsys, changes, message):
    np.savez("demos.npz", **{key: value for key, value in (make_arrays() | changes).items() if value is not None})
    assert message in get_cli_error(capsys, "train", PENDULUM, "preset=smoke", "demonstrations=demos.npz")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("demonstrations=missing.npz", "cannot be read: No such file"),
        ("demonstrations=text.npz", "is not an .npz file"),
        ("demonstrations=missing/dataset-v0", "nor a local Minari dataset"),
        ("method=medal", "no scripted policy; give demonstrations=FILE"),
    ],
)
def test_missing_demonstrations_are_rejected(capsys, monkeypatch, setting, message):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    Path("text.npz").write_text("1,2,3")
    assert message in get_cli_error(capsys, "train", "task=point", setting)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", ["reach/test-v0", "minari/reach/test-v0"])
def test_minari_dataset_with_dict_observations(monkeypatch, source):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    positions = np.array([[0, 0], [0.1, 0], [0.2, 0]])
    episode = minari.data_collector.EpisodeBuffer(
        observations={"observation": positions, "achieved_goal": positions, "desired_goal": np.full((3, 2), [0.3, 0])},
        actions=np.array([[1, 0], [1, 0]], np.float32),
        rewards=[-1, 0],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers("reach/test-v0", [episode], gymnasium.make("Reach-v0"))
    rows = make_game(f"{goal_envs.TASK} demonstrations={source}").replays["forward"].data
    torch.testing.assert_close(rows["next_obs"], torch.tensor([[0.1, 0, 0.3, 0, 0.1, 0], [0.2, 0, 0.3, 0, 0.2, 0]]))
    assert rows["reward"].tolist() == [-1, 0]
    assert not rows["failed"].any()


def test_medal_rewards_demonstrated_states():
    game = make_game("task=tabletop method=medal rewards.demonstration_match.options.lr=0.01")
    term = game.players["reset"].rewards.terms["demonstration_match"]
    demonstrated = game.replays["reset"].get_recent_steps(1000)
    assert int(demonstrated.reward.sum()) == 12  # each episode ends at its first success

    game.replays["reset"].data["next_obs"][:, :4] = -2.8
    term.fit(Experience(game.replays, 200, torch.Generator().manual_seed(0)))
    visited = game.replays["reset"].get_recent_steps(1000)
    assert term(visited).max() < math.log(2) < term(demonstrated).median()
    probability = term.C(game.task.skill_state(visited.obs[:, 1:])).sigmoid()
    torch.testing.assert_close(term(visited), -(1 - probability).log())


def test_medal_resumes_exactly_without_file():
    np.savez("demos.npz", **make_arrays())
    settings = f"{PENDULUM} preset=smoke method=medal demonstrations=demos.npz steps=500 eval=false tracking=false"
    lsr_lightning.train(*settings.split(), "out=whole", *CHECKPOINT_EVERY_ITERATION)
    Path("demos.npz").unlink()
    lsr_lightning.resume(copy_run_at_checkpoint("whole", 1, "resumed").path)
    assert_nested_equal(load_final_state("resumed"), load_final_state("whole"))
