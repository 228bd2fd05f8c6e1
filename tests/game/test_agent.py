import numpy as np
import pytest
import torch
from helpers import make_config, train_game

import lsr_lightning
from lsr_lightning.errors import InputError
from lsr_lightning.game.agent_builder import build_agent


@torch.no_grad()
def compute_learner_action(player, obs):
    state = player.encoder(obs, torch.zeros(len(obs), dtype=torch.int64))
    return player.algorithms[0].actor(state)


def test_collector_learner_and_loaded_agent_compute_same_action():
    overrides = "learner.precision=fp32 forward.noiseless=1 method=sac"
    game = train_game(overrides)
    loaded_agent = lsr_lightning.load(lsr_lightning.train(*overrides.split(), task="point", preset="smoke"))
    step = game.worker.collector.rollout()[:, 0]
    expected = compute_learner_action(game.players["forward"], step["observation"])
    torch.testing.assert_close(step["action"], expected)
    np.testing.assert_allclose(loaded_agent.act(step["observation"].numpy()), expected, atol=1e-6)


def test_act_selects_policy_of_named_player():
    game = train_game(
        "method=r3l players=[reset,recovery,forward] other_players.recovery.rewards=[reach] "
        "other_players.recovery.turn=10 learner.precision=fp32 steps=600"
    )
    restored_agent = build_agent(game.config)
    restored_agent.load_state_dict(game.agent.state_dict())
    obs = torch.randn(5, 4)
    for name, player in game.players.items():
        assert player.algorithms[0].update_count > 0
        expected = compute_learner_action(player, obs)
        np.testing.assert_allclose(game.agent.act(obs.numpy(), player=name), expected, atol=1e-6)
        np.testing.assert_allclose(restored_agent.act(obs.numpy(), player=name), expected, atol=1e-6)
    np.testing.assert_array_equal(game.agent.act(obs.numpy()), game.agent.act(obs.numpy(), player="forward"))


@pytest.mark.parametrize(("player", "message"), [("recovery", "no recovery policy"), ("reset", "depends on a skill")])
def test_act_rejects_unknown_or_skill_conditioned_player(player, message):
    with pytest.raises(InputError, match=message):
        build_agent(make_config()).act(np.zeros(4), player=player)


def test_start_frame_skill_is_invariant_to_initial_pose():
    agent = build_agent(make_config("task=ant"))
    initial_states = agent.task.get_skill_eval_states()
    world = agent.task.world(3)
    world.place(np.arange(3), initial_states)
    for _ in range(5):
        action = agent.skill(4, world.observe(), initial_states)
        np.testing.assert_allclose(action, np.tile(action[0], (3, 1)), atol=1e-3)
        world.step(action)
    assert not np.allclose(action, agent.skill(5, world.observe(), initial_states), atol=1e-3)


def test_agent_accepts_single_observation_or_batch(smoke_run):
    agent = lsr_lightning.load(smoke_run)
    obs = np.random.default_rng(0).normal(size=(5, 4))
    assert agent.num_skills == 10
    assert agent.act(obs[0]).shape == (2,)
    assert agent.act(obs).shape == (5, 2)
    assert agent.act(obs[:0]).shape == (0, 2)
    np.testing.assert_allclose(agent.act(obs)[3], agent.act(obs[3].tolist()), atol=1e-6)
    np.testing.assert_allclose(agent.skill(np.arange(5), obs, obs[0])[3], agent.skill(3, obs[3], obs[0]), atol=1e-6)


@pytest.mark.parametrize(
    ("z", "obs", "message"),
    [
        (10, np.zeros(4), "z must be an integer from 0 to 9"),
        (-1, np.zeros(4), "z must be"),
        (1.5, np.zeros(4), "z must be"),
        (0, np.zeros(5), "point observes 4 values"),
        (0, np.full(4, np.nan), "NaN"),
        ([0, 1], np.zeros((3, 4)), "batch sizes differ"),
    ],
)
def test_skill_rejects_invalid_input(z, obs, message):
    with pytest.raises(InputError, match=message):
        build_agent(make_config()).skill(z, obs, np.zeros(4))


def test_bearing_embedding_is_skill_direction_in_robot_frame():
    config = make_config("task=ant reset.code=bearing reset.skills=4")
    agent = build_agent(config)
    view = torch.tensor(agent.task.make_rest_states(np.zeros((2, 2)), np.array([0, np.pi / 2]))).float()
    state = agent.policies["reset"].encoder(view, torch.tensor([1, 1]))
    torch.testing.assert_close(state[:, -2:], torch.tensor([[0.0, 2], [2, 0]]))
