"""Multilayer perceptrons."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class BFloat16MLP(nn.Sequential):
    """Runs its hidden layers in bf16. The output layer stays in fp32, as Q-values differ by less than bf16 resolves."""

    def forward(self, x: Tensor) -> Tensor:
        *hidden_layers, output_layer = self
        # Autocast's cache of cast weights is incompatible with CUDA graphs.
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            for layer in hidden_layers:
                x = layer(x)
        return output_layer(x.float())


def build_mlp(
    input_size: int,
    hidden_sizes: list[int],
    output_size: int,
    layer_norm: bool = False,
    dtype: torch.dtype = torch.float32,
) -> nn.Sequential:
    """Returns a ReLU network from [..., input_size] to [..., output_size].

    Args:
        layer_norm: Whether to normalize the first hidden layer, before its activation.
        dtype: Of the arithmetic in hidden layers. Parameters and outputs are always fp32.
    """
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise([input_size, *hidden_sizes]):
        layers.append(nn.Linear(in_features, out_features))
        layers.append(nn.ReLU(inplace=True))
    layers.append(nn.Linear(hidden_sizes[-1], output_size))
    if layer_norm:
        layers.insert(1, nn.LayerNorm(hidden_sizes[0], elementwise_affine=False))
    return BFloat16MLP(*layers) if dtype == torch.bfloat16 else nn.Sequential(*layers)
