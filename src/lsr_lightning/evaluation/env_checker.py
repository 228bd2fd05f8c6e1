"""`lsr check`: diagnoses a task from a few seconds of random actions in one env."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np
import torch

from lsr_lightning.config.schema import FORWARD_PLAYER, RESET_PLAYER, TrainConfig
from lsr_lightning.envs.real_time import RealTimeWrapper
from lsr_lightning.errors import InputError, RunError, wrap_user_errors
from lsr_lightning.evaluation.assessment import assess_reset_only_entries
from lsr_lightning.evaluation.time_estimate import estimate_training_seconds
from lsr_lightning.game.inputs import ignore_own_goals
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.game.update_schedule import validate_update_schedule
from lsr_lightning.tasks.contract import Array, Outcome, Task, World, validate_outcome
from lsr_lightning.tasks.goal_space import GoalSpace
from lsr_lightning.tasks.gymnasium.task import GymTask
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator, SimulatedTask
from lsr_lightning.tasks.mujoco.walker_task import WalkerTask
from lsr_lightning.utils.random_state import GlobalGenerators

_MIN_STEPS = 10
_MAX_STEPS = 2500  # more than the usual episode limits
_ROLLOUT_TIMEOUT = 5.0  # the timeout of the random rollout
_RESET_COUNT = 8
_RESTORE_STEPS = 5
_SLOW_STEP_SECONDS = 0.005
_MIN_STEPS_PER_FAILURE = 200
_SINGLE_ENV_INDEX = np.arange(1)


class CheckResult(NamedTuple):
    severity: Literal["ok", "warning", "problem"]
    category: str
    message: str


class _RandomRollout(NamedTuple):
    previous_obs: Array  # [T, D]: the observation before each step
    outcomes: Outcome  # each field has T rows
    step_seconds: float


def check_env(config: TrainConfig) -> Iterator[CheckResult]:
    """Yields the result of each check. Raises `InputError`, as `lsr train` does, if the game cannot be built."""
    module = ResetGame(config)
    task = module.task
    yield _describe_spaces(task)
    try:
        with wrap_user_errors(config.task), closing(task):
            validate_update_schedule(config, module.components)
            world = RealTimeWrapper(task.world(1), config.control_hz, module.components.intervention_callback)
            if module.components.sample_goals:
                ignore_own_goals(world.world)
            with closing(world):
                yield from _check_world(module, world)
    except (RunError, InputError) as error:
        yield CheckResult("problem", "values", f"{error}. Training would stop with this error")


def _check_world(module: ResetGame, world: RealTimeWrapper) -> Iterator[CheckResult]:
    task = module.task
    config = module.config
    world.seed(0)
    initial_obs = _sample_initial_observations(task, world, 1 if config.is_real_robot else _RESET_COUNT)
    rollout = _collect_random_rollout(task, world)

    finite_result = _check_finite(task, rollout.outcomes)
    yield finite_result
    yield _check_hidden_resets(task, rollout, initial_obs)
    for finding in assess_reset_only_entries(task, config):
        yield CheckResult("warning", "goals", finding)
    if task.goal_space and not config.vice:
        yield _check_goal_reward(task.goal_space, rollout.outcomes)
    else:
        yield _check_reward(rollout.outcomes.reward, config)
    yield _check_failure_rate(task, rollout.outcomes.failed, config.recovery)
    if finite_result.severity == "ok":
        yield _check_speed(module, rollout)
    yield _check_state_restore(task, world, config.is_real_robot)


def _sample_initial_observations(task: Task, world: World, reset_count: int) -> Array:
    observations = []
    for _ in range(reset_count):
        world.place(_SINGLE_ENV_INDEX, task.home[None])
        observations.append(world.observe()[0])
    return np.array(observations)


def _collect_random_rollout(task: Task, world: World) -> _RandomRollout:
    rng = np.random.default_rng(0)
    previous_obs = []
    outcomes = []
    start_time = time.monotonic()
    for step in range(_MAX_STEPS):
        if step >= _MIN_STEPS and time.monotonic() - start_time >= _ROLLOUT_TIMEOUT:
            break
        previous_obs.append(world.observe())
        outcomes.append(_take_random_step(task, world, rng))
    step_seconds = (time.monotonic() - start_time) / len(outcomes)
    columns = [np.concatenate(column) for column in zip(*outcomes, strict=True)]
    return _RandomRollout(np.concatenate(previous_obs), Outcome(*columns), step_seconds)


def _take_random_step(task: Task, world: World, rng: np.random.Generator) -> Outcome:
    """Takes a uniformly random action, and resets the env if that ends its episode."""
    unit_action = rng.uniform(-1, 1, (1, task.action_size)).astype(np.float32)
    action = task.rescale_action(torch.from_numpy(unit_action)).numpy()
    outcome = validate_outcome(world.step(action), 1, task.observation_size, type(task).__name__)
    outcome = outcome._replace(obs=outcome.obs.copy())  # the world may reuse its array
    if (outcome.failed | outcome.broken | outcome.truncated).any():
        world.place(_SINGLE_ENV_INDEX, task.home[None])
    return outcome


def _describe_spaces(task: Task) -> CheckResult:
    low, high = task.action_range
    message = (
        f"{task.observation_size} observed values; {task.action_size} actions, from {low.min():g} to {high.max():g}"
    )
    if isinstance(task, WalkerTask) and task.task_spec.has_joint_control:
        control = task.options.control
        message += f"; joint targets within {max(control.scale):.2g} rad of home, with kp up to {max(control.kp):.3g}"
    return CheckResult("ok", "spaces", message)


def _check_finite(task: Task, outcomes: Outcome) -> CheckResult:
    features = task.features(torch.from_numpy(outcomes.obs).float()).numpy()
    for name, values in [("observation", outcomes.obs), ("reward", outcomes.reward), ("features", features)]:
        nonfinite_indices = np.argwhere(~np.isfinite(values))
        if len(nonfinite_indices):
            first_step = nonfinite_indices[0][0] + 1
            return CheckResult("problem", "values", f"NaN or infinity in the {name}, first at step {first_step}")
    divergence_count = int(outcomes.broken.sum())
    if divergence_count:
        advice = "shorten the timestep, weaken the actuators, or give the joints armature and damping"
        return CheckResult("problem", "values", f"the simulation blew up {divergence_count} time(s); {advice}")
    return CheckResult("ok", "values", f"all finite for {len(features):,} steps")


def _check_hidden_resets(task: Task, rollout: _RandomRollout, initial_obs: Array) -> CheckResult:
    if isinstance(task, SimulatedTask) or (isinstance(task, GymTask) and task.is_builtin):
        return CheckResult("ok", "resets", "this type of task has no hidden resets")
    truncation_steps = np.flatnonzero(rollout.outcomes.truncated)
    if len(truncation_steps):
        message = f"the env truncated itself at step {truncation_steps[0] + 1}, and each truncation is an intervention"
        return CheckResult("warning", "resets", f"{message}. Remove its time limit")
    jump_steps = _find_jump_steps(rollout, initial_obs)
    if len(jump_steps):
        message = (
            f"the state jumped at step {jump_steps[0] + 1}, {len(jump_steps)} time(s) in total, as in a hidden reset"
        )
        return CheckResult("warning", "resets", f"{message}. If the env resets itself, return terminated instead")
    return CheckResult("ok", "resets", "no hidden reset detected")


def _find_jump_steps(rollout: _RandomRollout, initial_obs: Array) -> Array:
    """Returns the steps at which most of the otherwise smooth entries jump into the range of `initial_obs` [N, D]."""
    obs = rollout.outcomes.obs
    change = np.abs(obs - rollout.previous_obs) * ~rollout.outcomes.broken[:, None]
    typical_change = np.quantile(change, 0.9, axis=0)
    is_smooth = (typical_change > 0) & (typical_change < obs.std(0) / 2)
    jump_counts = (change > 5 * typical_change)[:, is_smooth].sum(1)
    jump_steps = np.flatnonzero(jump_counts >= max(1, is_smooth.sum() / 2))
    if len(initial_obs) == 1:  # the range of initial observations is unknown
        return jump_steps

    # A collision also causes a jump, but to arbitrary values.
    margin = typical_change + np.ptp(initial_obs, axis=0) / 2
    low = initial_obs.min(0) - margin
    high = initial_obs.max(0) + margin
    is_in_range = (low <= obs[jump_steps]) & (obs[jump_steps] <= high)
    return jump_steps[is_in_range[:, is_smooth].all(1)]


def _check_reward(reward: Array, config: TrainConfig) -> CheckResult:
    if config.vice:
        return CheckResult("ok", "reward", "learned from goal examples")
    task_players = [player for player in config.scheduled_players if player != RESET_PLAYER]
    terms = {config.rewards[name].term for player in task_players for name in config.get_reward_names(player)}
    if "task" not in terms:
        if FORWARD_PLAYER not in config.players:
            return CheckResult("ok", "reward", f"not used by method={config.method}")
        return CheckResult("ok", "reward", "progress toward the goal; rewards.task.term=task selects the task's reward")
    if np.ptp(reward) == 0:
        advice = "Unless the reward is sparse, nothing can be learned. Shape it, or set goal_examples=FILE"
        return CheckResult("warning", "reward", f"constant, at {reward[0]:g}. {advice}")
    return CheckResult("ok", "reward", f"from {reward.min():.3g} to {reward.max():.3g}")


def _check_goal_reward(goal_space: GoalSpace, outcomes: Outcome) -> CheckResult:
    reward = goal_space.compute_reward(*goal_space.get_goals(torch.from_numpy(outcomes.obs))).numpy()
    mismatches = np.flatnonzero(~np.isclose(reward, outcomes.reward, atol=1e-5) & ~outcomes.broken)
    if not len(mismatches):
        return CheckResult("ok", "reward", f"a function of goals of {goal_space.size} values, which may be sparse")
    index = mismatches[0]
    message = f"step returned {outcomes.reward[index]:.3g} where compute_reward gives {reward[index]:.3g}"
    return CheckResult("warning", "reward", f"{message}. Training uses the latter, unless goal_conditioned=false")


def _check_failure_rate(task: Task, failed: Array, has_recovery: bool) -> CheckResult:
    failure_count = int(failed.sum())
    message = f"{failure_count} in {len(failed):,} random steps"
    if has_recovery:
        return CheckResult("ok", "failures", f"{message}; the recovery player learns to get up from them")
    if failure_count <= len(failed) / _MIN_STEPS_PER_FAILURE:
        return CheckResult("ok", "failures", message)
    if isinstance(task, GymTask):
        advice = "Return terminated only if a manual reset is required"
    elif isinstance(task, SimulatedTask):
        advice = "Narrow the actuators' ctrlrange"
    else:
        advice = "Set failed only if a manual reset is required"
    return CheckResult("warning", "failures", f"{message}, and each is an intervention. {advice}")


def _check_speed(module: ResetGame, rollout: _RandomRollout) -> CheckResult:
    config = module.config
    minutes = estimate_training_seconds(module, rollout.outcomes, rollout.step_seconds) / 60
    message = (
        f"{1 / rollout.step_seconds:,.0f} steps/s in one env; "
        f"about {minutes:,.1f} minutes to train for steps={config.steps}"
    )
    can_use_processes = isinstance(module.task, GymTask) and config.vector_env == "sync" and config.robots > 1
    if can_use_processes and rollout.step_seconds > _SLOW_STEP_SECONDS and not config.control_hz:
        return CheckResult("warning", "speed", f"{message}; try vector_env=async")
    return CheckResult("ok", "speed", message)


def _check_state_restore(task: Task, world: RealTimeWrapper, is_real_robot: bool) -> CheckResult:
    state = world.state_dict()
    if not state:
        methods = "the env get_state and set_state" if isinstance(task, GymTask) else "the world state_dict"
        message = f"the state cannot be saved, so resuming costs an intervention. For an exact resume, give {methods}"
        return CheckResult("ok" if is_real_robot else "warning", "saving", message)
    if is_real_robot:
        return CheckResult("ok", "saving", "the state can be saved; restoring it is not tested on a real robot")
    if isinstance(world.world, MujocoSimulator) and world.world.batch.persistent:
        return CheckResult("ok", "saving", "the state can be saved; sleep, IPC and plugins may resume inexactly")

    trajectories = []
    for _ in range(2):
        rng = np.random.default_rng(1)
        with GlobalGenerators(0):
            trajectories.append(np.array([_take_random_step(task, world, rng).obs for _ in range(_RESTORE_STEPS)]))
        world.load_state_dict(state)
    if not np.array_equal(trajectories[0], trajectories[1]):
        message = "observations differ after restoring the state, which must include all simulator and RNG state"
        return CheckResult("problem", "saving", message)
    return CheckResult("ok", "saving", "a restored state goes on exactly")
