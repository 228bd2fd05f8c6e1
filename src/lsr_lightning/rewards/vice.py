"""VICE (Fu et al., 2018): a task reward that is learned from examples of the goal."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.schema import ClassifierConfig
from lsr_lightning.data.replay_buffer import ReplayBuffer, Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.objective import Objective
from lsr_lightning.rewards.prototypes import PrototypeClassifier
from lsr_lightning.tasks.contract import Task

_MAX_LOGIT_EXAMPLE_COUNT = 4096


def apply_mixup(inputs: Tensor, labels: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Interpolates `inputs` [B, D] and `labels` [B] toward those of random partners, with uniform weights (α = 1)."""
    partners = torch.randperm(len(inputs), generator=generator, device=inputs.device)
    weight = torch.rand(len(inputs), generator=generator, device=inputs.device)
    return inputs.lerp(inputs[partners], weight[:, None]), labels.lerp(labels[partners], weight)


def compute_mixup_loss(network: nn.Module, inputs: Tensor, generator: torch.Generator) -> Tensor:
    """Returns the cross-entropy of the logits of `network`. The first half of `inputs` [2B, D] is positive."""
    labels = (torch.arange(len(inputs), device=inputs.device) < len(inputs) // 2).float()
    inputs, targets = apply_mixup(inputs, labels, generator)
    return binary_cross_entropy_with_logits(network(inputs).squeeze(-1), targets)


class GoalClassifier(Objective):
    """Classifies the goal `examples` [N, D] against visited states. Its logit is the reward."""

    is_learned = True
    has_goal = True

    def __init__(self, config: ClassifierConfig, task: Task, examples: Tensor) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.examples = nn.Buffer(examples)
        goal_states = task.goal_state(examples)
        self.network: nn.Module
        if config.logit == "peaks":
            self.network = PrototypeClassifier(goal_states, task.normalize_goal_state)
        else:
            self.network = build_mlp(goal_states.shape[1], [config.width] * 2, 1)
        self.max_logit = nn.Buffer(self._compute_max_logit())
        self.optimizer = build_adam(self.network, config.lr)

    def forward(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to logits [...]."""
        return self.network(self._encode(obs)).squeeze(-1)

    def reward(self, steps: Steps) -> Tensor:
        return self(steps.obs[:, 1:])

    def distance(self, obs: Tensor) -> Tensor:
        """Returns the difference from the largest logit, in multiples of `classifier.unit`."""
        return (self.max_logit - self(obs)).clamp(min=0) / self.config.unit

    @torch.no_grad()
    def label_rewards(self, next_obs: Tensor, reward: Tensor) -> Tensor:
        return self(next_obs.to(self.examples.device)).to(reward.device)[..., None]

    def update(self, replay: ReplayBuffer, update_count: int, generator: torch.Generator) -> dict[str, Tensor]:
        batch_size = self.config.batch_size
        device = self.examples.device
        for _ in range(update_count):
            example_indices = torch.randint(len(self.examples), (batch_size,), generator=generator, device=device)
            positives = self.examples[example_indices]
            negatives = replay.data["next_obs"][replay.sample_indices(batch_size, generator)]
            inputs = self._encode(torch.cat([positives, negatives]))
            loss = apply_gradient_step(self.optimizer, compute_mixup_loss(self.network, inputs, generator))
        self.max_logit.copy_(self._compute_max_logit())
        return {"classifier/loss": loss}

    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.optimizer]

    def _encode(self, obs: Tensor) -> Tensor:
        return self.task.normalize_goal_state(self.task.goal_state(obs))

    @torch.no_grad()
    def _compute_max_logit(self) -> Tensor:
        if isinstance(self.network, PrototypeClassifier):
            return self.network.b.clone()
        return self(self.examples[:_MAX_LOGIT_EXAMPLE_COUNT]).max()
