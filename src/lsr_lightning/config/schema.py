"""The typed schema. A setting without a default here gets one from conf/. `make docs` publishes the descriptions."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from lsr_lightning.config.fields import coerce_value, config_field
from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.utils.imports import get_short_name

Frame = Literal["world", "shifted", "start"]

# The paper's two players. `Agent.skill` runs the first, and `Agent.act` the second.
RESET_PLAYER = "reset"
FORWARD_PLAYER = "forward"
RECOVERY_PLAYER = "recovery"  # the player that `recovery=true` adds, which `Agent.recover` runs

_MAX_ASYNC_ENVS = 128
_MAX_GOALS = 256
_MAX_LAYOUT_CELLS = 64 * 64


def _reject_secrets(arguments: dict[str, Any], key: str) -> None:
    """Raises `InputError` if `arguments`, the value of the setting `key`, appears to contain a credential."""
    for name, value in arguments.items():
        if re.search(r"(api|access|private)_?key|secret|passw|credential|token$", name, re.IGNORECASE):
            raise InputError(f"{key}.{name} would be saved and logged with the run; use an environment variable")
        if isinstance(value, dict):
            _reject_secrets(value, f"{key}.{name}")
        elif isinstance(value, str) and re.search(r"://[^/\s]*:[^/\s]*@", value):
            raise InputError(f"{key}.{name} contains a password, which would be saved and logged with the run")


@dataclass(kw_only=True)
class TrainerConfig:
    accelerator: Literal["cpu", "gpu", "cuda", "auto"] = config_field(
        "Device on which the networks are trained. `gpu` and `cuda` are equivalent.", "cpu"
    )
    devices: int = config_field("Number of ranks (processes) per node.", 1, minimum=1, maximum=64)
    num_nodes: int = config_field("Number of nodes.", 1, minimum=1, maximum=1024)
    strategy: Literal["auto", "ddp"] = config_field("Has no effect: more than one rank always uses DDP.", "auto")
    enable_progress_bar: bool = config_field("Show a progress bar during training.", True)
    profiler: Literal["simple", "advanced"] | None = config_field("Name of a Lightning profiler.", None)


@dataclass(kw_only=True)
class RunConfig:
    """The settings common to training and transfer runs."""

    task: str = config_field("A name from `lsr list` or `FILE.yaml`; for training, also `gym:ID` or `module:Class`.")
    preset: str = config_field("Named set of default values; see `lsr list`.", "fast")
    seed: int = config_field("Seed from which all random streams are derived.", 0, minimum=0, maximum=2**63 - 1)
    steps: int = config_field("Total env steps, summed over envs, players and ranks.", minimum=1, maximum=10**12)
    schedule_steps: int | None = config_field(
        "Length of the learning-rate and ε schedules in env steps; null means `steps`.", None, minimum=1
    )
    out: str | None = config_field("Run directory; null selects the first unused of runs/TASK, runs/TASK-2, ...", None)
    robots: int = config_field(
        "Number of parallel envs per rank. The default value is divided among the ranks.", minimum=1, maximum=4096
    )
    cores: int | None = config_field(
        "CPU cores per rank; null divides all cores among the ranks. Does not affect results.",
        None,
        minimum=1,
        maximum=1024,
    )
    exact_physics: bool = config_field(
        "Train on the exact physics model, not a faster approximation. Evaluation is always exact.", True
    )
    eval: bool = config_field("Evaluate the agent in separate envs. Disable it for a real robot.", True)
    eval_every: int = config_field("Env steps between evaluations; 0 evaluates only at the end.", minimum=0)
    eval_steps: int | None = config_field(
        "Truncates evaluation episodes, for smoke tests. Only null gives the metrics as defined.", None, minimum=1
    )
    stop_at_success: float | None = config_field(
        "End the run at the first evaluation whose `success` is at least this.", None, exclusive_minimum=0, maximum=1
    )
    log_every: int = config_field("Env steps between metric records.", minimum=1)
    checkpoint_seconds: float = config_field("Interval between checkpoints, in seconds.", 60.0, minimum=0)
    keep_checkpoints: int = config_field("Number of most recent checkpoints to keep.", 2, minimum=1)
    tracking: bool = config_field("Log the run to MLflow, and register the skills in its model registry.", True)
    require_updates: bool = config_field("Reject settings under which a player would get no gradient update.", True)
    logger: str | None = config_field("A Lightning logger to use in addition to MLflow, as `module:Class`.", None)
    logger_args: dict[str, Any] = config_field(
        "Keyword arguments for `logger`. `save_dir` defaults to the run directory.", dict
    )
    trainer: TrainerConfig = config_field("Arguments for Lightning's Trainer.", TrainerConfig)

    @property
    def task_name(self) -> str:
        return get_short_name(self.task)

    @property
    def world_size(self) -> int:
        return self.trainer.devices * self.trainer.num_nodes

    @property
    def total_env_count(self) -> int:
        """The number of envs, summed over ranks."""
        return self.robots * self.world_size

    @property
    def iteration_steps(self) -> int:
        """The largest number of env steps in one iteration, on all ranks."""
        raise NotImplementedError

    def limit_eval_steps(self, episode_steps: int) -> int:
        """Returns `episode_steps`, or `eval_steps` if that is less."""
        return min(episode_steps, self.eval_steps or episode_steps)

    def __post_init__(self) -> None:
        _reject_secrets(self.logger_args, "logger_args")
        self.schedule_steps = self.schedule_steps or self.steps
        if self.stop_at_success and not (self.eval and self.eval_every):
            raise InputError(f"stop_at_success={self.stop_at_success} needs eval=true and eval_every above 0")
        if self.steps < self.total_env_count:
            raise InputError(f"steps={self.steps} is less than one step for each of the {self.total_env_count} envs")


@dataclass(kw_only=True)
class LearnerConfig:
    width: int = config_field("Units per hidden layer.", minimum=1, maximum=4096)
    depth: int = config_field("Number of hidden layers.", minimum=1, maximum=8)
    layer_norm: bool = config_field("Apply LayerNorm in the critics' first hidden layer.")
    precision: Literal["auto", "bf16", "fp32"] = config_field(
        "Compute dtype of the hidden layers; `auto` selects bf16 if it is native, and `batch_size` × `width`² ≥ 256³."
    )
    batch_size: int = config_field("Transitions per update.", minimum=1, maximum=65_536)
    buffer_size: int = config_field("Capacity of each replay buffer, in transitions.", minimum=1, maximum=10**8)
    updates_per_step: float = config_field(
        "Update-to-data ratio: critic updates per env step, summed over players.", exclusive_minimum=0, maximum=64
    )
    actor_every: int = config_field(
        "Critic updates per update of the actor, the temperature and the target critics.", minimum=1, maximum=64
    )
    gamma: float = config_field("Discount factor γ.", exclusive_minimum=0, maximum=1)
    n_step: int = config_field("Number of reward steps in the n-step TD target.", minimum=1, maximum=32)
    tau: float = config_field("Polyak averaging coefficient of the target critics.", exclusive_minimum=0, maximum=1)
    temperature: float = config_field("Initial entropy coefficient α.", exclusive_minimum=0)
    entropy: float | None = config_field(
        "Target entropy per action dimension, for tuning α; null keeps α constant.", maximum=0.69
    )
    final_entropy: float | None = config_field(
        "The value that `entropy` approaches quadratically until `schedule_steps`; null keeps it constant.",
        None,
        maximum=0.69,
    )
    final_lr: float = config_field("Learning-rate multiplier reached at `schedule_steps`.", minimum=0, maximum=1)
    action_gap: float = config_field(
        "Advantage learning: this multiple of an action's negative advantage is added to its TD target.",
        0.0,
        minimum=0,
        maximum=0.95,
    )
    actor_weight_decay: float = config_field("Coefficient of the L2 penalty on the actor's weights.", 0.0, minimum=0)
    critics: int = config_field("Number of critics, of which SAC uses the smallest value.", 2, minimum=1, maximum=16)
    actor_width: int | None = config_field(
        "Upper bound on `width` for the actor; null means none.", None, minimum=1, maximum=4096
    )


@dataclass(kw_only=True)
class PlayerConfig:
    rewards: list[str] = config_field(
        "Keys of the top-level `rewards`. The player's reward is their weighted sum.", list
    )
    turn: int = config_field("Maximum length of a turn, in env steps.", 200, minimum=1, maximum=10_000)
    lr: float = config_field("Initial learning rate.", 1e-3, exclusive_minimum=0, maximum=1)
    update_share: float = config_field(
        "Relative weight with which `learner.updates_per_step` is divided among the players.", 1.0, exclusive_minimum=0
    )
    updates_per_own_step: float | None = config_field(
        "Updates for each of this player's own steps, in place of `update_share`. For a player who acts rarely.",
        None,
        exclusive_minimum=0,
        maximum=64,
    )
    noiseless: float = config_field("Fraction of turns without exploration noise.", 0.0, minimum=0, maximum=1)
    features: bool = config_field("Use the task's features as network input, instead of the raw observation.", True)
    postural: bool = config_field(
        "For a walker: observe only its posture, and act relative to its joints' angles, as getting up requires.", False
    )
    skills: int = config_field("Number of skills K. Must be 1 for `forward`.", 1, minimum=1, maximum=1024)
    frame: Frame = config_field(
        "Reference frame of observations: the world, translated to the turn's start position (`shifted`), or "
        "relative to its start pose (`start`). Must be `world` for `forward`.",
        "world",
    )
    code: Literal["one_hot", "circle", "bearing"] = config_field(
        "Embedding of the skill index: a one-hot vector, a point on a circle, or that point as a direction relative to "
        "the robot's heading (`bearing`).",
        "one_hot",
    )
    deal: Literal["random", "even"] = config_field(
        "Sample each turn's skill with replacement (`random`) or without (`even`).", "random"
    )
    separate: bool = config_field("Train separate networks for each skill.", False)
    relabel: float = config_field(
        "Fraction of sampled transitions that are relabeled with an adjacent skill.", 0.0, minimum=0, maximum=1
    )
    borrow: float = config_field(
        "Fraction of each batch that is sampled from the replay buffer of `borrow_from`, and given random "
        "skills. Ignored with `separate`.",
        0.0,
        minimum=0,
        maximum=0.9,
    )
    relocate: float = config_field(
        "Fraction of a walker's sampled steps that are translated to a random position within 6 tolerances of the "
        "goal. For uniform ground. It applies only if the player's terms are `progress`, `failure` and `costs`.",
        0.0,
        minimum=0,
        maximum=1,
    )
    hindsight: float = config_field(
        "In a goal-conditioned task, the fraction of sampled steps whose goal is replaced by one that was achieved "
        "later in their turn. Requires `skills=1`.",
        0.0,
        minimum=0,
        maximum=1,
    )
    goal_test_every: int = config_field(
        "In a goal-conditioned task, a turn ends at a multiple of this many steps if it is at its goal; 0 disables.",
        0,
        minimum=0,
    )
    borrow_from: str = config_field("Name of the player whose replay buffer `borrow` samples.", RESET_PLAYER)
    algorithm: str = config_field("`sac`, or a subclass of `Algorithm` as `module:Class`.", "sac")
    algorithm_options: dict[str, Any] = config_field("Options of `algorithm`.", dict)
    learner: dict[str, Any] = config_field("Overrides of `learner.*` for this player, except `updates_per_step`.", dict)
    player: str | None = config_field("A subclass of `Player`, as `module:Class`.", None)


@dataclass(kw_only=True)
class ClassifierConfig:
    examples: int = config_field(
        "Number of goal examples to generate if `goal_examples` is null.", 200, minimum=1, maximum=100_000
    )
    logit: Literal["mlp", "peaks"] = config_field(
        "Model of the logit: an MLP, or distances to the cluster centers of the goal examples (`peaks`)."
    )
    width: int = config_field("Units in each of the MLP's two hidden layers.", 256, minimum=1, maximum=4096)
    lr: float = config_field("Adam learning rate.", exclusive_minimum=0, maximum=1)
    batch_size: int = config_field(
        "Goal examples per update. Each update also samples as many visited states, as negatives.",
        128,
        minimum=1,
        maximum=65_536,
    )
    updates_per_step: float = config_field("Classifier updates per env step.", exclusive_minimum=0, maximum=64)
    unit: float = config_field(
        "Decrease in the logit that corresponds to a goal distance of 1.", 6.0, exclusive_minimum=0
    )


@dataclass(kw_only=True)
class TermConfig:
    term: str = config_field("Type of the reward term: a built-in name, or `module:Class`.")
    weight: float = config_field("Weight of the term in the player's reward.", 1.0)
    normalize: bool = config_field("Divide the term by its running standard deviation.", False)
    options: dict[str, Any] = config_field("Options of `term`.", dict)


@dataclass(kw_only=True)
class TrainConfig(RunConfig):
    method: str = config_field(
        "The players and their rewards: a name from `lsr list`, `FILE.yaml` or `module:Class`.", "lsr"
    )
    task_args: dict[str, Any] = config_field("Keyword arguments for a task given as `gym:ID` or `module:Class`.", dict)
    vector_env: Literal["sync", "async"] = config_field(
        "`async` runs each env of `gym:ID` in a subprocess; `sync` runs all in the main process.", "sync"
    )
    feature_map: str | None = config_field(
        "A subclass of `Features`, as `module:Class`, that replaces the task's features.", None
    )
    init: str | None = config_field(
        "Initialize the weights from this run directory, checkpoint or `models:/` URI.", None
    )
    control_hz: float | None = config_field(
        "Real-time control frequency in Hz; null steps as fast as possible.", None, minimum=0.01, maximum=10_000
    )
    on_intervention: str | None = config_field(
        "Callback run before each manual reset: `module:function`, or `ask` to wait for Enter.", None
    )
    register: str | None = config_field(
        "Model name under which the skills are registered; null derives it from task, method and preset.", None
    )
    players: list[str] = config_field("Player names in turn order: `reset`, `forward`, or keys of `other_players`.")
    turn_schedule: str | None = config_field(
        "`round_robin`, `leave_no_trace`, `reversibility` or `module:Class`; null selects the second if `safety` is "
        "set, the third if `reversibility` is, else the first.",
        None,
    )
    turn_schedule_options: dict[str, Any] = config_field("Options of `turn_schedule`.", dict)
    recovery: bool = config_field(
        "Add the player `recovery`, who takes over when a task file's walker falls, instead of a manual reset.", False
    )
    recovery_timeout: float = config_field(
        "Seconds of the robot's time after which a recovery ends in an intervention.", 300.0, exclusive_minimum=0
    )
    reversibility: bool = config_field(
        "The reset player learns which states cannot be left, avoids them, and takes further turns in them. "
        "Ignored with `safety`, or without a reset and a forward player.",
        False,
    )
    oracle_resets: bool = config_field("Reset the env after every round. Each reset counts as an intervention.", False)
    reset_every: int = config_field(
        "Reset each env after this many of its steps, as an intervention; 0 disables.", 0, minimum=0
    )
    xy_prior: bool = config_field("Restrict the input of skill rewards to the robot's x and y position.", False)
    novelty: bool = config_field(
        "Add `rewards.novelty` to the reset player's reward, and `rewards.task_novelty` to the task's players'.", False
    )
    common_rewards: list[str] = config_field("Keys of `rewards` that are added to every player's reward.", list)
    vice: bool = config_field(
        "Learn the task reward from goal examples with a classifier (VICE). Implied by `goal_examples`.", False
    )
    goal_examples: str | None = config_field(
        "Path of a .npy or CSV file with one raw observation of a goal state per row.", None
    )
    goal_conditioned: bool = config_field(
        "Give a Gymnasium goal env a new goal in each turn. True by default for such an env; false trains on its own "
        "goals and step rewards.",
        False,
    )
    goals: str | None = config_field(
        "The training goals of a goal-conditioned task: a .npy or CSV file with one per row, or `module:function` that "
        "maps (count, rng) to them. Null samples the task's own.",
        None,
    )
    return_share: float = config_field(
        "Without `goals`, the fraction of turns whose goal is what the env achieved at its last reset.",
        0.0,
        minimum=0,
        maximum=1,
    )
    demonstrations: str | None = config_field(
        "Transitions that prefill replay: an .npz file, a Minari dataset's directory or ID, or `scripted`.", None
    )
    safety: float | None = config_field(
        "Leave No Trace: abort a forward action when Q_reset < -(1 - `safety`) · horizon; null disables.",
        None,
        minimum=0,
        maximum=1,
    )
    homing: int = config_field(
        "Steps of the task's home action before each turn. They are not stored in replay.", 0, minimum=0, maximum=10_000
    )
    augment: bool = config_field("Augment the training data with the task's symmetry transformations.", False)
    warmup: int = config_field("Env steps of uniform random actions before the first update.", minimum=0)
    collect: int = config_field("Steps collected in each env per iteration.", minimum=1, maximum=10_000)
    overlap: bool = config_field("Collect and update concurrently, so that the acting policies lag by one iteration.")
    learner: LearnerConfig = config_field("Network, replay and SAC hyperparameters of all players.")
    reset: PlayerConfig = config_field("Settings of the reset player.")
    forward: PlayerConfig = config_field("Settings of the forward player.")
    other_players: dict[str, PlayerConfig] = config_field("Settings of additional players, by name.", dict)
    classifier: ClassifierConfig = config_field("The goal classifier that `vice` trains.")
    rewards: dict[str, TermConfig] = config_field("Reward terms that the players can use, by name.", dict)

    @property
    def iteration_steps(self) -> int:
        return self.collect * self.total_env_count

    @property
    def scheduled_players(self) -> list[str]:
        """The players whose turns `turn_schedule` selects: all but the recovery player."""
        return [name for name in self.players if not (self.recovery and name == RECOVERY_PLAYER)]

    @property
    def tests_reversibility(self) -> bool:
        """Whether `reversibility` applies. Leave No Trace has a test of its own."""
        return self.reversibility and self.safety is None and {RESET_PLAYER, FORWARD_PLAYER} <= set(self.players)

    @property
    def is_real_robot(self) -> bool:
        return bool(self.control_hz or self.on_intervention)

    def require_simulated_task(self, command: str) -> None:
        """Raises `InputError` if the task is a real robot, of which `command` cannot create copies."""
        if self.is_real_robot and not self.eval:
            raise InputError(f"`lsr {command}` requires several envs of {self.task}, which was run as a real robot")

    def get_model_name(self, is_trained: bool = True) -> str:
        """Returns the registry name. It is TASK-skills only for trained skills of the default method and preset."""
        if self.register:
            return self.register
        variants = [get_short_name(name) for name in (self.method, self.preset) if name not in ("lsr", "fast")]
        if not variants and not is_trained:
            variants = ["untrained"]
        return "-".join([self.task_name, *variants, "skills"])

    def get_player_config(self, name: str) -> PlayerConfig:
        return {RESET_PLAYER: self.reset, FORWARD_PLAYER: self.forward, **self.other_players}[name]

    def get_player_key(self, name: str) -> str:
        """Returns the dotted key of the player's section."""
        return f"other_players.{name}" if name in self.other_players else name

    def get_learner_config(self, name: str) -> LearnerConfig:
        """Returns `learner`, with the player's overrides applied."""
        key = f"{self.get_player_key(name)}.learner"
        return replace(self.learner, **coerce_value(self.get_player_config(name).learner, LearnerConfig, key))

    def get_reward_names(self, name: str) -> list[str]:
        """Returns the keys of `rewards` whose weighted sum is the player's reward."""
        reward_names = [*self.get_player_config(name).rewards, *self.common_rewards]
        if self.novelty and name in self.scheduled_players:
            reward_names.append("novelty" if name == RESET_PLAYER else "task_novelty")
        if self.tests_reversibility and name == RESET_PLAYER:
            reward_names.append("irreversibility")
        return list(dict.fromkeys(reward_names))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vice = self.vice or self.goal_examples is not None
        _reject_secrets(self.task_args, "task_args")
        if self.vector_env == "async" and self.robots > _MAX_ASYNC_ENVS:
            raise InputError(
                f"vector_env=async starts a process per env; the limit is {_MAX_ASYNC_ENVS}, not robots={self.robots}"
            )
        if self.register and not re.fullmatch(r"\w[\w.-]{0,99}", self.register):
            raise InputError(f"register={self.register} is not a model name: use letters, digits, ., - and _")
        if self.recovery:
            self.players = [*self.scheduled_players, RECOVERY_PLAYER]
        elif RECOVERY_PLAYER in self.players and self.other_players.get(RECOVERY_PLAYER, self.reset).postural:
            raise InputError(f"with recovery=false, remove {RECOVERY_PLAYER} from players")
        self._validate_player_names()
        for name in self.players:
            self._validate_player(name)
            self._validate_learner(name)
        if self.forward.skills > 1 or self.forward.frame != "world":
            raise InputError("forward.skills=1 and forward.frame=world are required: `Agent.act` has no skill or start")

    def _validate_player_names(self) -> None:
        for name in (RESET_PLAYER, FORWARD_PLAYER):
            if name in self.other_players:
                raise InputError(f"other_players.{name}: the settings of that player are under `{name}`")
        if not self.scheduled_players or len(set(self.players)) < len(self.players):
            raise InputError(f"players must be a list of distinct names, such as [reset, forward], not {self.players}")
        known_names = [RESET_PLAYER, FORWARD_PLAYER, *self.other_players]
        for name in self.players:
            if name not in known_names:
                error = make_unknown_name_error("name in players", name, known_names)
                raise InputError(f"{error} (a new player requires other_players.{name}.rewards)")

    def _validate_learner(self, name: str) -> None:
        key = self.get_player_key(name)
        player = self.get_player_config(name)
        learner = self.get_learner_config(name)

        def format_setting(field_name: str) -> str:
            section = f"{key}.learner" if field_name in player.learner else "learner"
            return f"{section}.{field_name}={getattr(learner, field_name)}"

        if "updates_per_step" in player.learner:
            raise InputError(f"{key}.learner.updates_per_step is shared by all players; set {key}.update_share")
        if learner.batch_size > learner.buffer_size:
            raise InputError(f"{format_setting('batch_size')} exceeds {format_setting('buffer_size')}")
        if player.turn > learner.buffer_size:
            raise InputError(f"{key}.turn={player.turn} exceeds {format_setting('buffer_size')}")

    def _validate_player(self, name: str) -> None:
        key = self.get_player_key(name)
        player = self.get_player_config(name)
        if player.hindsight and player.skills > 1:
            raise InputError(f"{key}.hindsight requires {key}.skills=1")
        # A task's defaults may set `borrow` for a method without one of these players.
        if player.borrow_from not in (RESET_PLAYER, FORWARD_PLAYER, *self.players):
            raise make_unknown_name_error(f"{key}.borrow_from", player.borrow_from, self.players)
        if not player.rewards:
            raise InputError(f"{key}.rewards is empty")
        for reward_name in self.get_reward_names(name):
            if reward_name not in self.rewards:
                raise make_unknown_name_error(f"name in {key}.rewards", reward_name, self.rewards)


@dataclass(kw_only=True)
class ControllerConfig:
    width: int = config_field("Units per hidden layer.", minimum=1, maximum=4096)
    depth: int = config_field("Number of hidden layers.", minimum=1, maximum=8)
    features: bool = config_field(
        "Use pose, velocity and goal direction as input, instead of only xy and the goal index."
    )
    lr: float = config_field("Initial Adam learning rate.", exclusive_minimum=0, maximum=1)
    final_lr: float = config_field("Learning-rate multiplier reached at `schedule_steps`.", minimum=0, maximum=1)
    gamma: float = config_field("Discount factor per decision.", exclusive_minimum=0, maximum=1)
    batch_size: int = config_field("Decisions per update.", minimum=1, maximum=65_536)
    buffer_size: int = config_field("Capacity of the replay buffer, in decisions.", minimum=1, maximum=10**8)
    updates_per_decision: float = config_field(
        "Update-to-data ratio: updates per collected decision.", exclusive_minimum=0, maximum=256
    )
    target_every: int = config_field("Updates between copies to the target network.", minimum=1)
    exploration: float = config_field(
        "Fraction of `schedule_steps` over which ε decays from 1 to `final_epsilon`.", exclusive_minimum=0, maximum=1
    )
    final_epsilon: float = config_field("Final ε of ε-greedy exploration.", minimum=0, maximum=1)
    ceiling: bool = config_field(
        "Clip the next state's value in the TD target to an upper bound on the remaining return.", False
    )


@dataclass(kw_only=True)
class NavigationRewardConfig:
    """The weights of the reward for one decision. Distances are measured at the end of the decision."""

    scale: float = config_field("Multiplier of the total reward.", 1.0, exclusive_minimum=0)
    progress: float = config_field(
        "Weight of the decrease, in meters, of the straight-line distance through the remaining goals.", 0.0
    )
    distance: float = config_field("Weight of the negative distance to the current goal.", 0.0)
    near: float = config_field("Weight of exp(-d²), where d is the distance to the current goal.", 0.0)
    arrival: float = config_field("Reward per goal reached during the decision.", 0.0)
    completed: float = config_field("Reward, at every decision, per goal reached so far.", 0.0)
    failure: float = config_field("Penalty for a failure, such as a flip.", 0.0)


@dataclass(kw_only=True)
class CourseConfig:
    goals: list[list[float]] = config_field(
        "The [x, y] position of each goal, in the order in which they must be reached."
    )
    radius: float = config_field("Distance in meters within which a goal counts as reached.", exclusive_minimum=0)
    layout: list[str] = config_field(
        "Rows of grid cells, in order of increasing y: `#` is a wall, `.` is free, `S` is the start.", list
    )
    cell: float = config_field("Side length of a grid cell, in meters.", 4.0, exclusive_minimum=0)
    route: list[list[float]] = config_field(
        "Waypoints of the shortest path, used only for `scaled_return`; empty means `goals`.", list
    )

    def __post_init__(self) -> None:
        if not 0 < len(self.goals) <= _MAX_GOALS:
            raise InputError(f"course.goals must have 1 to {_MAX_GOALS} goals, not {len(self.goals)}")
        if any(len(point) != 2 for point in self.goals + self.route):
            raise InputError("course.goals and course.route must be lists of [x, y] points, such as [[0, 5], [5, 5]]")
        cells = "".join(self.layout)
        is_rectangular = len({len(row) for row in self.layout}) == 1
        if cells and not (is_rectangular and set(cells) <= set("#.S") and cells.count("S") == 1):
            raise InputError("course.layout must be quoted rows of equal length, made of `#`, `.` and a single `S`")
        if len(cells) > _MAX_LAYOUT_CELLS:
            raise InputError(f"course.layout has {len(cells):,} cells; the limit is {_MAX_LAYOUT_CELLS:,}")


@dataclass(kw_only=True)
class TransferConfig(RunConfig):
    course: CourseConfig = config_field("Goals and walls of the navigation task.")
    skills: str = config_field(
        "Source of the skills: a run directory, a checkpoint, `models:/NAME@ALIAS` or `models:/NAME/VERSION`."
    )
    robot: str | None = config_field("Task on which the skills must have been trained; null accepts any.", None)
    skill_steps: int = config_field("Env steps per controller decision.", minimum=1, maximum=4500)
    episode_steps: int = config_field("Maximum length of a training episode, in env steps.", minimum=1)
    frame: Frame = config_field("Reference frame of the skills' observations, as in `reset.frame`.")
    forward_action: bool = config_field(
        "Add the forward policy as one more action, with the index after the last skill."
    )
    controller: ControllerConfig = config_field("Hyperparameters of the Double DQN controller.")
    reward: NavigationRewardConfig = config_field("Weights of the controller's reward.", NavigationRewardConfig)

    @property
    def iteration_steps(self) -> int:
        return self.skill_steps * self.total_env_count

    @property
    def updates_per_iteration(self) -> float:
        """An iteration is one decision in each env, on all ranks."""
        return self.controller.updates_per_decision * self.world_size * self.robots

    def __post_init__(self) -> None:
        super().__post_init__()
        controller = self.controller
        if self.steps < self.iteration_steps:
            raise InputError(f"steps={self.steps} is less than one decision for each env, {self.iteration_steps} steps")
        iteration_count = self.steps // self.iteration_steps
        if self.require_updates and iteration_count * self.updates_per_iteration < 1:
            raise InputError(
                f"steps={self.steps} gives no gradient update at "
                f"controller.updates_per_decision={controller.updates_per_decision}"
            )
        if controller.batch_size > controller.buffer_size:
            raise InputError(
                f"controller.batch_size={controller.batch_size} exceeds controller.buffer_size={controller.buffer_size}"
            )
