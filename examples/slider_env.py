"""A custom Gymnasium env: lsr train task=gym:slider_env:Slider-v0 task_args.target=0.5"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Slider(gymnasium.Env):
    """A carriage on a 4 m rail, driven at up to 3 m/s, that should rest at `target`."""

    def __init__(self, target=1.0):
        self.target = target
        self.action_space = Box(-3, 3, (1,))
        self.observation_space = Dict(position=Box(-2, 2, (1,)), velocity=Box(-3, 3, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-2, 2), 0.0
        return self.observe(), {}

    def step(self, action):
        self.v += 0.5 * (float(action[0]) - self.v)
        self.x = float(np.clip(self.x + 0.05 * self.v, -2, 2))
        # `terminated` means that a manual reset is required, which never happens here.
        return self.observe(), -abs(self.x - self.target), False, False, {}

    def observe(self):
        return {"position": np.float32([self.x]), "velocity": np.float32([self.v])}

    # Optional. With these two methods, a run resumes bit for bit, without a reset.
    def get_state(self):
        return self.x, self.v

    def set_state(self, state):
        self.x, self.v = state


gymnasium.register("Slider-v0", Slider, max_episode_steps=100)
