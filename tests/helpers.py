"""Builders and assertions that the tests share."""

import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict

from lsr_lightning.cli import main
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.data.replay_buffer import ReplayBuffer, Steps
from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.game.builder import make_reward_context
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.rewards.objective import GroundTruthObjective
from lsr_lightning.rewards.registry import build_reward_term
from lsr_lightning.rewards.term import Experience
from lsr_lightning.runs.checkpoint import load_latest_checkpoint
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tasks.contract import Outcome, World
from lsr_lightning.tasks.mujoco.point import Point
from lsr_lightning.training.settings import compose_train_config

EXAMPLES = Path(__file__).parents[1] / "examples"
LSR_COMMAND = [sys.executable, "-m", "lsr_lightning"]
CHECKPOINT_EVERY_ITERATION = ["checkpoint_seconds=0", "keep_checkpoints=99"]
SMALL_PAPER_OVERRIDES = (
    "preset=paper steps=400 collect=37 reset.turn=20 forward.turn=20 learner.width=16 learner.batch_size=8 "
    "learner.buffer_size=70 learner.updates_per_step=0.2 rewards.skill.options.width=8"
)
_WAIT_TIMEOUT = 180  # seconds; it only keeps a broken test from hanging

open_games = []  # conftest.py closes them after each test


def make_config(overrides=""):
    return compose_train_config(parse_overrides(f"task=point preset=smoke {overrides}".split()))


def make_game(overrides="", task=None):
    """Returns a game that is ready for `training_step()`, without a Trainer."""
    game = ResetGame(make_config(overrides), task)
    open_games.append(game)
    game.setup_rollout()
    return game


def train_to_end(game):
    while not game.is_finished:
        game.training_step()
    return game


def train_game(overrides="", task=None):
    return train_to_end(make_game(overrides, task))


def make_reward_term(name, overrides="", player="reset"):
    config = make_config(overrides)
    task = build_task(config)
    context = make_reward_context(config, player, task, GroundTruthObjective(task), critics={})
    return build_reward_term(name, config.rewards[name], context)


def make_segments(xy, skill=0, **columns):
    """Returns one segment in which the point mass visits the positions `xy`."""
    xy = torch.tensor(xy).float()
    obs = torch.cat([xy, torch.zeros_like(xy)], -1)[None]
    n = len(xy) - 1
    defaults = {"valid": [True] * n, "reward": [0.0] * n, "forward_return": [0.0] * n, "failed": [False] * n}
    tensors = {key: torch.tensor([value]) for key, value in (defaults | columns).items()}
    return Steps(
        obs=obs, start=obs[:, :1].clone(), skill=torch.tensor([skill]), action=torch.zeros(1, 2), view=obs, **tensors
    )


def make_turn(states, skill=0):
    """Returns the replay rows of a turn through `states`."""
    states = torch.as_tensor(np.asarray(states)).float()
    n = len(states) - 1
    rows = {
        "obs": states[:-1],
        "next_obs": states[1:],
        "start": states[:1].expand(n, -1),
        "action": torch.zeros(n, 2),
        "skill": torch.full((n,), skill),
        "turn_step": torch.arange(n),
        "remaining_steps": torch.arange(n).flip(0),
        "reward": torch.arange(n).float(),
        "forward_return": torch.zeros(n),
        "failed": torch.zeros(n, dtype=torch.bool),
    }
    return TensorDict(rows, [n])


def make_replay_buffer(turns, capacity=10_000):
    replay = ReplayBuffer(capacity, torch.device("cpu"))
    for rows in turns:
        replay.extend(rows)
    return replay


def make_experience(updates=1, **turns):
    replays = {player: make_replay_buffer(player_turns) for player, player_turns in turns.items()}
    return Experience(replays, updates, torch.Generator().manual_seed(0))


class StepCounterTask(Point):
    """Observes (env index, step count, last action). The reward is 100 · env index + step count.

    `termination_steps` and `divergence_steps` hold pairs of (env index, step count).
    """

    def __init__(self, termination_steps=(), divergence_steps=()):
        self.termination_steps = set(termination_steps)
        self.divergence_steps = set(divergence_steps)
        self.reset_calls = []

    def world(self, robots, threads=1, exact=True):
        return StepCounterSimulator(self, robots)


class StepCounterSimulator(World):
    def __init__(self, task, num_envs):
        self.task = task
        self.obs = np.zeros((num_envs, 4))
        self.obs[:, 0] = np.arange(num_envs)

    def place(self, ids, obs):
        self.task.reset_calls.append(ids.tolist())

    def observe(self):
        return self.obs.copy()

    def step(self, action, ids=None):
        self.obs[:, 1] += 1
        self.obs[:, 2:] = action
        pairs = [tuple(row) for row in self.obs[:, :2].astype(int).tolist()]
        failed = np.array([pair in self.task.termination_steps for pair in pairs])
        diverged = np.array([pair in self.task.divergence_steps for pair in pairs])
        return Outcome(self.observe(), (100 * self.obs[:, 0] + self.obs[:, 1]) * ~diverged, failed, diverged)

    def state_dict(self):
        return {"obs": torch.tensor(self.obs)}

    def load_state_dict(self, state):
        self.obs = state["obs"].numpy().copy()


def load_final_state(run):
    """Returns all that training depends on, from the newest checkpoint of `run`."""
    _, checkpoint = load_latest_checkpoint(Run.from_directory(run))
    return {key: checkpoint[key] for key in ("state_dict", "optimizer_states", "ranks", "steps", "interventions")}


def read_metrics_without_times(run):
    return [record | {"seconds": 0} for record in run.read_metrics()]


def write_task_file(model, lines=""):
    Path("robot").mkdir(exist_ok=True)
    Path("robot/model.xml").write_text(model)
    Path("robot/task.yaml").write_text(f"model: model.xml\n{lines}")
    return "robot/task.yaml"


def copy_run_at_checkpoint(run, checkpoint_index, destination):
    """Copies `run`, without the checkpoints after `checkpoint_index`, which counts from the oldest."""
    copy = Run(Path(shutil.copytree(run, destination)))
    for path in copy.list_checkpoints()[::-1][checkpoint_index + 1 :]:
        path.unlink()
    return copy


def assert_nested_equal(actual, expected, path=""):
    if isinstance(actual, dict):
        assert actual.keys() == expected.keys(), path
        for key in actual:
            assert_nested_equal(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(actual, list | tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_nested_equal(*pair, f"{path}/{index}")
    elif isinstance(actual, torch.Tensor):
        assert torch.equal(actual, expected), path
    else:
        assert actual == expected, path


def get_cli_error(capsys, *arguments):
    """Returns the single line with which `lsr` rejects `arguments`."""
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def start_process(*arguments, command=LSR_COMMAND, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([*command, *arguments], **options)


def wait_until(condition, process):
    deadline = time.monotonic() + _WAIT_TIMEOUT
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
