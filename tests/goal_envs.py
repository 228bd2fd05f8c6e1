"""A Gymnasium goal env, in the variants that libraries have."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

TASK = "task=gym:goal_envs:Reach-v0"
created_envs = []


class ReachEnv(gymnasium.Env):
    """A point starts at `origin`, and moves up to 0.1 per step. The reward is 0 within 0.15 of the goal, else -1."""

    def __init__(self, variant="", origin=0.0):
        self.variant = variant
        self.origin = origin
        box = Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = Dict(achieved_goal=box, desired_goal=box, observation=box)
        self.action_space = Box(-1, 1, (2,))
        self.reset_count = 0
        self.step_count = 0
        created_envs.append(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reset_count += 1
        self.position = np.full(2, self.origin)
        self.goal = self.origin + self.np_random.uniform(-1, 1, 2)
        return self._observe(), {}

    def step(self, action):
        self.step_count += 1
        self.position = self.origin + (self.position - self.origin + 0.1 * action).clip(-1, 1)
        distance = np.linalg.norm(self.position - self.goal)
        info = {} if self.variant == "no_info" else {"is_success": distance < 0.15}
        terminated = self.variant == "terminates" and distance < 0.15
        reward = float(self.compute_reward(self.position, self.goal, info)) - 5 * (self.variant == "step_cost")
        return self._observe(), reward, terminated, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        if self.variant == "scalar":
            return -float(np.linalg.norm(achieved_goal - desired_goal) >= 0.15)
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return -distance if self.variant == "dense" else -(distance >= 0.15).astype(float)

    def get_state(self):
        return {"position": self.position, "goal": self.goal}

    def set_state(self, state):
        self.position, self.goal = state["position"], state["goal"]

    def _observe(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}


def sample_corner_goals(count, rng):
    return rng.choice([-1.0, 1.0], (count, 2))


def sample_wrong_goals(count, rng):
    return np.zeros((count, 3))


gymnasium.register("Reach-v0", "goal_envs:ReachEnv", max_episode_steps=30)
