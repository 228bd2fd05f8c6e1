"""A player: an algorithm, and the reward that it learns from."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.base import Algorithm
from lsr_lightning.algorithms.optimization import set_learning_rate
from lsr_lightning.config.schema import LearnerConfig, PlayerConfig
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.data.transitions import TransitionBatch
from lsr_lightning.errors import wrap_user_errors
from lsr_lightning.game.augmentation import relocate_steps
from lsr_lightning.game.hindsight import relabel_goals, shorten_horizon_at_goals
from lsr_lightning.game.policy import ObservationEncoder
from lsr_lightning.rewards.manager import RewardManager
from lsr_lightning.rewards.term import Experience
from lsr_lightning.utils.distributed import all_reduce_any

# Transitions that are sampled and scored at once: enough to amortize Python's overhead, few enough to stay in cache.
_SAMPLE_CHUNK_SIZE = 4096
_Chunk = tuple[Algorithm, TransitionBatch, dict[str, Tensor]]  # the learner, its data, and scalars to log


class Player(nn.Module):
    """Samples batches from replay, computes their rewards and passes them to its algorithm.

    Args:
        algorithms: One for all skills, or with `separate` one for each.
        augment: Transforms sampled steps before they are scored.
        is_terminal: Marks the observations [B, D] at which this player's value is not bootstrapped.
    """

    def __init__(
        self,
        name: str,
        config: PlayerConfig,
        learner_config: LearnerConfig,
        encoder: ObservationEncoder,
        algorithms: Iterable[Algorithm],
        rewards: RewardManager,
        augment: Callable[[Steps], Steps],
        is_terminal: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        self.name = name
        self.config = config
        self.learner_config = learner_config
        self.encoder = encoder
        self.algorithms = cast(Sequence[Algorithm], nn.ModuleList(algorithms))
        self.rewards = rewards
        self.augment = augment
        self.is_terminal = is_terminal
        self._initial_lrs = [float(group["lr"]) for group in self._get_algorithm_param_groups()]

    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = [optimizer for algorithm in self.algorithms for optimizer in algorithm.get_optimizers()]
        return optimizers + self.rewards.get_optimizers()

    def learn(self, experience: Experience, lr_multiplier: float) -> dict[str, Tensor]:
        """Trains the reward terms, then makes `experience.updates` updates. Returns scalars to log."""
        metrics = self.rewards.fit(experience)
        for group, initial_lr in zip(self._get_algorithm_param_groups(), self._initial_lrs, strict=True):
            set_learning_rate(group, initial_lr * lr_multiplier)

        chunk_metrics = defaultdict(list)
        # Sampling has its own generator, so that it can run ahead of the updates without changing any result.
        generator = experience.generator
        seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
        sampling = replace(experience, generator=torch.Generator(generator.device).manual_seed(seed))
        chunks = self._iter_chunks(sampling)
        # A subclass's `sample` or `score` may read the networks that are being updated.
        with closing(experience.prefetch(chunks) if type(self) is Player else chunks) as scored_chunks:
            for algorithm, transitions, reward_metrics in scored_chunks:
                algorithm_metrics = self._update_algorithm(algorithm, transitions, experience)
                for key, value in (reward_metrics | algorithm_metrics).items():
                    chunk_metrics[key].append(value)
        metrics |= {key: torch.stack(values).mean() for key, values in chunk_metrics.items()}
        return {f"{self.name}/{key}": value for key, value in metrics.items()}

    def sample(self, experience: Experience, count: int, candidate_indices: Tensor | None = None) -> Steps:
        """Samples `count` n-step segments, which start at the rows `candidate_indices` if those are given."""
        replay = experience.replays[self.name]
        n = self.learner_config.n_step
        generator = experience.generator
        if candidate_indices is not None:
            choices = torch.randint(len(candidate_indices), (count,), generator=generator, device=replay.device)
            return replay.get_segments(candidate_indices[choices], n)

        with_future = self.config.hindsight > 0
        other_replay = experience.replays.get(self.config.borrow_from)
        borrowed_count = int(count * self.config.borrow)
        if other_replay and borrowed_count:
            own_steps = replay.sample(count - borrowed_count, n, generator, with_future)
            borrowed_steps = other_replay.sample(borrowed_count, n, generator, with_future)
            if self.config.skills > 1:
                borrowed_steps.skill.random_(self.config.skills, generator=generator)
            return own_steps.concatenate_shuffled(borrowed_steps, generator)

        steps = replay.sample(count, n, generator, with_future)
        if self.config.relabel:
            steps.skill = self._relabel_skills(steps.skill, generator)
        return steps

    @torch.no_grad()
    def score(self, steps: Steps) -> tuple[TransitionBatch, dict[str, Tensor]]:
        """Computes the rewards of `steps` (Eq. 4 and 5). Returns n-step transitions, and scalars to log."""
        step_rewards, metrics = self.rewards(steps)
        reward, discount = steps.compute_n_step_return(step_rewards, self.learner_config.gamma)
        transitions = TransitionBatch(
            state=self.encoder(steps.view[:, 0], steps.skill),
            action=steps.action,
            reward=reward,
            discount=discount * ~self.is_terminal(steps.obs[:, -1]),
            next_state=self.encoder(steps.view[:, -1], steps.skill),
        )
        return transitions, metrics

    def _iter_chunks(self, experience: Experience) -> Generator[_Chunk, None, None]:
        """Yields the scored transitions for `experience.updates` updates, several batches at a time."""
        batch_size = self.learner_config.batch_size
        updates_per_chunk = max(1, _SAMPLE_CHUNK_SIZE // batch_size)
        update_count = experience.scale_update_count(1 / len(self.algorithms))
        for algorithm, candidate_indices in self._list_trainable_algorithms(experience):
            for first_update in range(0, update_count, updates_per_chunk):
                sample_count = min(updates_per_chunk, update_count - first_update) * batch_size
                steps = self._transform(self.sample(experience, sample_count, candidate_indices), experience.generator)
                yield algorithm, *self.score(steps)

    def _transform(self, steps: Steps, generator: torch.Generator) -> Steps:
        """Applies hindsight and data augmentation, in place."""
        task = self.rewards.context.task
        if self.config.hindsight and task.goal_space:
            relabel_goals(steps, task.goal_space, self.config.hindsight, generator)
            if any(term.is_task_reward for term in self.rewards.terms.values()):
                shorten_horizon_at_goals(steps)  # under a positive reward, this would make the goal repel
        steps = self.augment(steps)
        if self.config.relocate and all(term.supports_relocation for term in self.rewards.terms.values()):
            relocate_steps(steps, task, self.config.relocate, generator)
        return steps

    def _update_algorithm(
        self, algorithm: Algorithm, transitions: TransitionBatch, experience: Experience
    ) -> dict[str, Tensor]:
        """Makes one update for each minibatch, and returns the latest value of each metric."""
        metrics: dict[str, Tensor] = {}
        with wrap_user_errors(f"the {self.name} player's algorithm {self.config.algorithm}"):
            for batch in transitions.split(self.learner_config.batch_size):
                experience.raise_if_cancelled()
                metrics |= algorithm.update(batch, experience.generator) or {}
                algorithm.update_count += 1
            return {key: torch.as_tensor(value).detach().float().mean() for key, value in metrics.items()}

    def _list_trainable_algorithms(self, experience: Experience) -> list[tuple[Algorithm, Tensor | None]]:
        """Pairs each algorithm that has data on every rank with the rows that it samples from; None means all."""
        if len(self.algorithms) == 1:
            return [(self.algorithms[0], None)]
        replay = experience.replays[self.name]
        pairs: list[tuple[Algorithm, Tensor | None]] = []
        for skill, algorithm in enumerate(self.algorithms):
            indices = (replay.data["skill"] == skill).nonzero()[:, 0]
            if not all_reduce_any(not len(indices), replay.device):
                pairs.append((algorithm, indices))
        return pairs

    def _relabel_skills(self, skill: Tensor, generator: torch.Generator) -> Tensor:
        """Replaces a fraction `relabel` of `skill` [B] by the next or the previous skill, with equal probability."""
        uniform = torch.rand(len(skill), generator=generator, device=skill.device)
        is_incremented = uniform < self.config.relabel / 2
        is_decremented = uniform > 1 - self.config.relabel / 2
        return (skill + is_incremented.long() - is_decremented.long()) % self.config.skills

    def _get_algorithm_param_groups(self) -> list[dict[str, Any]]:
        """Not cached, because loading an optimizer's state replaces its groups."""
        optimizers = [optimizer for algorithm in self.algorithms for optimizer in algorithm.get_optimizers()]
        return [group for optimizer in optimizers for group in optimizer.param_groups]
