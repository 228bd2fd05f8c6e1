"""Gymnasium envs that deviate from the API, share state or have unusual spaces."""

import random
import sys
from pathlib import Path

import faulty_envs
import numpy as np
import onnxruntime
import pytest
import torch
from boat import Harbour
from helpers import assert_nested_equal, get_cli_error, load_final_state, start_process, train_game

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.evaluation.task_evaluation import collect_rollout
from lsr_lightning.rewards.task import FailurePenalty
from lsr_lightning.tasks import make_task

CART = "task=gym:faulty_envs:Cart-v0"
SHORT_RUN_OVERRIDES = ["preset=smoke", "steps=500", "schedule_steps=500", "tracking=false"]


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("four_values", "step returned a tuple of 4 values; expected 5 values"),
        ("bare_reset", "reset returned an array of shape (2,); expected the tuple (obs, info)"),
        ("swapped_info", "step returned a dict as truncated"),
        ("swapped_reward", "as terminated; expected a bool"),
        ("vector_reward", "an array of shape (2,) as reward"),
        ("no_reward", "a NoneType as reward"),
        ("wrong_shape", "shape (3,) as obs; observation_space has shape (2,)"),
        ("broadcastable_shape", "shape () as obs"),
    ],
)
def test_invalid_env_result_error_names_field(capsys, variant, message):
    assert message in get_cli_error(capsys, "train", CART, f"task_args.variant={variant}")
    assert not Path("runs").exists()
    with pytest.raises(RunError) as error:  # a single env is not probed before training
        train_game(f"{CART} task_args.variant={variant} robots=1 eval=false")
    assert message in str(error.value)


@pytest.mark.parametrize("variant", ["lists", "tensors"])
def test_list_and_tensor_results_train_identically_to_arrays(variant):
    assert_nested_equal(
        train_game(f"{CART} steps=500 task_args.variant={variant}").state_dict(),
        train_game(f"{CART} steps=500").state_dict(),
    )


def test_reward_shape_error_names_term(monkeypatch):
    monkeypatch.setattr(FailurePenalty, "forward", lambda self, steps: steps.reward[:, 0])
    with pytest.raises(RunError, match=r"rewards.failure.term=failure returned shape \(\d+,\); expected"):
        train_game()


def test_outcome_shape_error_names_task(monkeypatch):
    step = Harbour.step
    monkeypatch.setattr(Harbour, "step", lambda *arguments: step(*arguments)._replace(reward=0.0))
    with pytest.raises(RunError, match=r"Boat: step returned reward of shape \(\); expected \(4,\)"):
        train_game("task=boat:Boat")


def test_instances_with_module_state_run_in_processes_with_correct_returns():
    returns = []
    for variant in ("module_state", None):
        task = make_task("gym:faulty_envs:Cart-v0", {"variant": variant})
        returns.append(collect_rollout(task, np.zeros((3, 2)), lambda obs: (1 - obs[:, :1]).clip(-1, 1), 20)[2])
        assert task.uses_processes == bool(variant)
    np.testing.assert_array_equal(*returns)


@pytest.mark.parametrize("variant", ["noisy", "unseedable", "terminates"])
def test_independent_instances_stay_in_process(variant):
    task = make_task("gym:faulty_envs:Cart-v0", {"variant": variant})
    task.prepare_copies()
    assert not task.uses_processes


def test_instances_that_share_state_across_processes_are_rejected(capsys):
    assert "set robots=1 eval=false" in get_cli_error(capsys, "train", "task=gym:faulty_envs:RemoteCart-v0")


def test_per_instance_normalization_is_rejected(capsys):
    assert "NormalizeObservation" in get_cli_error(capsys, "train", "task=gym:faulty_envs:NormalizedCart-v0")


@pytest.mark.slow
def test_async_env_defined_in_script_without_main_guard_makes_one_run():
    Path("script.py").write_text(
        Path(faulty_envs.__file__).read_text()
        + "\nimport lsr_lightning\nlsr_lightning.train(task='gym:Cart-v0', preset='smoke', steps=100, robots=2,"
        "vector_env='async', eval=False, tracking=False)\nassert not STEP_LOG"
    )
    process = start_process("script.py", command=[sys.executable])
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    assert [path.name for path in Path("runs").iterdir()] == ["Cart-v0"], output


def test_env_generators_are_seeded_saved_and_isolated_from_caller():
    overrides = [CART, "task_args.variant=noisy", *SHORT_RUN_OVERRIDES]
    python_rng_state = random.getstate()
    torch_rng_state = torch.get_rng_state()
    uninterrupted_run = lsr_lightning.train(*overrides, eval_every=200)
    assert random.getstate() == python_rng_state
    assert torch.equal(torch.get_rng_state(), torch_rng_state)

    random.seed(1)
    partial_run = lsr_lightning.train(*overrides, steps=240, eval=False)
    resumed_run = lsr_lightning.resume(partial_run, steps=500, eval=True)
    assert_nested_equal(load_final_state(resumed_run), load_final_state(uninterrupted_run))
    assert resumed_run.result["return"] == uninterrupted_run.result["return"]


def test_resume_resolves_and_verifies_file_in_task_args(monkeypatch):
    Path("gain.txt").write_text("0.3")
    overrides = [CART, "task_args.gain_file=gain.txt", *SHORT_RUN_OVERRIDES, "eval=false"]
    expected_state = load_final_state(lsr_lightning.train(*overrides))
    run_directory = lsr_lightning.train(*overrides, steps=200).path.absolute()

    Path("other").mkdir()
    monkeypatch.chdir("other")
    Path("gain.txt").write_text("0.01")
    lsr_lightning.resume(run_directory, steps=300)

    Path("../gain.txt").rename("moved.txt")
    for resume_overrides in ([], ["task_args.gain_file=gain.txt"]):
        with pytest.raises(InputError, match=r"task_args\.gain_file changed or moved"):
            lsr_lightning.resume(run_directory, *resume_overrides, steps=500)
    resumed_run = lsr_lightning.resume(run_directory, "task_args.gain_file=moved.txt", steps=500)
    assert_nested_equal(load_final_state(resumed_run), expected_state)


def test_resume_rejects_changed_module_unless_allowed():
    Path("edited_env.py").write_text("import faulty_envs")
    run = lsr_lightning.train("task=gym:edited_env:Cart-v0", *SHORT_RUN_OVERRIDES, steps=100, eval=False)
    Path("edited_env.py").write_text("import faulty_envs\nGAIN = 2")
    with pytest.raises(InputError, match="module edited_env changed"):
        lsr_lightning.resume(run, steps=200)
    assert lsr_lightning.resume(run, steps=200, allow_changed_inputs=True).result["steps"] == 200


def train_and_compute_actions(scale, offset):
    """Trains on observations offset + scale · x. Returns the agent's actions for fixed values of x."""
    np.save("goals.npy", offset + scale * np.array([[1.0, 0], [1.05, 0]]))
    overrides = "steps=600 learner.precision=fp32 novelty=true goal_examples=goals.npy"
    game = train_game(f"{CART} {overrides} task_args.scale={scale:e} task_args.offset={offset:e}")
    return game.agent.act(offset + scale * np.random.default_rng(0).uniform(-1, 1, (20, 2)))


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e-6, 1)])
def test_training_is_invariant_to_observation_scale_and_offset(scale, offset):
    expected_actions = train_and_compute_actions(scale=1, offset=0)
    assert np.ptp(expected_actions) > 0.1
    np.testing.assert_allclose(train_and_compute_actions(scale, offset), expected_actions, atol=0.01)


@pytest.mark.parametrize("space", ["scalar", "matrix", "float64", "float16"])
def test_agent_actions_are_in_action_space(space):
    agent = train_game(f"{CART} task_args.space={space} steps=100").agent
    action_space = faulty_envs.Cart(space=space).action_space
    for bias in (-100.0, 100.0):  # saturates tanh
        for policy in agent.policies.values():
            policy.actors[0].network[-1].bias.fill_(bias)
        assert action_space.contains(agent.act([0, 0]))
        for action in agent.skill([0, 1], [0, 0], [0, 0]):
            assert action_space.contains(np.asarray(action))


@pytest.mark.slow
def test_onnx_matches_agent_with_scalar_action_and_offset():
    run = lsr_lightning.train(CART, *SHORT_RUN_OVERRIDES, task_args={"space": "scalar", "offset": 1e9}, eval=False)
    obs = 1e9 + np.random.default_rng(0).uniform(-1, 1, (7, 2))
    (action,) = onnxruntime.InferenceSession(lsr_lightning.export(run)[0]).run(None, {"obs": obs})
    assert action.shape == (7,)
    assert np.ptp(action) > 0.01
    np.testing.assert_allclose(action, lsr_lightning.load(run).act(obs), atol=1e-4)


@pytest.mark.parametrize("command", [["check"], ["train", *SHORT_RUN_OVERRIDES]])
def test_goal_sampled_only_at_reset_is_reported(capsys, command):
    assert main([*command, CART, "task_args.variant=goal", "robots=1"]) == 0
    assert "obs['goal'][0] changed only at a reset" in capsys.readouterr().out
