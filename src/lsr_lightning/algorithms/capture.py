"""Captures an update as a graph, and replays it. For small networks, Python costs more than the arithmetic."""

import threading
import warnings
from collections.abc import Callable, Iterable
from operator import getitem
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode

from lsr_lightning.utils.distributed import is_distributed

Update = Callable[..., Any]  # maps tensors to a dict of tensors
_Script = Callable[..., tuple[Any, ...]]  # the first element is the result of the update

CPU_WARMUP_CALLS = 50  # a capture costs about as much as this many updates, so a short run makes none
_CAPTURE_LOCK = threading.Lock()  # the TorchScript frontend has global state


def capture_update(
    update: Update, optimizer: torch.optim.Optimizer, device: torch.device, enabled: bool = True
) -> Update:
    """Returns `update` as a graph, or unchanged if not `enabled` or if its gradients are averaged over ranks.

    `update` must take tensors of fixed shapes, run the same operators on every call, draw no random numbers, and
    change state only in place. Capture it again after `optimizer`, which it steps, has loaded or dropped state.
    """
    is_captured = enabled and not is_distributed()
    is_cuda = device.type == "cuda"
    for group in optimizer.param_groups:
        lr = float(group["lr"])
        # A graph sees a change of the learning rate only if that is a tensor.
        lr_tensor = torch.tensor(lr, dtype=torch.float32 if is_cuda else torch.float64, device=device)
        group.update(lr=lr_tensor if is_captured else lr, capturable=is_captured and is_cuda)
    if not is_captured:
        return update
    return CudaGraphModule(update, warmup=3, device=device) if is_cuda else CpuGraph(update)


class CpuGraph:
    """Replays the operators of `update` in TorchScript's interpreter, which needs no compiler and releases the GIL.

    The kernels are those of the eager call, so the results are identical.
    """

    def __init__(self, update: Update) -> None:
        self.update = update
        self.call_count = 0
        self.graph: _Script | None = None

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        if self.graph is not None:
            with torch.no_grad(), torch.jit.optimized_execution(False):  # fusion would change the rounding
                return self.graph(*inputs)[0]
        self.call_count += 1
        if self.call_count <= CPU_WARMUP_CALLS:
            return self.update(*inputs)
        with _CAPTURE_LOCK:
            with _OperatorRecorder(inputs) as recorder:
                outputs = self.update(*inputs)
            self.graph = recorder.build_script(outputs)
        return outputs


class _OperatorRecorder(TorchDispatchMode):
    """Records the operators that this thread runs, including those of autograd and of the optimizer.

    Unlike `make_fx`, it does not patch `nn.Module`, which other threads are using.
    """

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.state = nn.Module()  # holds the tensors that outlive a call, such as weights
        self.nodes = {tensor: self.graph.placeholder(f"input_{index}") for index, tensor in enumerate(inputs)}
        self.mutated_lists: list[fx.Node] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        if operator.namespace == "profiler":
            return result
        node_args, node_kwargs = fx.node.map_aggregate((args, kwargs), self._get_node)
        if result is None:  # an in-place operator on a list of tensors, such as fused Adam
            self.mutated_lists.append(self.graph.call_function(list, (node_args[0],)))
            node_args = (self.mutated_lists[-1], *node_args[1:])
        node = self.graph.call_function(operator.overloadpacket, node_args, dict(node_kwargs))
        if isinstance(result, Tensor):
            self.nodes[result] = node
        elif isinstance(result, tuple | list):
            for index, tensor in enumerate(result):
                if tensor is not None:
                    self.nodes[tensor] = self.graph.call_function(getitem, (node, index))
        elif result is not None:
            raise TypeError(f"{operator} returns a Python value, so the update cannot be captured")
        return result

    def build_script(self, outputs: dict[str, Tensor]) -> _Script:
        # TorchScript removes an operator that mutates a list as dead code, unless that list is returned.
        self.graph.output(({key: self._get_node(value) for key, value in outputs.items()}, *self.mutated_lists))
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.script(fx.GraphModule(self.state, self.graph))

    def _get_node(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value not in self.nodes:
            name = f"state_{len(self.nodes)}"
            self.state.register_buffer(name, value.detach())
            self.nodes[value] = self.graph.get_attr(name)
        return self.nodes[value]
