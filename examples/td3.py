"""An algorithm of your own: TD3 (Fujimoto et al., 2018). td3.yaml gives it to both players."""

import copy
from dataclasses import dataclass

import torch
from torch import nn

from lsr_lightning.algorithms import SAC, Algorithm, apply_gradient_step, update_target_network
from lsr_lightning.networks.mlp import build_mlp


class DeterministicActor(nn.Module):
    def __init__(self, network, exploration_std):
        super().__init__()
        self.network = network
        self.exploration_std = exploration_std

    def forward(self, state, noise=None):
        action = self.network(state).tanh()
        return action if noise is None else (action + self.exploration_std * noise).clamp(-1, 1)


class TD3(Algorithm):
    @dataclass
    class Options:
        exploration_std: float = 0.1
        target_std: float = 0.2

    def __init__(self, context, options):
        super().__init__(context, options)
        self.actor = self.build_actor(context, options)
        self.critic = SAC.build_critic(context, options)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), context.lr)
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), context.lr)

    @classmethod
    def build_actor(cls, context, options):
        network = build_mlp(context.state_size, [context.learner.width] * context.learner.depth, context.action_size)
        return DeterministicActor(network, options.exploration_std)

    def get_optimizers(self):
        return [self.critic_optimizer, self.actor_optimizer]

    def update(self, batch, generator):
        with torch.no_grad():
            noise = torch.randn(batch.action.shape, generator=generator, device=batch.action.device)
            smoothing = (self.options.target_std * noise).clamp(-0.5, 0.5)
            next_action = (self.target_actor(batch.next_state) + smoothing).clamp(-1, 1)
            td_target = batch.reward + batch.discount * self.target_critic(batch.next_state, next_action).amin(0)
        critic_loss = (self.critic(batch.state, batch.action) - td_target).square().mean()
        metrics = {"critic_loss": apply_gradient_step(self.critic_optimizer, critic_loss)}

        learner = self.context.learner
        if (self.update_count + 1) % learner.actor_every == 0:
            actor_loss = -self.critic(batch.state, self.actor(batch.state))[0].mean()
            metrics["actor_loss"] = apply_gradient_step(self.actor_optimizer, actor_loss)
            update_target_network(self.target_actor, self.actor, learner.tau)
            update_target_network(self.target_critic, self.critic, learner.tau)
        return metrics
