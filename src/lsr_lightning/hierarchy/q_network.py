"""The controller's input features and Q-network."""

import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import ControllerConfig
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.tasks.mujoco.locomotion import Locomotion, log_scale_vector, rotate_inverse

_WAVELENGTHS = torch.tensor([32.0, 16.0, 8.0])  # meters


def compute_controller_features(task: Locomotion, goals: Tensor, obs: Tensor, goal: Tensor, features: bool) -> Tensor:
    """Returns the controller's state [..., S], which holds no information about walls.

    Args:
        goals: The xy of each goal, [G, 2].
        obs: Observations [..., D].
        goal: The index of the current goal, [...].
        features: If false, the state is xy and `goal`. If true, its first two values are the heading.
    """
    xy = task.position(obs)
    if not features:
        return torch.cat([xy, goal[..., None]], -1)
    goal = goal.clamp(max=len(goals) - 1)
    heading = task.heading(obs)
    to_goal = log_scale_vector(*(goals[goal] - xy).unbind(-1))
    velocity = task.velocity(obs)
    motion = [*heading, *to_goal, *rotate_inverse(*to_goal, *heading), *velocity, *rotate_inverse(*velocity, *heading)]
    # Fourier features let a small network give nearby positions very different values.
    phase = (2 * torch.pi * xy[..., None] / _WAVELENGTHS).flatten(-2)
    goal_one_hot = nn.functional.one_hot(goal, len(goals))
    return torch.cat([torch.stack(motion, -1), xy / 10, phase.sin(), phase.cos(), goal_one_hot], -1)


class DirectionalQNetwork(nn.Module):
    """Q(s, z) = V(s) + A(s, z) + g(s) · e_z, where e_z rotates with the robot's heading.

    g is the best direction in the world, and e_z learns the direction of skill z. So a transition of one skill
    updates the values of all skills and headings at that position.
    """

    def __init__(self, state_size: int, hidden_sizes: list[int], num_actions: int) -> None:
        super().__init__()
        self.body = build_mlp(state_size, hidden_sizes, 3 + num_actions)
        self.e = nn.Parameter(0.3 * torch.randn(2, num_actions))

    def forward(self, state: Tensor) -> Tensor:
        output = self.body(state)
        value = output[..., :1]
        advantage = 0.1 * output[..., 3:]
        g = torch.stack(rotate_inverse(output[..., 1], output[..., 2], state[..., 0], state[..., 1]), -1)
        return value + advantage + g @ self.e


def build_q_network(state_size: int, num_actions: int, config: ControllerConfig) -> nn.Module:
    hidden_sizes = [config.width] * config.depth
    if config.features:
        return DirectionalQNetwork(state_size, hidden_sizes, num_actions)
    return build_mlp(state_size, hidden_sizes, num_actions)
