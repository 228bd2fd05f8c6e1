"""Builds the parts that acting needs from a config: the task, the encoders and the policies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms import ALGORITHMS, Algorithm, AlgorithmContext
from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.plugins import resolve_class
from lsr_lightning.config.schema import PlayerConfig, TrainConfig
from lsr_lightning.errors import InputError, wrap_user_errors
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.policy import Features, ObservationEncoder, Policy
from lsr_lightning.networks.actor_critic import InputMask
from lsr_lightning.networks.skill_encoding import make_skill_embeddings
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.contract import Task
from lsr_lightning.tasks.mujoco.walker_task import require_walker
from lsr_lightning.utils.imports import add_file_search_paths, import_object, instantiate


@dataclass
class AlgorithmFactory:
    """A player's algorithm class, with its constructor's arguments."""

    algorithm_class: type[Algorithm]
    context: AlgorithmContext
    options: Any
    network_count: int  # 1, or with `separate` the number of skills
    label: str

    def build_algorithms(self) -> list[Algorithm]:
        return self._build_each(self.algorithm_class)

    def build_actors(self) -> list[nn.Module]:
        actors = self._build_each(self.algorithm_class.build_actor)
        is_masked = any(isinstance(module, InputMask) for module in actors[0].modules())
        if self.context.actor_mask is not None and not is_masked:
            raise InputError(f"{self.label}: with hardware.onboard, the actor must apply InputMask(context.actor_mask)")
        return actors

    def _build_each(self, build: Callable[..., Any]) -> list[Any]:
        return [instantiate(build, self.label, self.context, self.options) for _ in range(self.network_count)]


def build_task(config: TrainConfig, agent_state: dict[str, Any] | None = None) -> Task:
    """Builds the task from its files, or from the copy in `agent_state`, the result of `Agent.state_dict`."""
    add_file_search_paths(config.task, config.method)
    if agent_state is None:
        return make_task(config.task, config.task_args, config.vector_env, goal_conditioned=config.goal_conditioned)
    task = make_task(config.task, config.task_args, config.vector_env, agent_state["task"]["spec"])
    task.load_state_dict(agent_state["task"]["state"])
    return task


def build_agent(config: TrainConfig, task: Task | None = None) -> Agent:
    """Returns an agent with untrained policies. `task` replaces the one that `config` names."""
    task = task or build_task(config)
    policies = {}
    for name in config.players:
        player_config = config.get_player_config(name)
        encoder = build_encoder(task, player_config, config.feature_map)
        actors = make_algorithm_factory(config, name, encoder.output_size, task).build_actors()
        policies[name] = Policy(task, player_config.frame, encoder, actors, player_config.postural)
    return Agent(config, task, policies)


def make_algorithm_factory(
    config: TrainConfig, name: str, state_size: int, task: Task, dtype: torch.dtype = torch.float32
) -> AlgorithmFactory:
    """Resolves the `algorithm` and `algorithm_options` of the player `name`."""
    player_config = config.get_player_config(name)
    key = f"{config.get_player_key(name)}.algorithm"
    algorithm_class = resolve_class(player_config.algorithm, key, ALGORITHMS, Algorithm)  # type: ignore[type-abstract]
    actor_mask = None if player_config.postural else task.get_actor_mask()
    if actor_mask is not None:
        if config.feature_map or not player_config.features:
            raise InputError(f"hardware.onboard selects among the task's features, which the {name} player replaces")
        actor_mask = nn.functional.pad(actor_mask, (0, state_size - len(actor_mask)), value=True)  # the skill
    learner_config = config.get_learner_config(name)
    return AlgorithmFactory(
        algorithm_class,
        AlgorithmContext(state_size, task.action_size, player_config.lr, learner_config, dtype, actor_mask),
        config_from_dict(algorithm_class.Options, player_config.algorithm_options, f"{key}_options"),
        network_count=player_config.skills if player_config.separate else 1,
        label=f"{key}={player_config.algorithm}",
    )


def build_encoder(task: Task, config: PlayerConfig, feature_map: str | None) -> ObservationEncoder:
    """`feature_map` names a user's `Features`, which replaces the task's whatever `config.features` is."""
    label = f"feature_map={feature_map}" if feature_map else f"{type(task).__name__}: features"
    features: Callable[[Tensor], Tensor]
    if config.postural:
        features = require_walker(task, "a player with postural=true").compute_posture_features
    elif feature_map:
        features = instantiate(import_object(feature_map, "feature_map", Features), label, task)
    else:
        features = Features(task) if config.features else nn.Identity()
    if config.skills == 1 or config.separate:
        skill_embeddings = torch.zeros(config.skills, 0)
    else:
        skill_embeddings = make_skill_embeddings(config.skills, config.code)
    heading = task.heading if config.code == "bearing" else None
    return ObservationEncoder(features, _infer_feature_size(features, task, label), skill_embeddings, heading)


def _infer_feature_size(features: Callable[[Tensor], Tensor], task: Task, label: str) -> int:
    with wrap_user_errors(label):
        output = features(torch.tensor(task.home).float().expand(2, -1))
    if isinstance(output, Tensor) and output.shape[:-1] == (2,) and output.dtype == torch.float32:
        return output.shape[-1]
    actual = f"{output.dtype} of shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    raise InputError(f"{label} returned {actual} for 2 observations; expected a float32 tensor [2, size]")
