"""Exports policies as ONNX models that map raw observations to actions in the task's units."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import FORWARD_PLAYER, RECOVERY_PLAYER
from lsr_lightning.errors import InputError, RunError, format_exception, require_extra
from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.utils.files import open_atomic

_TOLERANCE = 1e-4
# They differ, so that verification also tests the dynamic batch dimension.
_TRACE_BATCH_SIZE = 2
_VERIFICATION_BATCH_SIZE = 5


class _ModelSpec(NamedTuple):
    file_name: str
    function: Callable[..., Tensor]
    inputs: dict[str, Tensor]  # examples, in the order of the function's parameters
    output_name: str


class _ExportModule(nn.Module):
    """Wraps `function`. Subtracts `observation_offset` from float64 inputs before casting them to float32."""

    def __init__(self, function: Callable[..., Tensor], observation_offset: Tensor) -> None:
        super().__init__()
        self.function = function
        self.observation_offset = observation_offset

    def forward(self, *inputs: Tensor) -> Tensor:
        arguments = [(x - self.observation_offset).float() if x.dtype == torch.float64 else x for x in inputs]
        return self.function(*arguments)


def export_onnx(agent: Agent | TransferAgent, output_directory: Path) -> list[Path]:
    """Writes the forward policy, skills, recovery policy and controller that `agent` has. Returns the paths.

    Each model is run in onnxruntime and compared with `agent` before it is written.
    """
    require_extra("onnx", "onnxscript", "onnxruntime")
    low_level_agent = agent.low_level_agent
    specs = _list_model_specs(agent)
    if not specs:
        players = low_level_agent.config.players
        raise InputError(f"`lsr export` requires a reset or a forward player, but this run has players={players}")
    observation_offset = torch.as_tensor(low_level_agent.task.observation_offset, dtype=torch.float64)
    paths = []
    for spec in specs:
        module = _ExportModule(spec.function, observation_offset).eval()
        model_bytes = _convert_to_onnx(module, spec)
        _verify_model(model_bytes, module, spec)
        output_directory.mkdir(parents=True, exist_ok=True)
        path = output_directory / spec.file_name
        with open_atomic(path) as file:
            file.write(model_bytes)
        paths.append(path)
    return paths


def _list_model_specs(agent: Agent | TransferAgent) -> list[_ModelSpec]:
    low_level_agent = agent.low_level_agent
    task = low_level_agent.task
    # An observation with an offset would lose precision in float32.
    dtype = torch.float64 if np.any(task.observation_offset) else torch.float32
    noise = np.random.default_rng(0).normal(0, 0.1, (2, _VERIFICATION_BATCH_SIZE, len(task.home)))
    obs, start = torch.tensor(task.home + noise, dtype=dtype)
    indices = torch.arange(_VERIFICATION_BATCH_SIZE)

    specs = []
    if FORWARD_PLAYER in low_level_agent.policies:
        specs.append(_ModelSpec("forward.onnx", low_level_agent.act_batch, {"obs": obs}, "action"))
    if low_level_agent.num_skills:
        z = indices % low_level_agent.num_skills
        specs.append(_ModelSpec("skills.onnx", agent.skill_batch, {"z": z, "obs": obs, "start": start}, "action"))
    if low_level_agent.config.recovery:
        recover = partial(low_level_agent.act_batch, player=RECOVERY_PLAYER)
        specs.append(_ModelSpec("recovery.onnx", recover, {"obs": obs}, "action"))
    if isinstance(agent, TransferAgent):
        goal = indices % len(agent.course.goals)
        specs.append(_ModelSpec("controller.onnx", agent.choose_batch, {"obs": obs, "goal": goal}, "z"))
    return specs


def _convert_to_onnx(module: _ExportModule, spec: _ModelSpec) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch_dimension = torch.export.Dim("batch")
    example_inputs = tuple(tensor[:_TRACE_BATCH_SIZE].clone() for tensor in spec.inputs.values())
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                example_inputs,
                input_names=list(spec.inputs),
                output_names=[spec.output_name],
                dynamic_shapes=(tuple({0: batch_dimension} for _ in example_inputs),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        reason = format_exception(cause)[:300]
        raise RunError(f"{spec.file_name}: the actor or the features cannot be traced: {reason}") from error
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    return model.SerializeToString()


def _verify_model(model_bytes: bytes, module: _ExportModule, spec: _ModelSpec) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(model_bytes, providers=["CPUExecutionProvider"])
    (actual,) = session.run(None, {name: tensor.numpy() for name, tensor in spec.inputs.items()})
    expected = module(*spec.inputs.values()).numpy()
    if not np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise RunError(f"{spec.file_name} was not written: its output differs from the agent's by over {_TOLERANCE:g}")
