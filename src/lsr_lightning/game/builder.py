"""Builds the components of a game from a config. The components themselves take only their own settings."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lsr_lightning.algorithms.base import Algorithm
from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.plugins import resolve_class
from lsr_lightning.config.schema import RESET_PLAYER, TrainConfig
from lsr_lightning.data.ring_buffer import check_memory_limit
from lsr_lightning.envs.real_time import InterventionCallback, RealTimeWrapper, load_intervention_callback
from lsr_lightning.envs.reset_free_env import ResetFreeEnv
from lsr_lightning.envs.task_env import InitialStateSampler
from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.agent_builder import build_agent, build_encoder, build_task, make_algorithm_factory
from lsr_lightning.game.augmentation import SymmetryAugmentation
from lsr_lightning.game.behavior_policy import BehaviorPolicy
from lsr_lightning.game.critic_snapshot import CriticSnapshot
from lsr_lightning.game.goal_setting import GoalSampler, GoalSetting
from lsr_lightning.game.inputs import InputData, ignore_own_goals, load_input_data, make_goal_sampler
from lsr_lightning.game.leave_no_trace import LeaveNoTraceSchedule
from lsr_lightning.game.player import Player
from lsr_lightning.game.recovery import RecoverySchedule
from lsr_lightning.game.reversibility import ReversibilitySchedule
from lsr_lightning.game.rollout_worker import RolloutWorker
from lsr_lightning.game.turn_buffer import TurnBuffer
from lsr_lightning.game.turn_schedule import ScheduleContext, TurnSchedule
from lsr_lightning.game.turn_taking import TurnTaking
from lsr_lightning.networks.precision import select_compute_dtype
from lsr_lightning.rewards.manager import RewardManager
from lsr_lightning.rewards.objective import GroundTruthObjective, Objective
from lsr_lightning.rewards.term import OpponentReturn, RewardContext, RewardTerm
from lsr_lightning.rewards.vice import GoalClassifier
from lsr_lightning.tasks.contract import Task
from lsr_lightning.tasks.goal_examples import load_goal_examples
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.utils.imports import import_object, instantiate
from lsr_lightning.utils.random_state import GlobalGenerators
from lsr_lightning.utils.seeding import derive_seed, fork_seeded_rng
from lsr_lightning.utils.signals import SignalHandler

TURN_SCHEDULES: dict[str, type[TurnSchedule]] = {
    "round_robin": TurnSchedule,
    "leave_no_trace": LeaveNoTraceSchedule,
    "reversibility": ReversibilitySchedule,
}


@dataclass
class GameComponents:
    """The parts of a game that are the same on all ranks."""

    task: Task
    objective: Objective
    schedule: TurnSchedule
    players: dict[str, Player]
    agent: Agent  # the policies that act, on the CPU
    reward_critics: dict[str, CriticSnapshot]  # for reward terms, on the learners' device
    opponent_return: OpponentReturn | None
    intervention_callback: InterventionCallback | None
    input_data: InputData
    sample_goals: GoalSampler | None

    def sync_weights(self) -> None:
        """Copies the players' weights to the acting policies and to the critic snapshots."""
        for name, player in self.players.items():
            for actor, algorithm in zip(self.agent.policies[name].actors, player.algorithms, strict=True):
                actor.load_state_dict(algorithm.actor.state_dict())
        for name, snapshot in [*self.reward_critics.items(), *self.schedule.context.critics.items()]:
            snapshot.sync_weights(self.players[name].algorithms[0])
        self.schedule.sync_weights(self.players)


def build_game(
    config: TrainConfig,
    task: Task | None = None,
    goal_examples: Tensor | None = None,
    input_data: InputData | None = None,
) -> GameComponents:
    """Raises `InputError` if the settings do not fit. The other arguments replace what `config` names."""
    task = task or build_task(config)
    _check_memory(config, task)
    task.validate_for_training()
    if config.total_env_count > 1 or config.eval:
        task.prepare_copies()
    intervention_callback = load_intervention_callback(config.on_intervention)
    if input_data is None:
        input_data = load_input_data(config, task)
    sample_goals = make_goal_sampler(config, task, input_data)

    # Terms and the schedule keep references to these, which can be filled only when all players exist.
    reward_critics: dict[str, CriticSnapshot] = {}
    schedule_critics: dict[str, CriticSnapshot] = {}
    with fork_seeded_rng(config.seed):
        schedule = _build_schedule(config, task, schedule_critics)
        objective = _build_objective(config, task, goal_examples)
        players = {}
        for name in config.players:
            context = make_reward_context(config, name, task, objective, reward_critics)
            if "demonstrations" in input_data:
                raw_obs = input_data["demonstrations"]["observations"].numpy()
                context = replace(context, demonstrated_obs=torch.from_numpy(task.to_float32(raw_obs)))
            players[name] = _build_player(config, context, schedule)
        agent = build_agent(config, task)

    terms = [term for player in players.values() for term in player.rewards.terms.values()]
    for name in {name for term in terms for name in term.required_critics}:
        algorithm = _get_algorithm_with_critic(players, name)
        reward_critics[name] = CriticSnapshot(players[name].encoder, algorithm)
    for name in schedule.required_critics:
        algorithm = _get_algorithm_with_critic(players, name)
        schedule_critics[name] = CriticSnapshot(agent.policies[name].encoder, algorithm)
    opponent_return = _get_opponent_return(players)
    if "demonstrations" in input_data and "rewards" not in input_data["demonstrations"] and not task.goal_space:
        _reject_task_reward(config, terms)

    game = GameComponents(
        task,
        objective,
        schedule,
        players,
        agent,
        reward_critics,
        opponent_return,
        intervention_callback,
        input_data,
        sample_goals,
    )
    game.sync_weights()
    return game


def build_rollout_worker(
    config: TrainConfig, game: GameComponents, rank: int, physics_threads: int, signals: SignalHandler
) -> RolloutWorker:
    """Creates the envs of one rank. `RolloutWorker.start` then resets or restores them."""
    get_seed = partial(derive_seed, config.seed, rank=rank)
    turn_taking = TurnTaking(
        game.schedule, config.robots, get_seed("turns"), config.homing, config.oracle_resets, config.reset_every
    )
    policy = BehaviorPolicy(game.task, list(game.agent.policies.values()), turn_taking, get_seed("actions"))
    global_generators = GlobalGenerators(get_seed("global"))
    with global_generators:
        simulator = game.task.make_training_world(config.robots, physics_threads, config.exact_physics)
        world = RealTimeWrapper(simulator, config.control_hz, game.intervention_callback, signals)
        sample_initial_states = _get_initial_state_sampler(config, game)
        env = ResetFreeEnv(game.task, world, sample_initial_states, policy.rescale_action, get_seed("env"))
        goal_setting = None
        if game.sample_goals:
            ignore_own_goals(simulator)
            return_share = 0.0 if config.goals else config.return_share
            goal_setting = GoalSetting(game.task, game.sample_goals, config.robots, get_seed("goals"), return_share)
    round_length = sum(player.turn for player in game.schedule.context.players.values())
    capacity = config.learner.buffer_size + config.robots * round_length
    turn_buffer = TurnBuffer(capacity)
    if game.opponent_return:
        opponent, discount = game.opponent_return
        turn_buffer = TurnBuffer(capacity, config.players.index(opponent), discount, game.schedule.recovery_index)
    return RolloutWorker(world, env, policy, turn_buffer, game.objective, global_generators, goal_setting)


def make_reward_context(
    config: TrainConfig, name: str, task: Task, objective: Objective, critics: dict[str, CriticSnapshot]
) -> RewardContext:
    """Selects the settings that the reward terms of the player `name` may read."""
    player_config = config.get_player_config(name)
    learner_config = config.get_learner_config(name)
    return RewardContext(
        task=task,
        objective=objective,
        player=name,
        turn_lengths={other: config.get_player_config(other).turn for other in config.players},
        num_skills=player_config.skills,
        frame=player_config.frame,
        gamma=learner_config.gamma,
        batch_size=learner_config.batch_size,
        xy_prior=config.xy_prior,
        value_functions=critics,
    )


def _build_player(config: TrainConfig, context: RewardContext, schedule: TurnSchedule) -> Player:
    name = context.player
    task = context.task
    player_config = config.get_player_config(name)
    learner_config = config.get_learner_config(name)
    dtype = select_compute_dtype(
        learner_config.precision, config.trainer.accelerator, learner_config.batch_size, learner_config.width
    )
    encoder = build_encoder(task, player_config, config.feature_map)
    algorithms = make_algorithm_factory(config, name, encoder.output_size, task, dtype).build_algorithms()
    rewards = RewardManager({key: config.rewards[key] for key in config.get_reward_names(name)}, context)

    symmetries = task.symmetries() if config.augment else []
    for key, term in rewards.terms.items():
        if symmetries and not term.is_recomputable:
            raise InputError(f"augment=true needs rewards that follow from the observations, and {key} does not")

    if player_config.relocate and not isinstance(task, Locomotion):
        raise InputError(f"{config.get_player_key(name)}.relocate is for a walker")

    if player_config.hindsight and task.goal_space and context.objective.is_learned:
        raise InputError(f"hindsight uses the task's own reward, unlike vice=true; set {name}.hindsight=0")

    player_class = Player
    if player_config.player:
        player_class = import_object(player_config.player, f"{config.get_player_key(name)}.player", Player)
    augment = SymmetryAugmentation(symmetries)
    is_terminal = partial(schedule.is_terminal, name)
    return player_class(name, player_config, learner_config, encoder, algorithms, rewards, augment, is_terminal)


def _reject_task_reward(config: TrainConfig, terms: list[RewardTerm]) -> None:
    if any(term.is_task_reward and not term.is_recomputable for term in terms):
        raise InputError(f"demonstrations={config.demonstrations} has no key 'rewards', which this task's players need")


def _get_default_schedule_name(config: TrainConfig) -> str:
    if config.safety is not None:
        return "leave_no_trace"
    return "reversibility" if config.tests_reversibility else "round_robin"


def _build_schedule(config: TrainConfig, task: Task, critics: dict[str, CriticSnapshot]) -> TurnSchedule:
    name = config.turn_schedule or _get_default_schedule_name(config)
    schedule_class = resolve_class(name, "turn_schedule", TURN_SCHEDULES, TurnSchedule)
    values = config.turn_schedule_options
    if config.safety is not None:
        if not issubclass(schedule_class, LeaveNoTraceSchedule):
            raise InputError(f"safety={config.safety} is for leave_no_trace, not turn_schedule={name}; set safety=null")
        values = {"safety": config.safety} | values

    def make_context(players: list[str]) -> ScheduleContext:
        return ScheduleContext(
            task,
            players={player: config.get_player_config(player) for player in players},
            gammas={player: config.get_learner_config(player).gamma for player in players},
            critics=critics,
        )

    options = config_from_dict(schedule_class.Options, values, "turn_schedule_options")
    schedule = instantiate(schedule_class, f"turn_schedule={name}", make_context(config.scheduled_players), options)
    if config.recovery:
        return RecoverySchedule(make_context(config.players), schedule, config.recovery_timeout)
    return schedule


def _build_objective(config: TrainConfig, task: Task, goal_examples: Tensor | None) -> Objective:
    if not config.vice:
        return GroundTruthObjective(task)
    if goal_examples is None:
        goal_examples = _get_goal_examples(config, task)
    return GoalClassifier(config.classifier, task, goal_examples)


def _get_goal_examples(config: TrainConfig, task: Task) -> Tensor:
    if config.goal_examples:
        examples = load_goal_examples(config.goal_examples, task.observation_size)
        task.calibrate(examples)
        return torch.from_numpy(task.to_float32(examples))
    if not task.has_goal:
        raise InputError(f"{config.task} has no goal to make examples of; give goal_examples=FILE")
    rng = np.random.default_rng(derive_seed(config.seed, "goals"))
    return torch.tensor(task.goal_examples(config.classifier.examples, rng)).float()


def _get_opponent_return(players: dict[str, Player]) -> OpponentReturn | None:
    """Returns the one return that the reward terms need in replay, if any."""
    requests = set()
    for index, (name, player) in enumerate(players.items()):
        for key, term in player.rewards.terms.items():
            if term.opponent_return is None:
                continue
            opponent = term.opponent_return.opponent
            if opponent not in list(players)[index + 1 :]:
                raise InputError(
                    f"rewards.{key} needs the return that follows a turn, so players must list {name} before {opponent}"
                )
            requests.add(term.opponent_return)
    if len(requests) > 1:
        raise InputError(f"replay stores one opponent's return, but the rewards require {sorted(requests)}")
    return next(iter(requests), None)


def _get_algorithm_with_critic(players: dict[str, Player], name: str) -> Algorithm:
    if name not in players:
        raise make_unknown_name_error("player in required_critics", name, players)
    player = players[name]
    if player.config.skills > 1 or player.config.frame != "world":
        raise InputError(f"reading the {name} player's critic needs {name}.skills=1 and {name}.frame=world")
    if not hasattr(player.algorithms[0], "critic"):
        raise InputError(f"the {name} player's critic is required, but {player.config.algorithm} has no `critic`")
    return player.algorithms[0]


def _get_initial_state_sampler(config: TrainConfig, game: GameComponents) -> InitialStateSampler:
    if game.schedule.get_initial_state() is not None:
        return lambda count, rng: np.asarray(game.schedule.get_initial_state())
    # Without a reset player to move it away, an episodic forward player could start at its goal.
    is_episodic = (config.oracle_resets or config.reset_every) and RESET_PLAYER not in config.players
    if is_episodic or game.task.goal_space:
        return game.task.draw_starts
    return lambda count, rng: game.task.home


def _check_memory(config: TrainConfig, task: Task) -> None:
    players = [config.get_player_config(name) for name in config.players]
    learners = [config.get_learner_config(name) for name in config.players]
    row_bytes = 4 * (3 * task.observation_size + task.action_size + sum(task.step_info_sizes.values()) + 10)
    check_memory_limit("learner.buffer_size", sum(learner.buffer_size for learner in learners), row_bytes)
    pending_steps = config.collect + sum(player.turn for player in players)
    check_memory_limit("robots × (collect + the turns)", config.robots * pending_steps, 3 * row_bytes)
    weight_count = 0
    for player, learner in zip(players, learners, strict=True):
        weight_count += (player.skills if player.separate else 1) * learner.depth * learner.width**2
    # SAC's five networks, with their gradients, optimizer states and copies, take about 80 bytes for each weight.
    check_memory_limit("learner.width² × depth × the learners", weight_count, 80)
