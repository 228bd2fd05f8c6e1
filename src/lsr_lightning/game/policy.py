"""From raw observations to a player's actions."""

from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import Frame
from lsr_lightning.tasks.contract import Task
from lsr_lightning.tasks.mujoco.locomotion import rotate_inverse
from lsr_lightning.tasks.mujoco.walker_task import WalkerTask


class Features:
    """The base class of `feature_map=`: a fixed map from observations to network inputs."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, obs: Tensor) -> Tensor:
        """Maps observations in the player's frame [..., D] to float32 features [..., F]."""
        return self.task.features(obs)


class ObservationEncoder(nn.Module):
    """Builds a network's input: the `features` of the observation, then a row of `skill_embeddings` [K, E].

    With `heading`, an embedding is a direction in the plane, which is rotated into the robot's frame. All skills
    are then one function of that bearing, so each learns from the others' steps how to turn.
    """

    def __init__(
        self,
        features: Callable[[Tensor], Tensor],
        feature_size: int,
        skill_embeddings: Tensor,
        heading: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        super().__init__()
        self.heading = heading
        self.features = features
        self.skill_embeddings = nn.Buffer(skill_embeddings, persistent=False)
        self.is_skill_conditioned = skill_embeddings.shape[1] > 0
        self.output_size = feature_size + skill_embeddings.shape[1]

    def forward(self, view: Tensor, skill: Tensor) -> Tensor:
        """Maps observations in the player's frame [B, D] and skills [B] to states [B, output_size]."""
        state = self.features(view)
        if not self.is_skill_conditioned:
            return state
        embedding = self.skill_embeddings[skill]
        if self.heading:
            embedding = torch.stack(rotate_inverse(embedding[..., 0], embedding[..., 1], *self.heading(view)), -1)
        return torch.cat([state, embedding], -1)


class Policy(nn.Module):
    """A player's policy for acting: fp32 copies of its actors. There is one actor, or one for each skill."""

    def __init__(
        self, task: Task, frame: Frame, encoder: ObservationEncoder, actors: Iterable[nn.Module], postural: bool = False
    ) -> None:
        super().__init__()
        self.task = task
        self.postural = postural
        self.frame = frame
        self.encoder = encoder
        self.actors = nn.ModuleList(actors).requires_grad_(False).eval()

    def forward(self, obs: Tensor, start: Tensor, skill: Tensor, noise: Tensor | None = None) -> Tensor:
        """Returns actions [B, A] in [-1, 1].

        Args:
            obs: Observations [B, D].
            start: The first observation of each turn, [B, D].
            skill: Skill indices [B].
            noise: Standard normal exploration noise [B, A], or None for the deterministic action.
        """
        state = self.encoder(self.task.transform_to_frame(obs, start, self.frame), skill)
        actions = [actor(state, noise) for actor in self.actors]
        if len(actions) == 1:
            return actions[0]
        return torch.stack(actions).gather(0, skill[:, None].expand_as(actions[0])[None])[0]

    def rescale_action(self, action: Tensor, obs: Tensor) -> Tensor:
        """Maps this player's `action` [B, A] at `obs` [B, D] from [-1, 1] to the task's units."""
        if self.postural:
            return cast(WalkerTask, self.task).rescale_recovery_action(action, obs)
        return self.task.rescale_action(action)
