"""Gymnasium envs with configurable faults.

task=gym:faulty_envs:Cart-v0 task_args.variant=NAME
task=gym:faulty_envs:FaultInjection-v0 task_args.fault=NAME
"""

import os
import random
import signal
import sqlite3
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

MODULE_STATE = SimpleNamespace(x=0.0)
STEP_LOG = []  # the resets, steps and interventions of every Cart
CREATED_ENVS = []  # every FaultInjectionEnv


def make_tensor(value):
    import torch  # a local import, so that worker processes start quickly

    return torch.tensor(value, dtype=torch.float64)


STEP_RESULTS = {
    "four_values": lambda obs, reward: (obs, reward, False, {"x": 1}),
    "swapped_info": lambda obs, reward: (obs, reward, False, {"x": 1}, False),
    "swapped_reward": lambda obs, reward: (obs, False, reward, False, {}),
    "vector_reward": lambda obs, reward: (obs, np.zeros(2), False, False, {}),
    "no_reward": lambda obs, reward: (obs, None, False, False, {}),
    "wrong_shape": lambda obs, reward: (np.zeros(3), reward, False, False, {}),
    "broadcastable_shape": lambda obs, reward: (obs[0], reward, False, False, {}),
    "lists": lambda obs, reward: [obs.tolist(), np.array([reward]), 0, np.array([False]), None],
    "tensors": lambda obs, reward: (make_tensor(obs)[:, None], make_tensor(reward), 0, 0, {}),
}


class Cart(gymnasium.Env):
    """A cart on a rail. Observes offset + scale · (x, the last action). The reward is -|x - target|."""

    def __init__(self, variant=None, scale=1.0, offset=0.0, gain_file=None, delay=0.0, signal_at=None, space=None):
        self.variant = variant
        self.scale = scale
        self.offset = offset
        self.delay = delay
        self.signal_at = signal_at
        self.gain = float(Path(gain_file).read_text()) if gain_file else 0.1
        self.state = MODULE_STATE if variant == "module_state" else SimpleNamespace(x=0.0)
        self.target = 1.0
        self.custom_rng = np.random.default_rng()
        self.database = sqlite3.connect(":memory:")  # usable only in this thread
        self.action_space = {
            "scalar": Box(-1, 1, ()),
            "matrix": Box(-1, 1, (2, 2)),
            "float64": Box(-0.1, 0.1, (1,), np.float64),
            "float16": Box(-0.1, 0.1, (1,), np.float16),
        }.get(space, Box(-1, 1, (1,)))
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        if variant == "goal":
            self.observation_space = Dict(goal=Box(-2, 2, (1,)), state=self.observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        STEP_LOG.append("reset")
        self.state.x = self.np_random.uniform(-2, 2)
        self.target = self.np_random.uniform(-1, 1) if self.variant == "goal" else 1.0
        obs = self.get_observation(0.0)
        return obs if self.variant == "bare_reset" else (obs, {})

    def step(self, action):
        assert self.action_space.contains(action), action
        self.database.execute("select 1")
        STEP_LOG.append("step")
        time.sleep(self.delay)
        is_signaled = bool(self.signal_at) and STEP_LOG.count("step") == self.signal_at
        if is_signaled:
            signal.raise_signal(signal.SIGTERM)
        force = float(action.flat[0])
        if self.variant == "noisy":
            force += np.random.rand() + random.random() + make_tensor(0.0).uniform_().item()  # noqa: NPY002
            force += self.custom_rng.random() + self.action_space.sample()[0] - 2
        if self.variant == "unseedable":
            force += os.urandom(1)[0] / 255
        self.apply_force(force)
        obs = self.get_observation(force)
        reward = -abs(self.state.x - self.target)
        if self.variant in STEP_RESULTS:
            return STEP_RESULTS[self.variant](obs, reward)
        terminated = self.variant == "terminates" or (is_signaled and self.variant == "fails")
        return obs, reward, terminated, False, {}

    def apply_force(self, force):
        self.state.x = float(np.clip(self.state.x + self.gain * force, -2, 2))

    def get_observation(self, force):
        obs = self.offset + self.scale * np.array([self.state.x, force])
        return {"goal": [self.target], "state": obs} if self.variant == "goal" else obs

    def get_state(self):
        return self.state.x, self.target

    def set_state(self, state):
        self.state.x, self.target = state


class RemoteCart(Cart):
    """Keeps x in a file, as all clients of one simulator server share its state."""

    def reset(self, **arguments):
        result = super().reset(**arguments)
        Path("server").write_text(str(self.state.x))
        return result

    def apply_force(self, force):
        self.state.x = float(Path("server").read_text() or 0)
        super().apply_force(force)
        Path("server").write_text(str(self.state.x))


class FaultInjectionEnv(gymnasium.Env):
    """Observes 1000 + the step count since its reset, and the last action. The reward is that step count."""

    def __init__(self, fault=None, fault_step=50):
        self.fault = fault
        self.fault_step = fault_step
        self.reset_count = 0
        self.actions = []
        self.interventions = []
        self.is_closed = False
        action_spaces = {"discrete": Discrete(3), "unbounded": Box(-np.inf, np.inf, (1,))}
        self.action_space = action_spaces.get(fault, Box(10, 30, (1,)))
        self.observation_space = Box(0, 255, (8, 8, 3), np.uint8) if fault == "image" else Box(-np.inf, np.inf, (2,))
        CREATED_ENVS.append(self)

    def reset(self, *, seed=None, options=None):
        self.reset_count += 1
        self.step_count = 0
        return np.float32([1000, 20]), {}

    def step(self, action):
        self.actions.append(float(action[0]))
        self.step_count += 1
        event = self.fault if self.step_count == self.fault_step else None
        if event == "raise":
            raise ConnectionError("connection lost")
        if event == "hidden_reset":
            self.step_count = 0
        obs = np.float32([np.nan if event == "nan" else 1000 + self.step_count, action[0]])
        reward = 1.0 if self.fault == "constant_reward" else float(self.step_count)
        if event == "nan_reward":
            reward = np.nan
        return obs, reward, event == "terminate", event == "truncate", {"ragged": np.zeros(int(action[0]))}

    # The signatures of a MujocoEnv subclass, which must not be mistaken for a getter and its setter.
    def get_state(self):
        return 0

    def set_state(self, qpos, qvel):
        raise NotImplementedError

    def close(self):
        self.is_closed = True


def compute_reward(obs, action, next_obs):
    return -np.abs(next_obs[:, 0])


def record_intervention(env_indices):
    STEP_LOG.append("intervention")


def record_intervention_counts(env_indices):
    """Records how many steps and resets the first FaultInjectionEnv has had when the callback runs."""
    env = CREATED_ENVS[0]
    env.interventions.append({"env_indices": env_indices, "steps": len(env.actions), "resets": env.reset_count})


gymnasium.register("FaultInjection-v0", FaultInjectionEnv, max_episode_steps=7)
gymnasium.register("Cart-v0", Cart, max_episode_steps=20)
gymnasium.register("RemoteCart-v0", RemoteCart, max_episode_steps=20)
gymnasium.register("NormalizedCart-v0", lambda: gymnasium.wrappers.NormalizeObservation(Cart()))
