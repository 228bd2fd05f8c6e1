"""Gradient steps that keep the weights identical on all ranks."""

import torch
from torch import Tensor, nn

from lsr_lightning.utils.distributed import all_reduce_mean_, is_distributed


def build_adam(module: nn.Module, lr: float, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.Adam(module.parameters(), lr, weight_decay=weight_decay, fused=True)


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """Takes one step of `optimizer` on the scalar `loss`, and returns the loss detached.

    Only the optimizer's parameters get gradients. These are averaged over ranks, so every rank must make the call.
    """
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    parameters = [parameter for parameter in parameters if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    if is_distributed():
        flat_gradient = all_reduce_mean_(torch.cat([gradient.flatten() for gradient in gradients]))
        gradients = flat_gradient.split([gradient.numel() for gradient in gradients])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        # A fused optimizer assumes that a gradient has its parameter's memory layout.
        parameter.grad = gradient.contiguous().view_as(parameter)
    optimizer.step()
    return loss.detach()


@torch.no_grad()
def update_target_network(target: nn.Module, source: nn.Module, tau: float) -> None:
    """Polyak averaging: θ̄ ← (1 - τ) θ̄ + τ θ."""
    for target_parameter, parameter in zip(target.parameters(), source.parameters(), strict=True):
        target_parameter.lerp_(parameter, tau)


def set_learning_rate(group: dict[str, Tensor | float], lr: float) -> None:
    """Sets the rate of an optimizer's parameter `group`, in place if it is a tensor that a captured graph reads."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(lr)
    else:
        group["lr"] = lr
