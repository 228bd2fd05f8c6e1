"""A custom simulator behind the Task and World interfaces: lsr train task=boat:Boat task_args.current=0.5"""

import numpy as np
import torch

from lsr_lightning.tasks.contract import Outcome, Task, World


class Boat(Task):
    """Hold a boat at a buoy, against a current. The observation is x and y, and the action is a velocity."""

    home = np.array([2.0, 0])
    goal = np.zeros(2)
    tolerance = 0.3
    action_size = 2
    trial_steps = 100

    def __init__(self, current=0.3):
        self.current = current

    def world(self, robots, threads=1, exact=True):
        return Harbour(robots, self.current)

    def draw_starts(self, count, rng):
        return rng.uniform(-3, 3, (count, 2))

    def separation(self, obs, other):
        return (obs - other).norm(dim=-1)


class Harbour(World):
    """Simulates all boats as one batch. Each array has one row for each boat."""

    def __init__(self, boats, current):
        self.xy, self.current = np.zeros((boats, 2)), np.array([current, 0])

    def place(self, ids, obs):
        self.xy[ids] = obs

    def observe(self):
        return self.xy.copy()

    def step(self, action, ids=None):
        self.xy = (self.xy + 0.1 * (action + self.current)).clip(-4, 4)
        never = np.zeros(len(self.xy), bool)
        return Outcome(self.observe(), -np.hypot(*self.xy.T), failed=never, broken=never)

    # Optional. With these two methods, a run resumes bit for bit.
    def state_dict(self):
        return {"xy": torch.tensor(self.xy)}

    def load_state_dict(self, state):
        self.xy = state["xy"].numpy().copy()
