"""Compares simulation speed with Gymnasium's vector envs, and inference latency with Stable-Baselines3."""

import timeit
from functools import partial
from statistics import median
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import SAC

from lsr_lightning.game.agent_builder import build_agent
from lsr_lightning.tasks import make_task
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.cpu import get_available_cpu_count

NUM_ENVS = 16
REPEAT_COUNT = 5


class MinimalMujocoEnv(gymnasium.Env):
    """A single instance of a task's model, which only steps the physics."""

    def __init__(self, task_name):
        self.task = make_task(task_name)
        self.model = self.task.spec().compile()
        self.data = mujoco.MjData(self.model)
        world = self.task.world(1)
        world.place(np.arange(1), self.task.home)
        self.data.qpos[:] = world.batch.qpos[0]
        self.action_space = Box(-1, 1, (self.task.action_size,), float)
        self.observation_space = Box(-np.inf, np.inf, (self.model.nq + self.model.nv,), float)

    def reset(self, **_):
        return self._get_observation(), {}

    def step(self, action):
        # `Task.control` reads and writes batched arrays, so it gets views with a batch size of 1.
        batch = SimpleNamespace(**{name: getattr(self.data, name)[None] for name in ("qpos", "ctrl", "userdata")})
        self.task.control(batch, action[None])
        mujoco.mj_step(self.model, self.data, self.task.substeps)
        return self._get_observation(), 0.0, False, False, {}

    def _get_observation(self):
        return np.concatenate([self.data.qpos, self.data.qvel])


def measure_median_seconds(functions, call_count):
    """Returns the median seconds per call of each of `functions`, over interleaved repeats."""
    repeats = []
    for _ in range(REPEAT_COUNT):
        repeats.append([timeit.timeit(function, number=call_count) / call_count for function in functions])
    return [median(seconds) for seconds in zip(*repeats, strict=True)]


def benchmark_simulation(task_name):
    task = make_task(task_name)
    world = task.world(NUM_ENVS, get_available_cpu_count())
    world.place(np.arange(NUM_ENVS), task.home)
    env_fns = [partial(MinimalMujocoEnv, task_name)] * NUM_ENVS
    vector_envs = [gymnasium.vector.SyncVectorEnv(env_fns), gymnasium.vector.AsyncVectorEnv(env_fns)]
    for env in vector_envs:
        env.reset()
    rng = np.random.default_rng(0)

    def step_randomly(env):
        env.step(rng.uniform(-1, 1, (NUM_ENVS, task.action_size)))

    step_seconds = measure_median_seconds([partial(step_randomly, env) for env in (world, *vector_envs)], 50)
    lsr_rate, sync_rate, async_rate = (NUM_ENVS / seconds for seconds in step_seconds)
    print(f"| `{task_name}` steps/s | {lsr_rate:,.0f} | Gymnasium: sync {sync_rate:,.0f}, async {async_rate:,.0f} |")
    for env in (world, *vector_envs):
        env.close()


def benchmark_inference(batch_size):
    agent = build_agent(compose_train_config({"task": "ant"}))
    baseline = SAC("MlpPolicy", MinimalMujocoEnv("ant"), buffer_size=1, device="cpu")
    obs = np.tile(agent.task.home, (batch_size, 1)).squeeze()
    functions = [
        partial(agent.act, obs),
        partial(agent.skill, 0, obs, obs),
        partial(baseline.predict, obs, deterministic=True),
    ]
    call_seconds = measure_median_seconds(functions, 20 + 1000 // batch_size)
    act_us, skill_us, predict_us = (1e6 * seconds for seconds in call_seconds)
    print(
        f"| µs for {batch_size:,} row(s) | `act` {act_us:,.0f}, `skill` {skill_us:,.0f} "
        f"| Stable-Baselines3 {predict_us:,.0f} |"
    )


def main():
    torch.set_num_threads(1)
    print("\n| | lsr-lightning | Baseline |\n|---|---|---|")
    benchmark_simulation("ant")
    benchmark_simulation("dclaw")
    benchmark_inference(1)
    benchmark_inference(4096)


if __name__ == "__main__":
    main()
