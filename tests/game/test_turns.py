from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import StepCounterTask, make_game, train_game, train_to_end
from hypothesis import given
from hypothesis import strategies as st
from torchrl.envs import TransformedEnv
from torchrl.envs.utils import check_env_specs

from lsr_lightning.envs.task_env import TaskEnv
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.game.turn_schedule import NO_PLAYER, TurnSchedule
from lsr_lightning.game.turn_taking import TurnTaking

# 40 steps in each of 3 envs. No player is updated, because the warm-up is longer than the run.
SHORT_OVERRIDES = (
    "preset=paper robots=3 reset.turn=3 forward.turn=4 steps=120 collect=8 "
    "learner.width=8 learner.gamma=0.5 warmup=1000"
)
THIRD_PLAYER_OVERRIDES = "other_players.third.rewards=[adversary] other_players.third.turn=2"
TURN_LENGTHS = {"reset": 3, "forward": 4, "third": 2}


def get_transitions(game, player, env_index=0):
    rows = game.replays[player].data
    return rows[rows["obs"][:, 0] == env_index]


def get_step_indices(game, player, env_index=0):
    """Returns the env's step count after each stored step of `player`."""
    return get_transitions(game, player, env_index)["next_obs"][:, 1].int().tolist()


def get_turns(game, player, env_index=0):
    """Returns the first and the last step index of each stored turn."""
    rows = get_transitions(game, player, env_index)
    step_indices = rows["next_obs"][:, 1].int()
    first_steps = step_indices[rows["turn_step"] == 0].tolist()
    last_steps = step_indices[rows["remaining_steps"] == 0].tolist()
    return list(zip(first_steps, last_steps, strict=True))


def get_forward_returns(game, player, env_index=0):
    """Returns each nonzero `forward_return`, by step index."""
    returns = get_transitions(game, player, env_index)["forward_return"].tolist()
    return {
        step: value for step, value in zip(get_step_indices(game, player, env_index), returns, strict=True) if value
    }


def set_constant_actions(game, **actions):
    for player, action in actions.items():
        game.agent.policies[player].forward = lambda obs, *_, action=action: torch.full((len(obs), 2), action)


def test_envs_reset_once_and_store_each_step_once():
    task = StepCounterTask()
    game = train_game("steps=1400 collect=7", task)
    assert task.reset_calls == [[0, 1, 2, 3]]
    assert game.env_steps == 1400
    assert game.intervention_count == 0
    for env_index in range(4):
        rows = torch.cat([get_transitions(game, player, env_index) for player in game.replays])
        rows = rows[rows["obs"][:, 1].argsort()]
        assert rows["obs"][:, 1].tolist() == list(range(350))
        assert torch.equal(rows["obs"][1:], rows["next_obs"][:-1])
        assert torch.equal(rows["action"], rows["next_obs"][:, 2:])


def simulate_reference_rounds(players, env_index, terminations, divergences, step_limit=40):
    """Algorithm 1 in one env. Returns {player: [(step, forward return, remaining steps, failed)]} of whole rounds."""
    transitions = {player: [] for player in players}
    acting_players = [player for player in players for _ in range(TURN_LENGTHS[player])]
    step_count = 0
    while True:
        turns = {player: [] for player in players}
        for player in acting_players:
            step_count += 1
            if (env_index, step_count) not in divergences:
                turns[player].append(step_count)
            if (env_index, step_count) in terminations | divergences:
                break
        if step_count > step_limit:
            return transitions
        forward_return = sum(0.5**k * (100 * env_index + step) for k, step in enumerate(turns["forward"]))
        for player, steps in turns.items():
            for step in steps:
                stored_return = forward_return if player != "forward" and step == steps[-1] else 0
                transitions[player].append((step, stored_return, steps[-1] - step, (env_index, step) in terminations))


ENV_STEP_SETS = st.sets(st.tuples(st.integers(0, 2), st.integers(1, 40)), max_size=8)


@pytest.mark.parametrize("players", [pytest.param("reset,forward", marks=pytest.mark.slow), "reset,third,forward"])
@given(terminations=ENV_STEP_SETS, divergences=ENV_STEP_SETS, collect=st.sampled_from([1, 2, 4, 5, 8, 10, 40]))
def test_replay_matches_reference_rounds(players, terminations, divergences, collect):
    terminations = terminations - divergences
    overrides = f"{SHORT_OVERRIDES} {THIRD_PLAYER_OVERRIDES} players=[{players}] collect={collect}"
    game = train_game(overrides, StepCounterTask(terminations, divergences))
    assert game.intervention_count == len(terminations) + len(divergences)
    for env_index in range(3):
        reference = simulate_reference_rounds(players.split(","), env_index, terminations, divergences)
        for player, expected in reference.items():
            rows = get_transitions(game, player, env_index)
            columns = rows["next_obs"][:, 1], rows["forward_return"], rows["remaining_steps"], rows["failed"]
            assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected


def test_third_player_after_opponent_acts_in_order_and_gets_no_return():
    overrides = (
        f"{SHORT_OVERRIDES} {THIRD_PLAYER_OVERRIDES} other_players.third.rewards=[task] "
        "players=[reset,forward,third] steps=54 collect=6 warmup=0"
    )
    game = make_game(overrides, StepCounterTask())
    actions = {"reset": 0.25, "forward": 0.5, "third": 0.75}
    set_constant_actions(game, **actions)
    train_to_end(game)
    for player, action in actions.items():
        assert (game.replays[player].data["action"] == action).all()
    assert get_turns(game, "reset") == [(1, 3), (10, 12)]
    assert get_turns(game, "forward") == [(4, 7), (13, 16)]
    assert get_turns(game, "third") == [(8, 9), (17, 18)]
    first_return = 4 + 5 / 2 + 6 / 4 + 7 / 8
    second_return = 13 + 14 / 2 + 15 / 4 + 16 / 8
    assert get_forward_returns(game, "reset") == {3: first_return, 12: second_return}
    assert get_forward_returns(game, "forward") == {}
    assert get_forward_returns(game, "third") == {}


def test_opponent_option_selects_third_player_return():
    overrides = (
        f"{SHORT_OVERRIDES} players=[reset,forward,third] steps=72 "
        "other_players.third.rewards=[task] other_players.third.turn=2 rewards.adversary.options.opponent=third"
    )
    game = train_game(overrides, StepCounterTask())
    assert get_forward_returns(game, "reset") == {3: 8 + 9 / 2, 12: 17 + 18 / 2}
    assert get_forward_returns(game, "third") == {}


def test_paper_reset_reward_matches_hand_computation():
    game = train_game(SHORT_OVERRIDES, StepCounterTask())
    player = game.players["reset"]
    for parameter in player.rewards.terms["skill"].q[-1].parameters():
        parameter.data.zero_()
    batch, _ = player.score(game.replays["reset"].get_segments(torch.arange(3), 1))
    assert batch.reward.tolist() == pytest.approx([0, 0, -0.5 * (4 + 5 / 2 + 6 / 4 + 7 / 8)], abs=1e-5)
    assert batch.discount.tolist() == [0.5] * 3  # the end of a turn is not terminal


@pytest.mark.parametrize("terminations", [(), [(0, 5), (1, 33), (1, 34)]])
def test_replay_stores_skill_and_start_that_policy_received(terminations):
    def encode_skill_and_start(obs, start, skill, noise):
        return torch.stack([skill / 10, start[:, 1] / 256], 1)

    game = make_game("warmup=0 collect=7 steps=800", StepCounterTask(terminations))
    game.agent.policies["reset"].forward = encode_skill_and_start
    set_constant_actions(game, forward=-1.0)
    rows = train_to_end(game).replays["reset"].data
    assert torch.equal((rows["next_obs"][:, 2] * 10).round().long(), rows["skill"])
    assert torch.equal(rows["next_obs"][:, 3] * 256, rows["obs"][:, 1] - rows["turn_step"])
    assert torch.equal(rows["next_obs"][:, 3] * 256, rows["start"][:, 1])
    assert len(rows["skill"].unique()) == 10
    assert (game.replays["forward"].data["action"] == -1).all()


def test_skills_are_sampled_without_replacement_during_warmup():
    rows = train_game("robots=5 steps=1000 warmup=1000", StepCounterTask()).replays["reset"].data
    assert rows["skill"].bincount().tolist() == [2 * 20] * 10


def test_oracle_resets_follow_each_round_and_count_as_interventions():
    task = StepCounterTask()
    game = train_game(f"{SHORT_OVERRIDES} oracle_resets=true", task)
    assert game.intervention_count == 3 * 5
    assert len(task.reset_calls) == 1 + 5
    assert not game.replays["forward"].data["failed"].any()


def test_episodic_sac_starts_away_from_goal():
    rows = train_game("method=sac oracle_resets=true").replays["forward"].data
    assert rows["start"][:, :2].norm(dim=1).min() >= 2


def test_homing_steps_are_counted_but_not_stored():
    game = make_game(f"{SHORT_OVERRIDES} homing=2 collect=1", StepCounterTask(termination_steps=[(1, 7)]))
    has_nonzero_action = []
    while not game.is_finished:
        game.training_step()
        has_nonzero_action.append(game.worker.world.observe()[0, 2:].any())
    assert np.flatnonzero(has_nonzero_action[:11]).tolist() == [2, 3, 4, 7, 8, 9, 10]
    assert game.env_steps == 120
    assert get_step_indices(game, "reset")[:4] == [3, 4, 5, 14]
    assert get_step_indices(game, "forward")[:4] == [8, 9, 10, 11]
    assert get_transitions(game, "reset")["forward_return"][2] == 8 + 9 / 2 + 10 / 4 + 11 / 8
    # A failure during homing ends the round before the forward player's first step.
    assert get_step_indices(game, "reset", env_index=1)[:4] == [3, 4, 5, 10]
    assert get_transitions(game, "reset", env_index=1)["forward_return"][2] == 0


def test_transformed_env_matches_specs():
    game = make_game()
    task_env = TaskEnv(game.task, game.task.world(4), game.task.draw_starts)
    env = TransformedEnv(task_env, TurnTaking(game.components.schedule, num_envs=4, seed=0))
    check_env_specs(env)
    assert env.rollout(60)["player"].unique().tolist() == [0, 1]


class ScriptedStartTask(StepCounterTask):
    """Is at its initial state only at the step counts 2 and 20."""

    def compute_start_distance(self, obs):
        return 5.0 * ((obs[..., 1] != 2) & (obs[..., 1] != 20))


def test_leave_no_trace_ends_turns_aborts_and_resets():
    task = ScriptedStartTask()
    game = make_game("method=lnt robots=1 reset.turn=10 forward.turn=5 warmup=0 collect=1 steps=26", task)
    assert game.components.schedule.min_safe_q == pytest.approx(-0.7 * 10)
    while not game.is_finished:
        for network in game.players["reset"].algorithms[0].critic.networks:
            network[-1].bias.data.fill_(-20 if game.env_steps == 4 else 0)
        game.components.sync_weights()
        game.training_step()
    # The reset turns end at the initial state (2), in a timeout and a manual reset (14), and at the initial state (20).
    assert get_step_indices(game, "reset") == [1, 2, *range(5, 15), 20]
    # The first forward turn is aborted before step 5.
    assert get_step_indices(game, "forward") == [3, 4, *range(15, 20), *range(21, 26)]
    assert game.intervention_count == 1
    assert len(task.reset_calls) == 2
    batch, _ = game.players["reset"].score(game.replays["reset"].get_segments(torch.tensor([1, 11]), 1))
    assert batch.discount.tolist() == pytest.approx([0, game.config.learner.gamma])


class ScriptedSchedule(TurnSchedule):
    """Each subclass changes one rule, in env 0 at the step count `step`."""

    @dataclass
    class Options:
        step: int = 0
        player: int = 0

    def is_triggered(self, state):
        env_index, step_count = state.obs[:, :2].numpy().T
        return (env_index == 0) & (step_count == self.options.step)


class EarlyEndSchedule(ScriptedSchedule):
    def is_turn_done(self, state):
        return self.is_triggered(state)


class NextPlayerSchedule(ScriptedSchedule):
    def get_next_player(self, state):
        return np.where(self.is_triggered(state), self.options.player, super().get_next_player(state))


class ManualResetSchedule(ScriptedSchedule):
    def needs_manual_reset(self, state):
        return self.is_triggered(state)


class InterruptingSchedule(ScriptedSchedule):
    def get_interrupting_player(self, state, action):
        return np.where(self.is_triggered(state), self.options.player, NO_PLAYER)


def train_with_schedule(schedule_class, step, player=0, collect=5):
    """Takes 15 steps in each env. Checks that each player's own actions are stored, and that env 1 is round robin."""
    overrides = (
        f"{SHORT_OVERRIDES} steps=45 warmup=0 collect={collect} turn_schedule={__name__}:{schedule_class.__name__} "
        f"turn_schedule_options.step={step} turn_schedule_options.player={player}"
    )
    game = make_game(overrides, StepCounterTask())
    actions = {"reset": 0.25, "forward": 0.5}
    set_constant_actions(game, **actions)
    train_to_end(game)
    for name, action in actions.items():
        rows = game.replays[name].data
        assert (rows["action"] == action).all()
        assert (rows["next_obs"][:, 2:] == action).all()
        assert torch.equal(rows["start"][:, 1], rows["obs"][:, 1] - rows["turn_step"])
        assert not rows["failed"].any()
    assert get_turns(game, "reset", env_index=1) == [(1, 3), (8, 10)]
    assert get_turns(game, "forward", env_index=1) == [(4, 7), (11, 14)]
    return game


@pytest.mark.parametrize("schedule_class", [EarlyEndSchedule, InterruptingSchedule])
@pytest.mark.parametrize("collect", [5, 15], ids=["between_rollouts", "within_rollout"])
def test_custom_schedule_ends_turn_early(schedule_class, collect):
    game = train_with_schedule(schedule_class, step=5, collect=collect)
    assert get_turns(game, "reset") == [(1, 3), (6, 8)]
    assert get_turns(game, "forward") == [(4, 5), (9, 12)]
    assert get_forward_returns(game, "reset") == {3: 4 + 5 / 2, 8: 9 + 10 / 2 + 11 / 4 + 12 / 8}
    assert game.intervention_count == 0


def test_custom_schedule_interrupts_turn_before_first_step():
    game = train_with_schedule(InterruptingSchedule, step=3)
    assert get_turns(game, "reset") == [(1, 3), (4, 6)]
    assert get_turns(game, "forward") == [(7, 10)]
    assert get_forward_returns(game, "reset") == {6: 7 + 8 / 2 + 9 / 4 + 10 / 8}


def test_custom_schedule_selects_next_player():
    game = train_with_schedule(NextPlayerSchedule, step=7, player=1)
    assert get_turns(game, "reset") == [(1, 3)]
    assert get_turns(game, "forward") == [(4, 7), (8, 11)]


def test_custom_schedule_manual_reset_ends_turn_and_counts_as_intervention():
    game = train_with_schedule(ManualResetSchedule, step=2)
    assert get_turns(game, "reset") == [(1, 2), (7, 9)]
    assert get_turns(game, "forward") == [(3, 6), (10, 13)]
    assert game.task.reset_calls == [[0, 1, 2], [0]]
    assert game.intervention_count == 1


@pytest.mark.parametrize("schedule_class", [NextPlayerSchedule, InterruptingSchedule])
def test_custom_schedule_rejects_player_index_out_of_range(schedule_class):
    with pytest.raises(RunError, match="selected player 2; expected 0 to 1"):
        train_with_schedule(schedule_class, step=3, player=2)


def test_forward_return_requires_player_before_opponent():
    with pytest.raises(InputError, match="players must list reset before forward"):
        make_game(f"{SHORT_OVERRIDES} players=[forward,reset]")


def test_schedule_that_never_ends_round_is_reported(monkeypatch):
    monkeypatch.setattr(TurnSchedule, "get_next_player", lambda self, state: 1)
    with pytest.raises(RunError, match="turn_schedule must select player 0"):
        train_game(f"{SHORT_OVERRIDES} learner.buffer_size=16 learner.batch_size=8", StepCounterTask())
