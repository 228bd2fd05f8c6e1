"""The base class of MuJoCo tasks, and the simulator that steps all of their envs in one batch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch

from lsr_lightning.tasks.contract import Array, Outcome, Task, World
from lsr_lightning.tasks.mujoco.log import disable_log_file

_DIVERGENCE_WARNINGS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]
_PERSISTENT_FLAGS = int(mujoco.mjtEnableBit.mjENBL_SLEEP) | int(mujoco.mjtEnableBit.mjENBL_IPC)


class SimulatorStep(NamedTuple):
    """One transition of all N envs, from which `SimulatedTask.reward` is computed."""

    before: Array  # the observation, [N, D]
    action: Array  # clipped to `control_range`, [N, A]
    after: Array  # the next observation, [N, D]
    failed: Array  # [N]
    batch: Batch  # the simulation state after the step


class SimulatedTask(Task):
    """A task that MuJoCo simulates. By default the observation is qpos and qvel, and the action is ctrl."""

    substeps: int  # physics steps of the exact model in one control step
    keyframe = -1  # supplies the part of an initial state that an observation lacks; -1 is the model's default
    output_fields: Sequence[str] = ()  # the derived fields of `MjData` that a batch copies out after each step
    observes_positions = False  # whether `read` needs `output_fields` that are current, at the cost of more kinematics

    @abstractmethod
    def spec(self) -> mujoco.MjSpec:
        """Returns a new specification of the model, which the caller may modify."""

    @abstractmethod
    def reward(self, step: SimulatorStep) -> Array:
        """Returns the reward of each env, [N]."""

    def failed(self, obs: Array) -> Array:
        """Returns whether each row of `obs` [N, D] is terminal and needs an intervention."""
        return np.zeros(len(obs), bool)

    def detect_failure(self, obs: Array, batch: Batch) -> Array:
        """`failed`, for a rule that also needs what an observation lacks, such as contacts."""
        return self.failed(obs)

    def read_step_info(self, batch: Batch) -> dict[str, Array]:
        """Implements `World.get_step_info`."""
        return {}

    def get_goal_markers(self, batch: Batch, env_index: int) -> tuple[list[Array], float]:
        """Returns the positions [3] at which a video draws a sphere, and its radius."""
        return [], 0.0

    @property
    def control_range(self) -> Array:
        """The bounds to which the simulator clips actions. They contain `action_range`."""
        return self.action_range

    def simplify_physics(self, spec: mujoco.MjSpec) -> None:
        """Modifies `spec` to trade accuracy for speed. If its timestep changes, the control period is preserved."""
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST

    def read(self, batch: Batch) -> Array:
        """Returns the observations [N, D] of the state in `batch`."""
        return np.concatenate([batch.qpos, batch.qvel], axis=1)

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        """The inverse of `read`: sets the state of the envs `env_indices`, which have just been reset, from `obs`."""
        qpos, qvel = np.split(obs, [batch.model.nq], axis=-1)
        batch.qpos[env_indices] = qpos
        batch.qvel[env_indices] = qvel

    def control(self, batch: Batch, action: Array) -> None:
        """Sets `batch.ctrl` from `action` [N, A], once for each control step."""
        batch.ctrl[:] = action

    def world(self, robots: int, threads: int = 1, exact: bool = True) -> World:
        return self.make_simulator(self.spec(), robots, threads, exact)

    def make_simulator(self, spec: mujoco.MjSpec, num_envs: int, threads: int, exact: bool = True) -> World:
        period = self.substeps * spec.option.timestep
        if not exact:
            self.simplify_physics(spec)
        disable_log_file()
        model = spec.compile()
        # Sleep, IPC and plugins keep state outside mjSTATE_INTEGRATION, so each simulation needs its own MjData.
        is_persistent = bool(model.opt.enableflags & _PERSISTENT_FLAGS or model.nplugin)
        batch = Batch(model, num_envs, min(threads, num_envs), is_persistent)
        for field in self.output_fields:
            batch.bind(field)
        return MujocoSimulator(self, batch, period)


class MujocoSimulator(World):
    """Each `step` advances `batch` by `period` seconds."""

    def __init__(self, task: SimulatedTask, batch: Batch, period: float) -> None:
        self.task = task
        self.batch = batch
        self.period = period
        self.substeps = round(period / batch.model.opt.timestep)
        self.stage = (mujoco.mjtStage.mjSTAGE_POS if task.observes_positions else mujoco.mjtStage.mjSTAGE_NONE).value

    def place(self, ids: Array, obs: Array) -> None:
        self.batch.reset(ids, self.task.keyframe, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.task.write(self.batch, ids, obs)
        self._update_positions(ids)

    def observe(self) -> Array:
        return self.task.read(self.batch)

    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        # MuJoCo resets a simulation that diverges, and reports it only in these counters.
        self.batch.warning[:, _DIVERGENCE_WARNINGS] = 0
        obs = self.observe()
        action = action.clip(*self.task.control_range)
        self.task.control(self.batch, action)
        self.batch.step(ids, self.substeps, stage=self.stage)
        next_obs = self.observe()

        diverged = self.batch.warning[:, _DIVERGENCE_WARNINGS, 1].any(axis=1)
        diverged |= ~(np.abs(next_obs) < mujoco.mjMAXVAL).all(axis=1)  # also true for NaN
        next_obs[diverged] = self.task.home
        failed = self.task.detect_failure(next_obs, self.batch) & ~diverged
        reward = self.task.reward(SimulatorStep(obs, action, next_obs, failed, self.batch))
        return Outcome(next_obs, np.where(diverged, 0, reward), failed, diverged)

    def get_step_info(self) -> dict[str, Array]:
        return self.task.read_step_info(self.batch)

    def state_dict(self) -> dict[str, Any]:
        return {"physics": torch.tensor(self.batch.state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batch.state[:] = np.asarray(state["physics"])
        self._update_positions(None)

    def _update_positions(self, env_indices: Array | None) -> None:
        if self.task.observes_positions:
            self.batch.forward(env_indices, stage=self.stage)
