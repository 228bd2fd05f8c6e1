"""Data augmentation with the symmetries of a task."""

import torch

from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.tasks.contract import Array, Task
from lsr_lightning.tasks.mujoco.locomotion import Locomotion

_MAX_GOAL_DISTANCE = 6.0  # in multiples of the task's `unit`, as for its initial states


class SymmetryAugmentation:
    """Applies `symmetries`, the pairs of observation and action matrices from `Task.symmetries`."""

    def __init__(self, symmetries: list[tuple[Array, Array]]) -> None:
        self.matrices = [(torch.tensor(obs).float(), torch.tensor(action).float()) for obs, action in symmetries]

    def __call__(self, steps: Steps) -> Steps:
        """Transforms `steps` in place. They are in random order, so the symmetries are assigned cyclically."""
        device = steps.obs.device
        for index, (obs_matrix, action_matrix) in enumerate(self.matrices):
            rows = slice(index, None, len(self.matrices))
            steps.obs[rows] = steps.obs[rows] @ obs_matrix.to(device)
            steps.start[rows] = steps.start[rows] @ obs_matrix.to(device)
            steps.action[rows] = steps.action[rows] @ action_matrix.to(device)
            if steps.actions is not None:
                steps.actions[rows] = steps.actions[rows] @ action_matrix.to(device)
        return steps


def relocate_steps(steps: Steps, task: Task, fraction: float, generator: torch.Generator) -> None:
    """Translates a random `fraction` of `steps`, in place, to begin at a random distance and bearing from the goal.

    A reset-free robot is rarely at rest a few meters from its goal, which is where the task's episodes begin.
    """
    assert isinstance(task, Locomotion)
    count = int(fraction * len(steps.obs))
    rows = torch.randperm(len(steps.obs), generator=generator, device=steps.obs.device)[:count]
    distance, turns = torch.rand(2, count, generator=generator, device=steps.obs.device)
    offset = torch.view_as_real(torch.polar(_MAX_GOAL_DISTANCE * task.unit * distance, 2 * torch.pi * turns))
    translation = (offset + offset.new_tensor(task.goal[:2]) - steps.obs[rows, 0, :2])[:, None]
    steps.obs[rows, :, :2] += translation
    steps.start[rows, :, :2] += translation
