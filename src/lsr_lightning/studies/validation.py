"""Builds the components of each job without training, so that an invalid study fails before its first job starts."""

from contextlib import closing
from functools import cache

import torch

from lsr_lightning.config.compose import compose_transfer_config
from lsr_lightning.errors import prefix_errors
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.game.builder import build_game
from lsr_lightning.game.update_schedule import validate_update_schedule
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.runs.loading import load_source, restore_skills
from lsr_lightning.studies.job import Job
from lsr_lightning.training.settings import compose_train_config


def validate_jobs(jobs: list[Job]) -> None:
    """Raises `InputError` for the first invalid job. Validity is independent of the seed, so one seed is checked."""
    first_seed_jobs: dict[tuple[str, str], Job] = {}
    for job in jobs:
        first_seed_jobs.setdefault((job.group, job.label), job)

    validate_training_job = cache(_validate_training_job)  # transfers reuse their upstream job's agent
    for job in first_seed_jobs.values():
        with prefix_errors(f"groups.{job.group}, {job.label}"):
            if job.command == "train":
                validate_training_job(job)
                continue
            config = compose_transfer_config(job.settings)
            if job.upstream_job:
                skills = validate_training_job(job.upstream_job)
            else:
                checkpoint, _ = load_source(config.skills)
                skills = restore_skills(checkpoint)
            TransferAgent(config, skills)  # raises if the skills are incompatible


def _validate_training_job(job: Job) -> Agent:
    """Builds the game of `job`, and returns its untrained agent."""
    config = compose_train_config(job.settings)
    task = build_task(config)
    goal_examples = None
    if task.has_goal and not config.goal_examples:
        # A placeholder: generating goal examples takes seconds, and cannot fail.
        goal_examples = torch.tensor(task.goal)[None].float()
    with closing(task):
        game = build_game(config, task, goal_examples)
    validate_update_schedule(config, game)
    return game.agent
