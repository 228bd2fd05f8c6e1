"""Estimates the duration of a training run from a few timed iterations."""

import copy
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from lsr_lightning.config.schema import FORWARD_PLAYER, TrainConfig
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.game.update_schedule import get_update_rate
from lsr_lightning.rewards.term import Experience
from lsr_lightning.tasks.contract import Array, Outcome, Task, World
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask
from lsr_lightning.utils.cpu import use_single_torch_thread

_UPDATE_COUNT = 16
_TURN_STEPS = 20
_MIN_BUFFER_SIZE = 10_000
_PHYSICS_SECONDS = 0.5


class _RecordedWorld(World):
    """Replays recorded steps, so that acting and learning can be timed without moving a robot."""

    def __init__(self, recording: Outcome, num_envs: int, task: Task) -> None:
        self.recording = recording
        self.step_info = {key: np.zeros((num_envs, size)) for key, size in task.step_info_sizes.items()}
        self.step_indices = np.arange(num_envs)

    def place(self, ids: Array, obs: Array) -> None:
        pass

    def observe(self) -> Array:
        return self.recording.obs.take(self.step_indices, axis=0, mode="wrap")

    def get_step_info(self) -> dict[str, Array]:
        return self.step_info

    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        self.step_indices += 1
        reward = self.recording.reward.take(self.step_indices, mode="wrap")
        all_false = np.zeros(len(self.step_indices), bool)
        return Outcome(self.observe(), reward, failed=all_false, broken=all_false)


def estimate_training_seconds(module: ResetGame, recording: Outcome, step_seconds: float) -> float:
    """Returns the wall time of physics, acting, learning and evaluation.

    Args:
        recording: Consecutive steps of one env.
        step_seconds: The mean duration of one of those steps.
    """
    config = module.config
    task = module.task
    core_count = module.core_count
    if isinstance(task, SimulatedTask):
        step_seconds = _time_physics(task, config.robots, config.exact_physics)
    has_parallel_physics = isinstance(task, SimulatedTask) or config.vector_env == "async"
    physics_core_count = min(core_count, config.robots) if has_parallel_physics else 1

    # These durations are per env step of one rank.
    acting_seconds, update_seconds = _time_players(module, recording)
    learning_seconds = [
        seconds * get_update_rate(config, name) * config.world_size for name, seconds in update_seconds.items()
    ]
    collection_seconds = step_seconds / physics_core_count + acting_seconds
    if config.control_hz:
        collection_seconds = max(collection_seconds, 1 / (config.control_hz * config.robots))
    if config.overlap:
        physics_cpu_seconds = 0.0 if config.control_hz else step_seconds
        cpu_seconds = sum(learning_seconds) + acting_seconds + physics_cpu_seconds
        wall_seconds = max(collection_seconds, *learning_seconds, cpu_seconds / core_count)
    else:
        wall_seconds = collection_seconds + max(*learning_seconds, sum(learning_seconds) / core_count)

    evaluation_seconds = _count_evaluation_steps(module) * step_seconds / physics_core_count
    return wall_seconds * config.steps / config.world_size + evaluation_seconds


def _count_evaluation_steps(module: ResetGame) -> int:
    config = module.config
    task = module.task
    if not config.eval:
        return 0
    step_count = 0
    if FORWARD_PLAYER in config.players:
        step_count += len(task.get_eval_initial_states()) * config.limit_eval_steps(task.trial_steps)
    skill_states = task.get_skill_eval_states()
    if skill_states is not None:
        step_count += len(skill_states) * module.agent.num_skills * config.limit_eval_steps(task.skill_eval_steps)
    evaluation_count = 2  # the final evaluation, and that of the idle policy
    if config.eval_every:
        evaluation_count += (config.steps - 1) // config.eval_every
    return step_count * evaluation_count


def _time_physics(task: Task, num_envs: int, exact: bool) -> float:
    """Returns the seconds per env step on one core, in a batch of `num_envs`."""
    rng = np.random.default_rng(0)
    low, high = task.action_range
    with closing(task.world(num_envs, exact=exact)) as world:
        world.place(np.arange(num_envs), np.tile(task.home, (num_envs, 1)))
        step_count = 0
        seconds = 0.0
        start_time = time.monotonic()
        while seconds < _PHYSICS_SECONDS:
            world.step(rng.uniform(low, high, (num_envs, task.action_size)))
            step_count += num_envs
            seconds = time.monotonic() - start_time
    return seconds / step_count


def _time_players(original: ResetGame, recording: Outcome) -> tuple[float, dict[str, float]]:
    """Returns the seconds of acting per env step, and the seconds per update of each player."""
    task = copy.copy(original.task)
    task.make_training_world = lambda count, *_: _RecordedWorld(recording, count, task)  # type: ignore[method-assign]
    task.draw_goals = original.task.draw_goals  # type: ignore[method-assign]
    goal_examples = getattr(original.objective, "examples", None)
    module = ResetGame(_make_timing_config(original.config), task, goal_examples, original.components.input_data)
    with use_single_torch_thread(), closing(module):
        module.setup_rollout()
        start_time = time.monotonic()
        module.training_step()
        module.training_step()
        acting_seconds = (time.monotonic() - start_time) / module.env_steps
        update_seconds = {name: _time_update(module, name) for name in module.config.scheduled_players}
    return acting_seconds, update_seconds


def _time_update(module: ResetGame, name: str) -> float:
    """Returns the seconds per update of the player `name`."""
    player = module.players[name]
    generator = module.generators[name]
    for algorithm in player.algorithms:
        algorithm.setup(module.device)  # in training, `on_train_start` calls this
    player.learn(Experience(module.replays, 1, generator), 1.0)  # not timed, because the first update allocates
    start_time = time.monotonic()
    player.learn(Experience(module.replays, _UPDATE_COUNT, generator), 1.0)
    return (time.monotonic() - start_time) / _UPDATE_COUNT


def _make_timing_config(config: TrainConfig) -> TrainConfig:
    """Returns a config under which two iterations store a turn of every player, and update no player."""
    batch_sizes = [config.get_learner_config(name).batch_size for name in config.players]
    return replace(
        config,
        reset=replace(config.reset, turn=_TURN_STEPS),
        forward=replace(config.forward, turn=_TURN_STEPS),
        other_players={name: replace(player, turn=_TURN_STEPS) for name, player in config.other_players.items()},
        turn_schedule="round_robin",
        turn_schedule_options={},
        learner=replace(config.learner, buffer_size=max(*batch_sizes, _MIN_BUFFER_SIZE), updates_per_step=1e-9),
        steps=10**9,
        warmup=0,
        collect=max(2, len(config.players)) * _TURN_STEPS,
        trainer=replace(config.trainer, devices=1, num_nodes=1, accelerator="cpu"),
        control_hz=None,
        on_intervention=None,
        safety=None,
        homing=0,
        reset_every=0,
    )
