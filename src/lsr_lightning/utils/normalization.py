"""Running statistics, for observations and rewards whose scale is not known in advance."""

import math

import torch
from torch import Tensor, nn

from lsr_lightning.utils.distributed import all_reduce_sum_

_FLOAT32_RESOLUTION = torch.finfo(torch.float32).eps / 2


class RunningMeanStd(nn.Module):
    """The mean and variance of each of `size` columns, in float64 and identical on all ranks.

    Args:
        min_std: Added in quadrature to the standard deviation. If it is 0, z-scores do not depend on the unit, and
            those of a constant column are 0.
        clip: The largest magnitude of a z-score.
    """

    def __init__(self, size: int, min_std: float = 0.0, clip: float = math.inf) -> None:
        super().__init__()
        self.clip = clip
        self.count = nn.Buffer(torch.tensor(0))
        self.mean = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.variance = nn.Buffer(torch.ones(size, dtype=torch.float64))
        self.min_std = nn.Buffer(torch.tensor(min_std, dtype=torch.float64))
        # In float32, so that `forward` needs no conversion.
        self.shift = nn.Buffer(torch.zeros(size), persistent=False)
        self.inverse_std = nn.Buffer(torch.ones(size), persistent=False)
        self._update_scale()
        self.register_load_state_dict_post_hook(_update_scale_after_load)

    def forward(self, x: Tensor) -> Tensor:
        """Returns the z-scores of `x` [..., size], on the device of `x`."""
        return ((x - self.shift.to(x)) * self.inverse_std.to(x)).clamp(-self.clip, self.clip)

    def update(self, x: Tensor, rate: float | None = None) -> None:
        """Adds the rows of `x` [..., size] from all ranks. A collective call.

        Without `rate`, the statistics are those of all rows so far. With it, they are moving averages of each
        batch's statistics, in which this batch has the weight `rate`.
        """
        # Sums about the previous mean lose no precision to a large offset (Chan et al., 1979).
        centered = x.flatten(end_dim=-2).double() - self.mean
        sums = torch.cat([centered.new_tensor([len(centered)]), centered.sum(0), centered.square().sum(0)])
        all_reduce_sum_(sums)
        batch_count = int(sums[0])
        if not batch_count:
            return
        offset, mean_square = (sums[1:] / batch_count).tensor_split(2)
        batch_variance = (mean_square - offset**2).clamp(min=0)
        if rate is None or not self.count:
            rate = batch_count / (int(self.count) + batch_count)
            batch_variance += (1 - rate) * offset**2  # the variance between the old mean and the new
        self.variance.lerp_(batch_variance, rate)
        self.mean.add_(rate * offset)
        self.count.add_(batch_count)
        self._update_scale()

    def _update_scale(self) -> None:
        variance = self.variance + self.min_std**2
        is_constant = (variance <= (_FLOAT32_RESOLUTION * self.mean) ** 2) & (self.min_std == 0)
        self.shift.copy_(self.mean)
        self.inverse_std.copy_(variance.rsqrt().masked_fill(is_constant, 0))


def _update_scale_after_load(module: RunningMeanStd, _: object) -> None:
    module._update_scale()
