from pathlib import Path

import faulty_envs
import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, get_cli_error, load_final_state, train_game

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.runs.loading import evaluate_source
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tasks import make_task
from lsr_lightning.utils.normalization import RunningMeanStd

FAULT_TASK = "task=gym:faulty_envs:FaultInjection-v0"
NUM_ENVS = 4  # in preset=smoke; earlier entries of `created_envs` were only probed for spaces and shared state


@pytest.fixture(autouse=True)
def created_envs():
    faulty_envs.CREATED_ENVS.clear()
    return faulty_envs.CREATED_ENVS


@pytest.fixture
def _disable_check_time_limit(monkeypatch):
    monkeypatch.setattr("lsr_lightning.evaluation.env_checker._ROLLOUT_TIMEOUT", np.inf)


def get_reset_counts(created_envs):
    return [env.reset_count for env in created_envs[-NUM_ENVS:]]


def test_training_ignores_time_limit_and_scales_actions_and_observations(created_envs):
    game = train_game(FAULT_TASK)
    assert get_reset_counts(created_envs) == [1] * NUM_ENVS
    assert game.intervention_count == 0
    actions = np.array([env.actions for env in created_envs[-NUM_ENVS:]])
    assert 10 <= actions.min() < 11
    assert 29 < actions.max() <= 30
    assert game.get_counters()["lifetime_reward"] == 150.5  # the mean of 1, ..., 300
    step_counts = torch.arange(300.0)
    z_scores = game.task.features(torch.stack([1000 + step_counts, step_counts], -1))[:, 0]
    torch.testing.assert_close(z_scores, (step_counts - 149.5) / step_counts.std(correction=0))


@pytest.mark.parametrize(("fault", "is_terminal"), [("terminate", True), ("truncate", False)])
def test_episode_end_counts_as_intervention_and_only_termination_is_terminal(created_envs, fault, is_terminal):
    game = train_game(f"{FAULT_TASK} task_args.fault={fault} task_args.fault_step=70")
    assert get_reset_counts(created_envs) == [5] * NUM_ENVS
    assert game.intervention_count == 16
    rows = game.replays["reset"].data
    is_last_step = rows["next_obs"][:, 0] == 1070
    assert is_last_step.sum() == 16
    assert torch.equal(rows["failed"], is_last_step & is_terminal)


def test_reset_every_resets_each_env_and_counts_interventions(created_envs):
    game = train_game(f"{FAULT_TASK} reset_every=120")
    assert get_reset_counts(created_envs) == [3] * NUM_ENVS
    assert game.intervention_count == 8
    assert game.get_counters()["lifetime_reward"] == (2 * sum(range(121)) + sum(range(61))) / 300


def test_real_robot_uses_one_env_and_calls_callback_before_each_intervention(created_envs, capsys):
    overrides = [FAULT_TASK, "preset=smoke", "steps=250", "task_args={fault: terminate, fault_step: 100}"]
    run = lsr_lightning.train(*overrides, on_intervention="faulty_envs:record_intervention_counts")
    (env,) = created_envs
    assert len(env.actions) == 250
    assert env.interventions == [
        {"env_indices": [0], "steps": 100, "resets": 1},
        {"env_indices": [0], "steps": 200, "resets": 2},
    ]
    assert env.is_closed
    assert run.result.keys() == {"steps", "seconds", "interventions", "lifetime_reward"}
    assert 10 <= lsr_lightning.load(run).act([1000, 20])[0] <= 30
    assert "a real robot" in get_cli_error(capsys, "eval", run.path)
    assert len(created_envs) == 1

    assert lsr_lightning.resume(run, steps=300).result["interventions"] == 3
    assert "cannot be saved" in capsys.readouterr().err
    assert len(created_envs) == 2
    assert created_envs[1].reset_count == 1
    assert env.interventions[2:] == [{"env_indices": [0], "steps": 250, "resets": 3}]


@pytest.mark.parametrize("name", ["Pendulum-v1", "Ant-v5", "slider_env:Slider-v0"])
def test_world_continues_exactly_from_state_dict(name):
    task = make_task(f"gym:{name}")
    original = task.world(2)
    restored = task.world(2)
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 2, task.action_size))
    original.place(np.arange(2), None)
    for action in actions[:20]:
        original.step(action)
    torch.save(original.state_dict(), "state.pt")
    restored.load_state_dict(torch.load("state.pt", weights_only=True))
    for action in actions[20:]:
        np.testing.assert_equal(original.step(action), restored.step(action))


@pytest.mark.parametrize("vector_env", ["sync", pytest.param("async", marks=pytest.mark.slow)])
def test_dict_env_run_resumes_exactly_and_reevaluates_equally(vector_env):
    overrides = ["task=gym:slider_env:Slider-v0", "preset=smoke", "schedule_steps=800", "robots=2"]
    uninterrupted_run = lsr_lightning.train(*overrides, steps=800)
    partial_run = lsr_lightning.train(*overrides, steps=470, vector_env=vector_env, eval=False)
    resumed_state = load_final_state(lsr_lightning.resume(partial_run, steps=800))
    # A worker process also saves its global generators.
    for env_state in resumed_state["ranks"][0]["worker"]["env"]["world"]["envs"]:
        env_state["generators"].pop("random", None)
        env_state["generators"].pop("numpy.random", None)
    assert_nested_equal(resumed_state, load_final_state(uninterrupted_run))
    assert evaluate_source(uninterrupted_run) | {"seconds": 0} == uninterrupted_run.result | {"seconds": 0}
    agent = lsr_lightning.load(uninterrupted_run)
    np.testing.assert_array_equal(agent.act({"velocity": [[2]], "position": [[1]]}), agent.act([[1, 2]]))


def test_evaluation_sums_return_over_registered_time_limit():
    assert lsr_lightning.train(FAULT_TASK, preset="smoke", steps=100).result["return"] == 1 + 2 + 3 + 4 + 5 + 6 + 7


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=gym:Pendulun-v1", "did you mean 'Pendulum-v1'"),
        ("task=gym:nowhere:Thing-v0", "No module named 'nowhere'"),
        ("task=gym:CartPole-v1", "Discrete(2); SAC needs continuous"),
        (f"{FAULT_TASK} task_args.fault=image", "is an image, of shape (8, 8, 3)"),
        (f"{FAULT_TASK} task_args.fault=unbounded", "the actions are unbounded"),
        (f"{FAULT_TASK} task_args.color=red", "unexpected keyword argument 'color'"),
        (f"{FAULT_TASK} task_args.api_key=hunter2", "use an environment variable"),
        (f"{FAULT_TASK} rewards.task.term=progress", "needs a goal"),
        (f"{FAULT_TASK} vice=true", "give goal_examples=FILE"),
        (f"{FAULT_TASK} on_intervention=faulty_envs:nothing", "has no attribute 'nothing'"),
        ("task=os:system", "is not a subclass of"),
    ],
)
def test_train_rejects_unsupported_task_with_cause(capsys, overrides, message):
    assert message in get_cli_error(capsys, "train", *overrides.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "step raised ConnectionError: connection lost"),
        ("nan", "returned nan in its observation, at index 0"),
        ("nan_reward", "returned nan in its reward"),
    ],
)
def test_env_error_stops_run_and_keeps_last_checkpoint(capsys, created_envs, fault, message):
    overrides = f"preset=smoke out=run checkpoint_seconds=0 task_args.fault={fault} task_args.fault_step=80"
    assert main(["train", FAULT_TASK, *overrides.split()]) == 1
    assert message in capsys.readouterr().err
    assert load_final_state(Run(Path("run")))["steps"] == 300
    assert all(env.is_closed for env in created_envs)


@pytest.mark.usefixtures("_disable_check_time_limit")
def test_check_reports_only_ok_for_valid_env(capsys):
    assert main(["check", "task=gym:Pendulum-v1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    severities = {line.split()[0] for line in lines if "speed" not in line}  # the speed depends on the machine
    assert severities == {"ok"}


@pytest.mark.usefixtures("_disable_check_time_limit")
@pytest.mark.parametrize(
    ("overrides", "exit_status", "message"),
    [
        (f"{FAULT_TASK} task_args.fault=nan", 2, "problem  values"),
        (f"{FAULT_TASK} robots=256 steps=20_000", 2, "no gradient update"),
        ("task=gym:Hopper-v5 task_args.healthy_z_range=[5,6]", 0, "a restored state goes on exactly"),
        (f"{FAULT_TASK} task_args.fault=hidden_reset", 0, "the state jumped at step 50, 50 time(s)"),
        (f"{FAULT_TASK} task_args.fault=truncate", 0, "truncated itself at step 50"),
        (f"{FAULT_TASK} task_args.fault=constant_reward", 0, "constant, at 1"),
        (f"{FAULT_TASK} task_args.fault=terminate", 0, "warning  failures"),
        (FAULT_TASK, 0, "give the env get_state and set_state"),
    ],
)
def test_check_reports_finding(capsys, overrides, exit_status, message):
    assert main(["check", *overrides.split()]) == exit_status
    assert message in capsys.readouterr().out


def test_running_mean_std_matches_numpy_over_uneven_batches():
    rows = 1e4 + torch.randn(100, 3).double() * torch.tensor([1, 10, 0])
    normalizer = RunningMeanStd(3)
    for batch in rows.split([1, 60, 0, 39]):
        normalizer.update(batch)
    np.testing.assert_allclose(normalizer.mean, rows.numpy().mean(0), atol=1e-6)
    np.testing.assert_allclose(normalizer.variance, rows.numpy().var(0), atol=1e-6)
