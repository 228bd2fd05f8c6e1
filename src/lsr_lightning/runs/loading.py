"""Loads agents from a source: a run directory, a checkpoint file, a `models:/` URI or `DEMO_URI`."""

import os
from pathlib import Path
from typing import Any

from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.schema import TrainConfig, TransferConfig
from lsr_lightning.errors import InputError
from lsr_lightning.evaluation.evaluator import make_evaluator
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.agent_builder import build_agent, build_task
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.runs.checkpoint import load_checkpoint, load_latest_checkpoint
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tracking import registry
from lsr_lightning.utils.cpu import get_available_cpu_count
from lsr_lightning.utils.files import expand_user_path
from lsr_lightning.utils.seeding import fork_seeded_rng

DEMO_URI = "demo:ant"
DEMO_PATH = Path(__file__).with_name("demo.ckpt")
_COUNTER_KEYS = ("steps", "seconds", "interventions", "falls", "lifetime_reward")


def load_source(source: str | os.PathLike[str]) -> tuple[dict[str, Any], str]:
    """Returns the checkpoint of `source`, and its permanent URI: an absolute path, or a model's version number."""
    if str(source).startswith("models:"):
        with registry.download_model(str(source)) as (path, version_uri):
            return load_checkpoint(path), version_uri
    if source == DEMO_URI:
        return load_checkpoint(DEMO_PATH), DEMO_URI
    path = expand_user_path(source)
    if path.is_file():
        checkpoint = load_checkpoint(path)
    else:
        _, checkpoint = load_latest_checkpoint(Run.from_directory(path))
    return checkpoint, str(path.resolve())


def load_skills(source: str) -> tuple[Agent, str]:
    """Returns the low-level agent of `source`, and its permanent URI. Rejects the directory of an unfinished run."""
    checkpoint, source_uri = load_source(source)
    skills = restore_skills(checkpoint)
    if checkpoint["kind"] == "train" and Path(source_uri).is_dir() and not checkpoint.get("stopped_early"):
        steps = checkpoint["steps"]
        if steps + skills.config.total_env_count <= skills.config.steps:
            raise InputError(
                f"skills={source} has trained for only {steps:,} of its {skills.config.steps:,} steps; "
                "finish it with `lsr resume`, or name one of its checkpoints"
            )
    return skills, source_uri


def restore_skills(checkpoint: dict[str, Any]) -> Agent:
    """Returns the agent of a training run, or the low-level agent of a transfer run."""
    if checkpoint["kind"] == "transfer":
        checkpoint = checkpoint["agent"]["skills"]
    with fork_seeded_rng(0):  # weight initialization must not advance the caller's generator
        config = config_from_dict(TrainConfig, checkpoint["config"])
        agent = build_agent(config, build_task(config, checkpoint["agent"]))
    agent.load_state_dict(checkpoint["agent"])
    return agent


def restore_agent(checkpoint: dict[str, Any]) -> Agent | TransferAgent:
    """Returns the agent of a training run, or the controller of a transfer run with its skills."""
    skills = restore_skills(checkpoint)
    if checkpoint["kind"] == "train":
        return skills
    with fork_seeded_rng(0):
        agent = TransferAgent(config_from_dict(TransferConfig, checkpoint["config"]), skills)
    agent.load_state_dict(checkpoint["agent"])
    return agent


def evaluate_source(source: str) -> dict[str, float]:
    """Returns the metrics of a new evaluation of `source`, with the counters of its run."""
    checkpoint, _ = load_source(source)
    agent = restore_agent(checkpoint)
    if isinstance(agent, Agent):
        agent.config.require_simulated_task("eval")
    evaluate = make_evaluator(agent, get_available_cpu_count())
    return evaluate().metrics | extract_counters(checkpoint)


def extract_counters(values: dict[str, Any]) -> dict[str, float]:
    """Returns the run's totals, such as `steps`, from a checkpoint or a result."""
    return {key: values[key] for key in _COUNTER_KEYS if key in values}
