"""Soft actor-critic, with an ensemble of critics and a tuned temperature (Haarnoja et al., 2018)."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.base import Algorithm, AlgorithmContext
from lsr_lightning.algorithms.capture import capture_update
from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam, update_target_network
from lsr_lightning.data.transitions import TransitionBatch
from lsr_lightning.networks.actor_critic import EnsembleCritic, InputMask, TanhGaussianActor
from lsr_lightning.networks.mlp import build_mlp


class SAC(Algorithm):
    """For other networks, override `build_actor` or `build_critic`."""

    actor: TanhGaussianActor

    def __init__(self, context: AlgorithmContext, options: Any) -> None:
        super().__init__(context, options)
        self.config = context.learner
        self.actor = self.build_actor(context, options)
        self.critic = self.build_critic(context, options)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(self.config.temperature)))

        self.critic_optimizer = build_adam(self.critic, context.lr)
        self.actor_optimizer = build_adam(self.actor, context.lr, self.config.actor_weight_decay)
        self.target_entropy = nn.Buffer(torch.tensor(0.0), persistent=False)
        self.set_progress(0)
        if self.config.entropy is not None:
            self.actor_optimizer.add_param_group({"params": [self.log_alpha], "weight_decay": 0.0})
        self.setup(torch.device("cpu"))

    @classmethod
    def build_actor(cls, context: AlgorithmContext, options: Any) -> TanhGaussianActor:
        learner = context.learner
        hidden_sizes = [min(learner.width, learner.actor_width or learner.width)] * learner.depth
        network = build_mlp(context.state_size, hidden_sizes, 2 * context.action_size, dtype=context.dtype)
        if context.actor_mask is not None:
            network = nn.Sequential(InputMask(context.actor_mask), network)
        return TanhGaussianActor(network)

    @classmethod
    def build_critic(cls, context: AlgorithmContext, options: Any) -> nn.Module:
        """Returns a module that maps state [B, S] and action [B, A] to values [N, B]."""
        input_size = context.state_size + context.action_size
        learner = context.learner
        hidden_sizes = [learner.width] * learner.depth
        return EnsembleCritic(
            build_mlp(input_size, hidden_sizes, 1, learner.layer_norm, context.dtype) for _ in range(learner.critics)
        )

    @torch.no_grad()
    def compute_td_target(self, batch: TransitionBatch, noise: Tensor) -> Tensor:
        """y = r + γⁿ (min_i Q̄_i(s', a') - α log π(a'|s')), where a' ~ π(·|s'). Returns [B]."""
        next_action, next_log_prob = self.actor.sample(batch.next_state, noise)
        next_q = self.target_critic(batch.next_state, next_action).amin(0)
        td_target = batch.reward + batch.discount * (next_q - self.log_alpha.exp() * next_log_prob)
        if self.config.action_gap:
            return td_target + self.config.action_gap * self._compute_advantage(batch).clamp(max=0)
        return td_target

    def _compute_advantage(self, batch: TransitionBatch) -> Tensor:
        """Q̄(s, a) - Q̄(s, π(s)). Adding it keeps the best action, and widens its lead (Bellemare et al., 2016)."""
        actions = torch.cat([batch.action, self.actor(batch.state)])
        q, value = self.target_critic(batch.state.repeat(2, 1), actions).amin(0).chunk(2)
        return q - value

    def compute_critic_loss(self, batch: TransitionBatch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """J_Q = Σ_i E[(Q_i(s, a) - y)²]. Also returns Q [N, B]."""
        td_target = self.compute_td_target(batch, noise)
        q = self.critic(batch.state, batch.action)
        return (q - td_target).square().mean(1).sum(), q.detach()

    def compute_actor_loss(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """J_π = E[α log π(a|s) - min_i Q_i(s, a)], where a ~ π(·|s). Also returns the entropy -E[log π]."""
        action, log_prob = self.actor.sample(state, noise)
        q = self.critic(state, action).min(0).values
        alpha = self.log_alpha.detach().exp()
        return (alpha * log_prob - q).mean(), -log_prob.detach().mean()

    def compute_temperature_loss(self, entropy: Tensor) -> Tensor:
        """J_α = log α · (entropy - target entropy), or 0 if α is fixed."""
        if self.config.entropy is None:
            return torch.zeros_like(entropy)
        return self.log_alpha * (entropy - self.target_entropy)

    def update(self, batch: TransitionBatch, generator: torch.Generator) -> dict[str, Tensor]:
        """Updates the critics. Every `actor_every` calls, also updates the actor, α and the target critics."""
        noise = torch.randn((2, *batch.action.shape), generator=generator, device=batch.action.device)
        metrics = self._run_critic_update(noise[0], *batch)
        if (self.update_count + 1) % self.config.actor_every == 0:
            metrics |= self._run_actor_update(noise[1], batch.state)
        return metrics

    def _update_critic(self, noise: Tensor, *columns: Tensor) -> dict[str, Tensor]:
        critic_loss, q = self.compute_critic_loss(TransitionBatch(*columns), noise)
        apply_gradient_step(self.critic_optimizer, critic_loss)
        return {"critic_loss": critic_loss.detach(), "q": q, "alpha": self.log_alpha.detach().exp()}

    def _update_actor(self, noise: Tensor, state: Tensor) -> dict[str, Tensor]:
        actor_loss, entropy = self.compute_actor_loss(state, noise)
        apply_gradient_step(self.actor_optimizer, actor_loss + self.compute_temperature_loss(entropy))
        update_target_network(self.target_critic, self.critic, self.config.tau)
        return {"actor_loss": actor_loss.detach(), "entropy": entropy}

    def set_progress(self, progress: float) -> None:
        """Anneals the target entropy, so that the deterministic policy does not rely on noise to start moving."""
        entropy = self.config.entropy or 0.0
        if self.config.final_entropy is not None:
            entropy += (self.config.final_entropy - entropy) * progress**2
        self.target_entropy.fill_(entropy * self.context.action_size)

    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.critic_optimizer, self.actor_optimizer]

    def setup(self, device: torch.device) -> None:
        is_static = type(self) is SAC  # a subclass may branch on Python values, which a graph would freeze
        self._run_critic_update = capture_update(self._update_critic, self.critic_optimizer, device, is_static)
        self._run_actor_update = capture_update(self._update_actor, self.actor_optimizer, device, is_static)
