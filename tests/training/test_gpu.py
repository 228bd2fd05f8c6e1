import copy
import json
import os

import pytest
import torch
from helpers import (
    CHECKPOINT_EVERY_ITERATION,
    EXAMPLES,
    SMALL_PAPER_OVERRIDES,
    assert_nested_equal,
    copy_run_at_checkpoint,
    load_final_state,
    make_config,
    start_process,
)
from lightning import Trainer

import lsr_lightning
from lsr_lightning.config.compose import list_config_files
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.training import launch
from lsr_lightning.training.modules import ResetGame

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "trainer.accelerator=gpu"
METHODS = [method for method in list_config_files("method") if method != "medal"]  # which needs demonstrations
CASES = [f"task={task} method={method}" for task in ("ant", "dclaw") for method in METHODS]
CASES += [f"method={method} {SMALL_PAPER_OVERRIDES}" for method in METHODS]
CASES += [f"task=tabletop method={method}" for method in ("lsr", "medal")]
CASES += [
    f"task=dclaw {SMALL_PAPER_OVERRIDES}",
    f"method={EXAMPLES / 'restless.yaml'}",
    "task=boat:Boat",
    "task=gym:Pendulum-v1",
]
CASES += [f"task={EXAMPLES / name}" for name in ("arm.yaml", "hexapod.yaml", "quadruped_hardware.yaml")]


def train_on_gpu(overrides):
    config = make_config(f"{overrides} {GPU}")
    game = ResetGame(config)
    return game, launch.RunLauncher(game, Run.from_config(config)).fit()


@pytest.mark.parametrize("overrides", CASES)
def test_run_resumes_exactly_and_rewards_match_cpu(overrides):
    game, uninterrupted_run = train_on_gpu(" ".join([overrides, *CHECKPOINT_EVERY_ITERATION]))
    assert_nested_equal(
        load_final_state(lsr_lightning.resume(copy_run_at_checkpoint(uninterrupted_run, 6, "cut"))),
        load_final_state(uninterrupted_run),
    )
    for name, player in game.players.items():
        steps = game.replays[name].sample(64, 3, game.generators[name])
        on_cpu = player.cpu().score(Steps(**{key: x.cpu() for key, x in vars(steps).items() if x is not None}))
        torch.testing.assert_close(
            player.cuda().score(copy.copy(steps)), on_cpu, check_device=False, atol=1e-3, rtol=1e-3
        )


def test_point_learns_with_replay_on_gpu():
    game, run = train_on_gpu("preset=fast steps=24_000")
    assert game.replays["forward"].data["obs"].is_cuda
    assert run.result["success"] == 1
    assert lsr_lightning.transfer(GPU, task="waypoints", skills=run, steps=60_000).result["success"] == 1


def test_transfer_resumes_exactly(smoke_run):
    uninterrupted_run = lsr_lightning.transfer(
        GPU, *CHECKPOINT_EVERY_ITERATION, task="waypoints", preset="smoke", skills=smoke_run, out="uninterrupted_run"
    )
    assert_nested_equal(
        load_final_state(lsr_lightning.resume(copy_run_at_checkpoint(uninterrupted_run, 8, "cut"))),
        load_final_state(uninterrupted_run),
    )


def test_gpu_run_loads_without_gpu():
    run = lsr_lightning.train(GPU, task="ant", preset="smoke", register="from-a-gpu")

    def run_command(*overrides):
        process = start_process(*overrides, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, stderr=None)
        printed = process.communicate()[0]
        assert process.returncode == 0
        return printed

    assert json.loads(run_command("eval", run.path, "--json")) | {"seconds": 0} == run.result | {"seconds": 0}
    run_command("transfer", "task=waypoints", "preset=smoke", "skills=models:/from-a-gpu/latest")


def test_own_trainer_fits_twice_on_gpu():
    expected = ResetGame.from_settings(GPU, task="point", preset="smoke", eval=False)
    Trainer(accelerator="cuda", devices=1, max_steps=10, logger=False).fit(expected)
    module = ResetGame.from_settings(GPU, task="point", preset="smoke", eval=False)
    for _ in range(2):
        Trainer(accelerator="cuda", devices=1, max_steps=5, logger=False).fit(module)
    assert_nested_equal(module.state_dict(), expected.state_dict())
