import numpy as np
import pytest
import torch
from helpers import make_experience, make_game, make_replay_buffer, make_reward_term, make_turn

from lsr_lightning.game.hindsight import relabel_goals, shorten_horizon_at_goals
from lsr_lightning.tasks.goal_space import GoalSpace, make_sparse_reward

GOAL_SPACE = GoalSpace(slice(0, 2), slice(2, 4), make_sparse_reward(0.1))


def make_line_turn(y, length=5):
    """Returns a turn from (0, y) to (length, y), whose goal is (-1, -2)."""
    return make_turn([[x, y, -1, -2] for x in range(length + 1)])


def sample_steps(turns, fraction, capacity=1000):
    generator = torch.Generator().manual_seed(0)
    steps = make_replay_buffer(turns, capacity).sample(4000, 1, generator, with_future=True)
    relabel_goals(steps, GOAL_SPACE, fraction, generator)
    return steps


def test_future_is_later_in_the_same_turn_across_the_buffer_end():
    steps = sample_steps([make_line_turn(y) for y in range(3)], 0, capacity=12)
    pairs = torch.stack([steps.obs[:, 0, 0], steps.future_obs[:, 0]], 1).unique(dim=0).tolist()
    assert pairs == [[x, future_x] for x in range(5) for future_x in range(x + 1, 6)]
    assert torch.equal(steps.future_obs[:, 1], steps.obs[:, 0, 1])


def test_relabeled_goals_mix_future_and_task_coordinates():
    steps = sample_steps([make_line_turn(7)], 0.8)
    goal = steps.obs[:, 0, 2:]
    is_future = goal == steps.future_obs[:, :2]
    assert (is_future | (goal == torch.tensor([-1, -2]))).all()
    assert torch.equal(steps.obs[:, 1, 2:], goal)
    assert float(is_future.all(1).float().mean()) == pytest.approx(0.8 * (0.6 + 0.4 / 4), abs=0.03)
    assert float((is_future.sum(1) == 1).float().mean()) == pytest.approx(0.8 * 0.4 / 2, abs=0.03)


def test_relabeled_reward_and_discount():
    steps = sample_steps([make_line_turn(7)], 0.8)
    shorten_horizon_at_goals(steps)
    is_at_goal = (steps.obs[:, 1, :2] == steps.obs[:, 1, 2:]).all(1)
    reward, discount = steps.compute_n_step_return(steps.reward, 0.9)
    assert is_at_goal.any()
    assert torch.equal(reward, is_at_goal.float() - 1)
    torch.testing.assert_close(discount, torch.where(is_at_goal, 0.9 * 0.7, 0.9))


def test_resting_object_gets_goals_of_other_turns():
    steps = sample_steps([make_turn([[x, x, -1, -2]] * 3) for x in range(100)], 1)
    assert float((steps.reward == 0).float().mean()) == pytest.approx(0.2 * 0.7, abs=0.03)


def test_displacement_scales_each_coordinate_by_its_rms_step():
    term = make_reward_term("skill", "task=tabletop")
    states = np.zeros((5, 12))
    states[:, 0] = [0, 0.2, 0.4, 0.6, 0.8]
    states[:, 2] = [0, 0, 0, 0, 0.2]  # an RMS step of 0.1
    experience = make_experience(reset=[make_turn(states, skill=3)])
    term.fit(experience)
    u = term.U[3]
    rewards = term(experience.replays["reset"].get_recent_steps(4))[:, 0]
    torch.testing.assert_close(rewards, torch.stack([u[0], u[0], u[0], u[0] + 2 * u[2]]), atol=0.05, rtol=0)
    torch.testing.assert_close(term.U[::2] @ term.U[1::2].T, -torch.eye(4))


def test_borrowed_steps_get_every_skill():
    game = make_game("task=tabletop reset.relabel=0")
    turns = {"reset": [make_turn(np.zeros((3, 12)), skill=2)], "forward": [make_turn(np.ones((3, 12)))]}
    steps = game.players["reset"].sample(make_experience(**turns), 400)
    is_borrowed = steps.obs[:, 0, 0] == 1
    assert steps.skill[~is_borrowed].unique().tolist() == [2]
    assert steps.skill[is_borrowed].unique().tolist() == list(range(8))


@pytest.mark.parametrize(("term", "discount"), [("task", 0.98 * 0.7), ("progress", 0.98)])
def test_horizon_at_goal_is_shorter_only_under_the_task_reward(term, discount):
    player = make_game(f"task=tabletop rewards.task.term={term}").players["forward"]
    steps = player.sample(make_experience(forward=[make_turn(np.zeros((3, 12)))]), 4)
    transitions, _ = player.score(player._transform(steps, torch.Generator()))
    assert transitions.discount.tolist() == pytest.approx([discount] * 4)
