"""The scenes of `lsr video`. Each runs an agent, and yields one frame per env step."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from lsr_lightning.config.schema import FORWARD_PLAYER, RECOVERY_PLAYER, RESET_PLAYER
from lsr_lightning.errors import InputError
from lsr_lightning.evaluation.task_evaluation import RECOVERY_SECONDS, iter_rollout_steps
from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.hierarchy.skill_rollout import SkillRollout
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.camera import Camera
from lsr_lightning.tasks.mujoco.navigation import EPISODE_STEPS
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator
from lsr_lightning.tasks.mujoco.walker_task import require_walker
from lsr_lightning.visualization.plots import get_skill_colors
from lsr_lightning.visualization.rendering import add_caption, open_renderer, tile_images

_FRAME_WIDTH = 480
_TILE_WIDTH = 192
_MAX_SKILLS = 36
_MAX_PUSH_SECONDS = 1.5
_PUSH_ROLL_RATE = 8.0  # rad/s
_PLAYER_COLORS = {RESET_PLAYER: (0.8, 0.1, 0.1), FORWARD_PLAYER: (0.0, 0.5, 0.0)}
_OTHER_PLAYER_COLOR = (0.1, 0.2, 0.8)


class VideoFrame(NamedTuple):
    seconds: float  # of simulated time since the previous frame
    render: Callable[[], Array]  # lazy, so that skipped frames cost nothing; valid until the scene advances


Scene = Generator[VideoFrame, None, None]


def render_skills(agent: Agent) -> Scene:
    """Shows a grid of the skills, each starting from the task's `home`."""
    if not agent.num_skills:
        raise InputError(f"method={agent.config.method} trains no skills")
    skill_count = min(agent.num_skills, _MAX_SKILLS)
    column_count = skill_count if skill_count <= 4 else math.ceil(math.sqrt(2 * skill_count))
    colors = get_skill_colors(agent.num_skills)
    with open_renderer(agent.task, np.tile(agent.task.home, (skill_count, 1)), _TILE_WIDTH) as renderer:

        def render_grid() -> Array:
            tiles = [add_caption(renderer.render(z), f"skill {z}", colors[z]) for z in range(skill_count)]
            return tile_images(tiles, column_count)

        policy = partial(agent.skill, np.arange(skill_count), start=renderer.world.observe())
        for _ in iter_rollout_steps(renderer.world, policy, agent.task.skill_eval_steps):
            yield VideoFrame(renderer.step_seconds, render_grid)


def render_round(agent: Agent, skill: int) -> Scene:
    """Shows one full turn of each player. The reset player runs `skill`, and other players their first skill."""
    task = agent.task
    # Without a reset player to move the robot, the forward player could start at its goal.
    initial_state = task.home if agent.num_skills else task.get_eval_initial_states()[0]
    with open_renderer(task, np.array([initial_state]), _FRAME_WIDTH) as renderer:

        def render_turn(player: str) -> Array:
            text = f"{player} player, skill {skill}" if player == RESET_PLAYER else f"{player} player"
            color = _PLAYER_COLORS.get(player, _OTHER_PLAYER_COLOR)
            return add_caption(renderer.render(0), text, np.array(color))

        for player in agent.config.scheduled_players:
            policy = partial(_compute_player_action, agent, player, skill, renderer.world.observe())
            for state in iter_rollout_steps(renderer.world, policy, agent.config.get_player_config(player).turn):
                yield VideoFrame(renderer.step_seconds, partial(render_turn, player))
                if state.done.all():
                    return


def render_recovery(agent: Agent) -> Scene:
    """Shows the robot being pushed over, getting up, and walking to the goal if it has a forward player."""
    task = require_walker(agent.task, "the scene `recovery`")
    agent.recover(task.home)  # raises if there is no such player
    obs = task.get_eval_initial_states()[:1]
    is_fallen = False
    with open_renderer(task, obs, _FRAME_WIDTH) as renderer:

        def render_player(player: str) -> Array:
            color = _PLAYER_COLORS.get(player, _OTHER_PLAYER_COLOR)
            return add_caption(renderer.render(0), f"{player} player" if player else "a push", np.array(color))

        for _ in range(round(_MAX_PUSH_SECONDS / task.period)):
            assert isinstance(renderer.world, MujocoSimulator)
            if not is_fallen:
                renderer.world.batch.qvel[0, 3] = _PUSH_ROLL_RATE
            outcome = renderer.world.step(task.idle_action[None])
            is_fallen |= bool(task.compute_up_z(torch.from_numpy(outcome.obs)) < -0.5)
            yield VideoFrame(task.period, partial(render_player, ""))

        turn_length = agent.config.get_player_config(RECOVERY_PLAYER).turn
        for step in range(1, round(2 * RECOVERY_SECONDS / task.period)):
            outcome = renderer.world.step(agent.recover(outcome.obs))
            yield VideoFrame(task.period, partial(render_player, RECOVERY_PLAYER))
            if step % turn_length == 0 and task.is_standing(torch.from_numpy(outcome.obs)):
                break
        if FORWARD_PLAYER in agent.policies and not outcome.failed[0]:
            for _ in iter_rollout_steps(renderer.world, agent.act, task.trial_steps):
                yield VideoFrame(task.period, partial(render_player, FORWARD_PLAYER))


def render_episode(agent: TransferAgent) -> Scene:
    """Shows one episode of the controller, with the remaining goals."""
    course = agent.course
    colors = get_skill_colors(agent.num_actions)
    rollout = SkillRollout(agent, 1, EPISODE_STEPS, seed=0)
    assert isinstance(rollout.world, MujocoSimulator)
    with closing(Camera(rollout.world, _FRAME_WIDTH)) as camera:
        camera.view.distance *= 2.5
        camera.view.elevation = -70

        def render_step(skill: int) -> Array:
            remaining_goals = course.goals[rollout.goal_index[0] :]
            return add_caption(camera.render(0, remaining_goals, course.radius), f"skill {skill}", colors[skill])

        while not rollout.done.all():
            z = agent.choose(rollout.obs, rollout.goal_index)
            for _ in rollout.execute_skills(z):
                yield VideoFrame(rollout.world.period, partial(render_step, z[0]))


def _compute_player_action(agent: Agent, player: str, reset_skill: int, start: Array, obs: Array) -> Array:
    """Returns the action [1, A] at `obs` [1, D], in a turn that began at `start` [1, D]."""
    return agent.skill(reset_skill if player == RESET_PLAYER else 0, obs, start, player)
