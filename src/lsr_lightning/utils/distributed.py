"""Collective operations, which every rank must call in the same order. With one rank they do not communicate."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def is_distributed() -> bool:
    return dist.is_initialized() and dist.get_world_size() > 1


def all_reduce_sum_(tensor: Tensor) -> Tensor:
    """Sums `tensor` over ranks, in place."""
    return _run_collective(dist.all_reduce, tensor)


def broadcast_(tensor: Tensor) -> Tensor:
    """Overwrites `tensor` with its value on rank 0."""
    return _run_collective(partial(dist.broadcast, src=0), tensor)


def _run_collective(collective: Callable[[Tensor], Any], tensor: Tensor) -> Tensor:
    if is_distributed():
        buffer = tensor.cuda() if dist.get_backend() == "nccl" else tensor  # NCCL requires CUDA tensors
        collective(buffer)
        tensor.copy_(buffer)
    return tensor


def all_reduce_mean_(tensor: Tensor) -> Tensor:
    """Averages `tensor` over ranks, in place."""
    return all_reduce_sum_(tensor).div_(dist.get_world_size()) if is_distributed() else tensor


def all_reduce_max(values: list[int], device: torch.device) -> list[int]:
    """Returns the elementwise maximum of `values` over ranks."""
    if not is_distributed():
        return values
    tensor = torch.tensor(values, dtype=torch.int64, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def gather_to_rank_zero(state: Any) -> list[Any]:
    """Returns every rank's `state` on rank 0, and an empty list on the others."""
    if not is_distributed():
        return [state]
    # Plain pickling cannot restore unsigned tensors, such as a random generator's state.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    gathered = [b""] * dist.get_world_size() if dist.get_rank() == 0 else None
    dist.gather_object(buffer.getvalue(), gathered)
    return [torch.load(io.BytesIO(data), map_location="cpu", weights_only=True) for data in gathered or ()]


def all_reduce_any(flag: bool, device: torch.device) -> bool:
    """Returns whether `flag` is true on any rank."""
    return bool(all_reduce_max([flag], device)[0])
