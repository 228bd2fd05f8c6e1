"""Embeddings of the skill index, as network inputs."""

import math

import torch
from torch import Tensor


def make_circle_embeddings(num_skills: int) -> Tensor:
    """Returns evenly spaced unit vectors in a plane, [num_skills, 2]."""
    angle = torch.arange(num_skills) * (2 * math.pi / num_skills)
    return torch.stack([angle.cos(), angle.sin()], -1)


def make_skill_embeddings(num_skills: int, code: str) -> Tensor:
    """Returns the embeddings [num_skills, size] for `code`, which is `one_hot`, `circle` or `bearing`."""
    if code != "one_hot":
        return 2 * make_circle_embeddings(num_skills)
    return torch.eye(num_skills)
