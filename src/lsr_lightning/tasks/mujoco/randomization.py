"""Disturbs a walker's simulation during training, as hardware would."""

from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from lsr_lightning.tasks.contract import Array, Outcome, World
from lsr_lightning.tasks.mujoco.robot_options import HardwareOptions
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator
from lsr_lightning.utils.tensors import to_arrays, to_tensors

# Standard deviations at `noise: 1`.
_ORIENTATION_NOISE = 0.02  # rad
_JOINT_ANGLE_NOISE = 0.01  # rad
_ANGULAR_VELOCITY_NOISE = 0.1  # rad/s
_JOINT_VELOCITY_NOISE = 0.5  # rad/s


class RandomizedSimulator(World):
    """Adds sensor noise, pushes, action delay, and random masses, friction and gains to `simulator`.

    Args:
        delay_index: The column of `userdata` from which the task reads each env's delay.
    """

    def __init__(self, simulator: MujocoSimulator, options: HardwareOptions, delay_index: int) -> None:
        self.simulator = simulator
        self.batch = simulator.batch
        self.options = options
        self.delay_index = delay_index
        num_envs, observation_size = simulator.observe().shape
        model = self.batch.model
        self.noise_std = np.zeros(observation_size)
        self.noise_std[4:7] = _ORIENTATION_NOISE  # the axes of a rotation vector
        self.noise_std[7 : model.nq] = _JOINT_ANGLE_NOISE
        self.noise_std[model.nq + 3 : model.nq + 6] = _ANGULAR_VELOCITY_NOISE
        self.noise_std[model.nq + 6 : model.nq + model.nv] = _JOINT_VELOCITY_NOISE
        self.samples: dict[str, Array] = {
            "noise": np.zeros((num_envs, observation_size)),
            "delay": np.zeros(num_envs),
            "mass": np.ones((num_envs, 1)),
            "friction": np.ones((num_envs, 1)),
            "gains": np.ones((num_envs, len(model.actuator_gainprm))),
        }
        self.seed(0)

    def seed(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, 1])  # the env samples initial states from `seed` alone

    def place(self, ids: Array, obs: Array) -> None:
        self.simulator.place(ids, obs)
        self._sample_parameters(ids)

    def observe(self) -> Array:
        return self._add_noise(self.simulator.observe())

    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        probability = self.simulator.period / self.options.interval
        is_sampled, is_pushed = self.rng.random((2, len(action))) < probability
        self._sample_parameters(np.flatnonzero(is_sampled))
        self.batch.qvel[is_pushed, :2] += self.options.push * self.rng.uniform(-1, 1, (is_pushed.sum(), 2))
        self.batch.userdata[:, self.delay_index] = self.samples["delay"]
        outcome = self.simulator.step(action, ids)
        self.samples["noise"] = self.options.noise * self.noise_std * self.rng.standard_normal(outcome.obs.shape)
        return outcome._replace(obs=self._add_noise(outcome.obs))

    def get_step_info(self) -> dict[str, Array]:
        return self.simulator.get_step_info()

    def state_dict(self) -> dict[str, Any]:
        return self.simulator.state_dict() | {"samples": to_tensors(self.samples), "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.samples = to_arrays(state["samples"])
        self.rng.bit_generator.state = state["rng"]
        self._apply_parameters(np.arange(self.batch.nsim))
        self.simulator.load_state_dict(state)

    def _add_noise(self, obs: Array) -> Array:
        if not self.options.noise:
            return obs
        noise = self.samples["noise"]
        noisy_obs = obs + noise
        orientation = Rotation.from_quat(obs[:, 3:7], scalar_first=True) * Rotation.from_rotvec(noise[:, 4:7])
        noisy_obs[:, 3:7] = orientation.as_quat(scalar_first=True)
        return noisy_obs

    def _sample_parameters(self, env_indices: Array) -> None:
        if not len(env_indices):
            return
        self.samples["delay"][env_indices] = self.rng.integers(self.options.delay + 1, size=len(env_indices))
        for key in ("mass", "friction", "gains"):
            change = self.rng.uniform(-1, 1, self.samples[key][env_indices].shape)
            self.samples[key][env_indices] = 1 + getattr(self.options, key) * change
        self._apply_parameters(env_indices)

    def _apply_parameters(self, env_indices: Array) -> None:
        batch = self.batch
        model: mujoco.MjModel = batch.model
        if self.options.friction:
            for field, columns in [("geom_friction", slice(1)), ("pair_friction", slice(2))]:
                friction = getattr(model, field)[:, columns]
                batch.expand(field)[:, :, columns] = self.samples["friction"][:, :, None] * friction
        if self.options.gains:
            for field in ("actuator_gainprm", "actuator_biasprm"):
                batch.expand(field)[:, :, :3] = self.samples["gains"][:, :, None] * getattr(model, field)[:, :3]
        if self.options.mass:
            factor = np.where(model.body_rootid == model.jnt_bodyid[0], self.samples["mass"], 1)
            batch.expand("body_mass")[:] = factor * model.body_mass
            batch.expand("body_inertia")[:] = factor[:, :, None] * model.body_inertia
            batch.set_const(env_indices)
