"""Measures training throughput over tasks, methods, presets and sizes, and then the duration of each command."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing

from lsr_lightning.config.compose import list_config_files
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.training.settings import compose_train_config

MEASUREMENT_SECONDS = 2
MAX_WARMUP_ITERATIONS = 20
PRESETS = ("fast", "paper")
SIZE_OVERRIDES = [
    "robots=1",
    "robots=256",
    "reset.skills=2",
    "reset.skills=64",
    "learner.width=64",
    "learner.width=1024",
    "learner.buffer_size=10_000",
    "learner.buffer_size=4_000_000",
]
# Each with its expected exit status. Later commands use the run of the third.
COMMANDS = {
    "lsr --help": 0,
    "lsr train task=ant stepz=1": 2,
    "lsr train task=ant preset=smoke out=run": 0,
    "lsr resume run steps=1300": 0,
    "lsr eval run": 0,
    "lsr transfer task=waypoints skills=demo:ant steps=20_000 eval=false": 0,
    "lsr demo": 0,
    "python -c __import__('lsr_lightning').load('run')": 0,
}


def measure_steps_per_second(overrides):
    """Starts timing once every player has a batch, and with full buffers if `overrides` sets `buffer_size`."""
    arguments = f"task=ant warmup=0 reset.turn=20 forward.turn=20 {overrides}".split()
    config = compose_train_config(parse_overrides(arguments))
    with closing(ResetGame(config)) as game:
        game.step_limit = 10**9  # the measurement ends by time
        game.setup_rollout()
        for _ in range(MAX_WARMUP_ITERATIONS):
            if all(len(replay) >= config.learner.batch_size for replay in game.replays.values()):
                break
            game.training_step()
        if "buffer_size" in overrides:
            for replay in game.replays.values():
                fill_replay_buffer(replay)

        start_time = time.perf_counter()
        first_step = game.env_steps
        while time.perf_counter() - start_time < MEASUREMENT_SECONDS:
            game.training_step()
        return (game.env_steps - first_step) / (time.perf_counter() - start_time)


def fill_replay_buffer(replay):
    """Repeats the contents of `replay` up to its capacity."""
    while len(replay) < replay.capacity:
        replay.extend(replay.data[: replay.capacity - len(replay)].clone())


def measure_command_seconds(command, expected_status, directory):
    _, *python_arguments = command.replace("lsr ", "python -m lsr_lightning ").split()
    environment = os.environ | {"LSR_HOME": directory}
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, *python_arguments], cwd=directory, env=environment, capture_output=True)
    assert process.returncode == expected_status, process.stderr
    return time.perf_counter() - start_time


def list_overrides(full_grid):
    tasks = list_config_files("task")
    methods = list_config_files("method")
    if full_grid:
        combinations = itertools.product(tasks, methods, PRESETS)
        rows = [f"task={task} method={method} preset={preset}" for task, method, preset in combinations]
    else:
        rows = [f"task={task} preset={preset}" for task in tasks for preset in PRESETS]
        rows += [f"method={method} preset={preset}" for method in methods if method != "lsr" for preset in PRESETS]
    return rows + SIZE_OVERRIDES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="measure every combination of task, method and preset")
    arguments = parser.parse_args()
    print("\n| Settings | Steps/s |\n|---|---|")
    for overrides in list_overrides(arguments.all):
        print(f"| `{overrides}` | {measure_steps_per_second(overrides):,.0f} |", flush=True)
    print("\n| Command | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for command, expected_status in COMMANDS.items():
            print(f"| `{command}` | {measure_command_seconds(command, expected_status, directory):.1f} |", flush=True)


if __name__ == "__main__":
    main()
