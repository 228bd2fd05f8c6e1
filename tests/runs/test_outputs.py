"""ONNX exports, videos, the demo, `init=` and Lightning loggers."""

import os
import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import EXAMPLES, get_cli_error, load_final_state, make_config, start_process
from lightning.pytorch.loggers import CSVLogger

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.errors import InputError
from lsr_lightning.game.agent_builder import build_agent
from lsr_lightning.runs.loading import DEMO_PATH, DEMO_URI
from lsr_lightning.tasks.mujoco.camera import create_gl_context
from lsr_lightning.visualization.video import write_video

SLOW = pytest.mark.slow


@pytest.fixture
def _require_gl():
    try:
        create_gl_context(8).free()
    except InputError:
        if os.environ.get("LSR_REQUIRE_GL"):
            raise
        pytest.skip("no OpenGL")


def run_onnx(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize(
    "overrides",
    [
        "task=gym:Pendulum-v1",
        pytest.param("task=ant", marks=SLOW),
        pytest.param("task=dclaw reset.separate=true", marks=SLOW),
        pytest.param(f"task={EXAMPLES / 'hexapod.yaml'}", marks=SLOW),
        pytest.param(f"task={EXAMPLES / 'arm.yaml'}", marks=SLOW),
    ],
)
def test_export_matches_agent_at_any_batch_size(overrides):
    run = lsr_lightning.train(*overrides.split(), preset="smoke", steps=400, eval=False)
    agent = lsr_lightning.load(run)
    forward, skills = lsr_lightning.export(run)
    rng = np.random.default_rng(1)
    for batch_size in (1, 300):
        obs, start = (agent.task.home + rng.normal(0, 0.5, (2, batch_size, len(agent.task.home)))).astype(np.float32)
        z = rng.integers(agent.num_skills, size=batch_size)
        np.testing.assert_allclose(run_onnx(forward, obs=obs), agent.act(obs), atol=1e-4)
        np.testing.assert_allclose(run_onnx(skills, z=z, obs=obs, start=start), agent.skill(z, obs, start), atol=1e-4)
    assert b"site-packages" not in skills.read_bytes()


@SLOW
@pytest.mark.parametrize("preset", ["smoke", "paper"])
def test_export_includes_controller_and_skills(smoke_run, preset):
    run = lsr_lightning.transfer(task="waypoints", skills=smoke_run, preset=preset, steps=600, eval=False)
    agent = lsr_lightning.load(run)
    _, skills, controller = lsr_lightning.export(run)
    obs = np.random.default_rng(0).normal(0, 3, (33, 4)).astype(np.float32)
    goal = np.arange(33) % 3
    np.testing.assert_array_equal(run_onnx(controller, obs=obs, goal=goal), agent.choose(obs, goal))
    z = np.arange(33) % agent.num_actions
    start = obs[::-1].copy()
    np.testing.assert_allclose(run_onnx(skills, z=z, obs=obs, start=start), agent.skill(z, obs, start), atol=1e-4)


@pytest.mark.usefixtures("_require_gl")
def test_video_round_is_real_time_and_labels_acting_player(smoke_run):
    frames = imageio.mimread(lsr_lightning.video(smoke_run, "round.mp4", "round"))
    assert (len(frames), frames[0].shape) == (20 + 30, (480, 480, 3))
    # The caption's bar is red for the reset player, then green.
    assert [int(frame[5, -5].argmax()) for frame in frames] == [0] * 20 + [1] * 30
    assert frames[0][40:].std() > 5


@pytest.mark.usefixtures("_require_gl")
def test_video_round_includes_other_player_with_skills():
    config = make_config(
        "players=[third,reset,forward] reset.turn=2 forward.turn=3 other_players.third.rewards=[task] "
        "other_players.third.turn=4 other_players.third.skills=2 other_players.third.frame=start"
    )
    write_video(build_agent(config), "round", 0, Path("round.mp4"))
    # The caption's bar is blue, red, then green.
    assert [int(frame[5, -5].argmax()) for frame in imageio.mimread("round.mp4")] == [2] * 4 + [0] * 2 + [1] * 3


@SLOW
@pytest.mark.usefixtures("_require_gl")
def test_video_renders_skills_and_episode(point_run):
    grid = imageio.mimread(lsr_lightning.video(DEMO_URI, "skills.gif"), memtest=False)
    assert (len(grid), grid[0].shape[:2]) == (75, (2 * 192, 5 * 192))
    run = lsr_lightning.transfer(task="waypoints", skills=point_run, steps=60_000)
    assert 100 < len(imageio.mimread(lsr_lightning.video(run), memtest=False)) < 600


@SLOW
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux packages")
def test_missing_gl_fails_only_video_and_names_package():
    no_gl_environment = os.environ | {"DISPLAY": "", "__EGL_VENDOR_LIBRARY_FILENAMES": "none"}
    no_gl_environment.pop("MUJOCO_GL", None)
    assert start_process("train", "task=point", "preset=smoke", "out=run", env=no_gl_environment).wait() == 0
    process = start_process("video", "run", env=no_gl_environment)
    assert "apt install libegl1" in process.communicate()[0]
    assert process.returncode == 2
    assert not list(Path("run").glob("*.mp4"))


@pytest.mark.parametrize(("command", "extra"), [("video", "video"), ("export", "onnx")])
def test_missing_extra_error_names_extra(capsys, monkeypatch, smoke_run, command, extra):
    monkeypatch.setattr("lsr_lightning.errors.find_spec", lambda _: None)
    assert f"pip install '.[{extra}]'" in get_cli_error(capsys, command, smoke_run.path)


def test_demo_skills_walk_and_checkpoint_is_small(capsys):
    assert main(["demo"]) == 0
    metrics = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line)
    assert float(metrics["skill_distance"]) == pytest.approx(10.3, abs=1)  # rounding changes it by a few percent
    assert float(metrics["skill_reach"]) > 7
    assert imageio.imread("lsr-demo.png").std() > 5
    assert DEMO_PATH.stat().st_size < 1e6


@pytest.mark.parametrize("source", ["directory", "model"])
def test_init_loads_weights_and_skips_random_actions(point_run, source):
    init = point_run if source == "directory" else "models:/learnt/1"
    run = lsr_lightning.train(task="point", init=init, steps=1600, seed=5, require_updates=False)  # only warm-up
    assert run.result["skill_distance"] == point_run.result["skill_distance"]
    state = load_final_state(run)
    xy = state["ranks"][0]["replays"]["reset"]["rows"]["next_obs"][:, :2]
    assert xy.norm(dim=1).max() > 7  # random actions reach about 2 m

    # A registered model contains no critics.
    source_weights = load_final_state(point_run)["state_dict"]
    critic_keys = [key for key in source_weights if key.startswith("forward_player.algorithms.0.critic.")]
    is_copied = {torch.equal(state["state_dict"][key], source_weights[key]) for key in critic_keys}
    assert is_copied == {source == "directory"}


def test_init_rejects_incompatible_weights(capsys, smoke_run):
    arguments = ["train", "preset=smoke", f"init={smoke_run.path}"]
    assert "does not fit" in get_cli_error(capsys, *arguments, "task=ant")
    assert "reset.frame=start" in get_cli_error(capsys, *arguments, "task=point", "reset.frame=world")


def test_lightning_loggers_receive_every_record():
    logger_options = {"logger": "lightning.pytorch.loggers:CSVLogger", "logger_args": {"name": "csv"}}
    run = lsr_lightning.train(
        task="point", preset="smoke", steps=400, loggers=[CSVLogger("instance")], **logger_options
    )
    for path in (run.path / "csv/version_0/metrics.csv", Path("instance/lightning_logs/version_0/metrics.csv")):
        rows = np.genfromtxt(path, delimiter=",", names=True)
        assert rows["step"].tolist() == [200, 400, 400]
        assert rows["final_distance"][-1] == run.result["final_distance"]
