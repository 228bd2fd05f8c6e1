"""Training seconds until the ant's `success` is 0.9. The baselines get resets, and our features, reward and physics."""

import argparse
import importlib
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv

from lsr_lightning.evaluation.task_evaluation import collect_rollout
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.tasks import make_task
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.cpu import get_available_cpu_count

ANT = make_task("ant")
NUM_ENVS = 16
EPISODE_STEPS = 200
ITERATION_STEPS = 400
EVAL_INTERVAL = 8000  # env steps
SUCCESS_THRESHOLD = 0.9
BASELINES = {"sbx": "SBX", "stable_baselines3": "Stable-Baselines3"}


class Candidate(NamedTuple):
    """Settings of SAC with resets. Every library runs all `CANDIDATES` on the first seed, and then its fastest."""

    updates_per_step: float
    batch_size: int
    critics: int
    critic_width: int
    actor_width: int

    def __str__(self):
        networks = f"{self.critics} × critic {self.critic_width}, actor {self.actor_width}"
        return f"{self.updates_per_step} updates × {self.batch_size}, {networks}"


CANDIDATES = [Candidate(0.16, 128, 1, 256, 128), Candidate(0.16, 128, 1, 128, 128), Candidate(0.16, 256, 2, 256, 256)]


class Trainer(NamedTuple):
    train_interval: Callable[[], object]  # trains for `EVAL_INTERVAL` env steps
    act: Callable[[np.ndarray], np.ndarray]  # the deterministic policy


def compute_features(obs):
    return ANT.features(torch.from_numpy(obs).float()).numpy()


def compute_goal_distance(obs):
    return np.hypot(obs[:, 0], obs[:, 1])


class EpisodicAntEnv(VecEnv):
    """Episodes from random initial states, with the forward player's reward under `preset=fast`."""

    def __init__(self, seed):
        self.world = ANT.world(NUM_ENVS, get_available_cpu_count(), exact=False)
        self.rng = np.random.default_rng(seed)
        self.episode_steps = np.zeros(NUM_ENVS, int)
        observation_space = Box(-np.inf, np.inf, compute_features(ANT.home).shape)
        super().__init__(NUM_ENVS, observation_space, Box(-1, 1, (ANT.action_size,)))

    def reset(self):
        return self._reset_envs(np.arange(NUM_ENVS))

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        previous_distance = compute_goal_distance(self.world.observe())
        obs, _, failed, diverged, _ = self.world.step(self.actions)
        distance = compute_goal_distance(obs)
        progress = np.where(diverged, 0, previous_distance - distance)
        reward = 20 * progress + np.exp(-(distance**2) / 2) - 40 * failed

        self.episode_steps += 1
        done = failed | diverged | (self.episode_steps == EPISODE_STEPS)
        features = compute_features(obs)
        infos = [{} for _ in range(NUM_ENVS)]
        done_indices = np.flatnonzero(done)
        for index in done_indices:
            infos[index] = {"terminal_observation": features[index], "TimeLimit.truncated": not failed[index]}
        if len(done_indices):
            features = self._reset_envs(done_indices)
        return features, reward, done, infos

    def get_attr(self, *_):
        return [None] * NUM_ENVS

    close = set_attr = env_method = env_is_wrapped = get_attr  # abstract in `VecEnv`, and not needed here

    def _reset_envs(self, env_indices):
        self.world.place(env_indices, ANT.draw_starts(len(env_indices), self.rng))
        self.episode_steps[env_indices] = 0
        return compute_features(self.world.observe())


def setup_lsr(settings, seed):
    game = ResetGame(compose_train_config({"task": "ant", "seed": seed, **settings}))
    game.step_limit = 10**9  # only the timeout ends a measurement

    def train_interval():
        if not game.is_rollout_ready:
            game.setup_rollout()
        last_step = game.env_steps + EVAL_INTERVAL
        while game.env_steps < last_step:
            game.training_step()

    return Trainer(train_interval, game.agent.act)


def setup_lsr_with_resets(candidate, seed):
    learner = candidate._asdict()
    learner["width"] = learner.pop("critic_width")
    settings = {"method": "sac", "oracle_resets": True, "robots": NUM_ENVS, "collect": 25, "learner": learner}
    return setup_lsr(settings, seed)


def setup_baseline(library, candidate, seed):
    net_arch = {"pi": [candidate.actor_width] * 2, "qf": [candidate.critic_width] * 2}
    library_options = {"policy_delay": 2} if library == "sbx" else {}
    model = importlib.import_module(library).SAC(
        "MlpPolicy",
        EpisodicAntEnv(seed),
        policy_kwargs={"net_arch": net_arch, "n_critics": candidate.critics},
        batch_size=candidate.batch_size,
        train_freq=ITERATION_STEPS // NUM_ENVS,
        gradient_steps=round(candidate.updates_per_step * ITERATION_STEPS),
        learning_rate=compose_train_config({"task": "ant"}).forward.lr,
        gamma=0.97,
        n_steps=3,
        tau=0.01,
        learning_starts=4800,
        ent_coef="auto_0.1",
        target_entropy=0.0,
        buffer_size=200_000,
        device="cpu",
        seed=seed,
        **library_options,
    )

    def act(obs):
        action, _ = model.predict(compute_features(obs), deterministic=True)
        return action

    return Trainer(partial(model.learn, EVAL_INTERVAL, reset_num_timesteps=False), act)


def measure_time_to_success(trainer, timeout):
    """Returns the training seconds, which exclude evaluation and are infinite after `timeout`, and the env steps."""
    seconds = 0.0
    steps = 0
    while seconds < timeout:
        start_time = time.perf_counter()
        trainer.train_interval()
        seconds += time.perf_counter() - start_time
        steps += EVAL_INTERVAL
        initial_states = ANT.get_eval_initial_states()
        obs, failed, _ = collect_rollout(ANT, initial_states, trainer.act, ANT.trial_steps, get_available_cpu_count())
        if ANT.score(obs[:, -1], failed)["success"].mean() >= SUCCESS_THRESHOLD:
            return seconds, steps
    return math.inf, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds")
    parser.add_argument("--timeout", type=float, default=240, help="training seconds of each measurement")
    parser.add_argument("--libraries", nargs="+", choices=BASELINES, default=list(BASELINES), help="the baselines")
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"  # otherwise only SBX would use an available GPU
    importlib.import_module("sbx")  # fails now if it is missing, not after our own measurements

    # Each row's candidate settings, as functions from a seed to a `Trainer`.
    rows = {
        "lsr-lightning, no resets": {"default": partial(setup_lsr, {})},
        "lsr-lightning, resets": {candidate: partial(setup_lsr_with_resets, candidate) for candidate in CANDIDATES},
    }
    for library in arguments.libraries:
        candidates = {candidate: partial(setup_baseline, library, candidate) for candidate in CANDIDATES}
        rows[f"{BASELINES[library]}, resets"] = candidates

    print(f"\n| | Settings | Seed | Seconds to `success` {SUCCESS_THRESHOLD} | Steps |\n|---|---|---|---|---|")
    for seed in range(arguments.seeds):
        for title, candidates in list(rows.items()):
            timeout = arguments.timeout
            for label, make_trainer in candidates.items():
                seconds, steps = measure_time_to_success(make_trainer(seed), timeout)
                seconds_text = f"{seconds:.0f}" if math.isfinite(seconds) else f"over {timeout:.0f}"
                print(f"| {title} | {label} | {seed} | {seconds_text} | {steps:,} |", flush=True)
                if seconds < timeout:
                    timeout = seconds  # later candidates stop once they are slower
                    rows[title] = {label: make_trainer}  # later seeds run only the fastest


if __name__ == "__main__":
    main()
