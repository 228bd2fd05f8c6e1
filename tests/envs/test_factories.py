import shutil
import sys
from contextlib import closing
from pathlib import Path

import faulty_envs
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import EXAMPLES
from torchrl.collectors import Collector
from torchrl.envs.utils import check_env_specs

from lsr_lightning import make_env, make_gym_env
from lsr_lightning.errors import InputError

TASKS = {"point": "point", "arm": EXAMPLES / "arm.yaml", "boat": "boat:Boat", "pendulum": "gym:Pendulum-v1"}
OBSERVATION_SIZES = {"point": 4, "arm": 4, "boat": 2, "pendulum": 3}
TRIAL_STEPS = {"point": 200, "arm": 100, "boat": 100, "pendulum": 200}
FAULT_TASK = "gym:faulty_envs:FaultInjection-v0"


def make_zero_policy(env):
    return lambda tensordict: tensordict.set("action", env.action_spec.zero())


def collect_observations(env):
    """Returns the observations [num_envs, 3, D] under zero actions."""
    return env.rollout(3, make_zero_policy(env))["observation"]


@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("name", TASKS)
def test_make_env_passes_check_env_specs(name, num_envs):
    with closing(make_env(TASKS[name], num_envs)) as env:
        check_env_specs(env)
        assert env.batch_size == (num_envs,)
        assert env.reset()["observation"].shape == (num_envs, OBSERVATION_SIZES[name])


@pytest.mark.parametrize("name", TASKS)
def test_make_env_seed_determines_initial_states(name):
    with closing(make_env(TASKS[name], 2, seed=1)) as env:
        expected = collect_observations(env)
        assert not torch.equal(expected[0], expected[1])
        assert not torch.equal(collect_observations(env), expected)
    with closing(make_env(TASKS[name], 2, seed=1)) as env:
        assert torch.equal(collect_observations(env), expected)
    with closing(make_env(TASKS[name], 2, seed=2)) as env:
        assert not torch.equal(collect_observations(env), expected)
        env.set_seed(1)
        assert torch.equal(collect_observations(env), expected)


@pytest.mark.parametrize("name", TASKS)
def test_make_env_collector_truncates_and_resets_at_trial_steps(name):
    trial_steps = TRIAL_STEPS[name]
    frame_count = 2 * (trial_steps + 2)
    env = make_env(TASKS[name], 2)
    collector = Collector(env, None, frames_per_batch=frame_count, total_frames=frame_count)
    (batch,) = collector
    collector.shutdown()

    assert batch.shape == (2, trial_steps + 2)
    is_last_step = (torch.arange(trial_steps + 2) == trial_steps - 1).expand(2, -1)
    assert torch.equal(batch["next", "truncated"][..., 0], is_last_step)
    assert torch.equal(batch["next", "done"][..., 0], is_last_step)
    assert not batch["next", "terminated"].any()
    is_reset = (batch["observation"][:, 1:] != batch["next", "observation"][:, :-1]).any(-1)
    assert torch.equal(is_reset, is_last_step[:, :-1])


def test_make_env_terminates_at_failure():
    with closing(make_env(FAULT_TASK, task_args={"fault": "terminate", "fault_step": 3})) as env:
        next_step = env.rollout(10)["next"]
    assert next_step["terminated"].flatten().tolist() == [False, False, True]
    assert not next_step["truncated"].any()
    assert next_step["reward"].flatten().tolist() == [1, 2, 3]


def test_make_env_partial_reset_leaves_other_envs_unchanged():
    with closing(make_env("boat:Boat", 3)) as env:
        tensordict = env.reset()
        initial_obs = tensordict["observation"].clone()
        env.reset(tensordict.set("_reset", torch.tensor([[False], [True], [False]])))
        is_moved = (env.base_env.world.observe().astype(np.float32) != initial_obs.numpy()).any(-1)
    assert is_moved.tolist() == [False, True, False]


def test_make_env_takes_actions_in_task_units():
    with closing(make_env("gym:Pendulum-v1", 2)) as env:
        assert env.action_spec.low.tolist() == [[-2], [-2]]
        assert env.action_spec.high.tolist() == [[2], [2]]
        torque = torch.tensor([[1.5], [-0.5]])
        step = env.step(env.reset().set("action", torque))
    _, sine, velocity = step["observation"].unbind(-1)
    # Pendulum-v1 has the acceleration 3g / 2l · sin θ + 3 / ml² · torque, and a step of 0.05 s.
    expected_velocity = velocity + 0.05 * (15 * sine + 3 * torque[:, 0])
    torch.testing.assert_close(step["next", "observation"][:, 2], expected_velocity)


def test_make_env_passes_task_args():
    with closing(make_env("boat:Boat", task_args={"current": 0.5})) as env:
        step = env.step(env.reset().set("action", torch.tensor([[0.25, -1]])))
    expected_obs = step["observation"] + torch.tensor([0.075, -0.1])
    torch.testing.assert_close(step["next", "observation"], expected_obs)
    torch.testing.assert_close(step["next", "reward"], -expected_obs.norm(dim=-1, keepdim=True))


@pytest.mark.parametrize("num_envs", [0, -1, 4097, 1.5, True, "many", None])
def test_make_env_rejects_invalid_num_envs(num_envs):
    with pytest.raises(InputError, match="num_envs"):
        make_env("point", num_envs)


@pytest.mark.parametrize("factory", [make_env, make_gym_env])
def test_factory_rejects_unknown_task(factory):
    with pytest.raises(InputError, match="unknown task 'pont'; did you mean 'point'"):
        factory("pont")


@pytest.mark.parametrize("factory", [make_env, make_gym_env])
def test_factory_close_closes_gymnasium_env(factory):
    faulty_envs.CREATED_ENVS.clear()
    factory(FAULT_TASK).close()
    assert [env.is_closed for env in faulty_envs.CREATED_ENVS] == [True]


@pytest.mark.parametrize("factory", [make_env, make_gym_env])
def test_factory_imports_reward_module_beside_task_file(monkeypatch, factory):
    # pytest has examples/ on sys.path, so only a copy with another module name depends on the task file's directory.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    module = f"{factory.__name__}_reward"
    directory = Path("robot")
    directory.mkdir()
    shutil.copy(EXAMPLES / "arm.xml", directory)
    shutil.copy(EXAMPLES / "arm_reward.py", directory / f"{module}.py")
    (directory / "arm.yaml").write_text((EXAMPLES / "arm.yaml").read_text().replace("arm_reward", module))
    factory(directory / "arm.yaml").close()
    assert Path(sys.modules.pop(module).__file__).parent == directory.absolute()


@pytest.mark.filterwarnings("ignore:.*infinity", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", TASKS)
def test_make_gym_env_passes_gymnasium_checker(name):
    with make_gym_env(TASKS[name]) as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert env.observation_space.shape == (OBSERVATION_SIZES[name],)


@pytest.mark.parametrize("name", TASKS)
def test_make_gym_env_truncates_at_trial_steps(name):
    with make_gym_env(TASKS[name]) as env:
        assert env.spec.max_episode_steps == TRIAL_STEPS[name]
        env.reset(seed=0)
        action = np.zeros(env.action_space.shape, np.float32)
        flags = [env.step(action)[2:4] for _ in range(TRIAL_STEPS[name])]
    assert flags == [(False, False)] * (TRIAL_STEPS[name] - 1) + [(False, True)]


def test_make_gym_env_takes_actions_in_task_units():
    with make_gym_env(FAULT_TASK) as env:
        assert (env.action_space.low.tolist(), env.action_space.high.tolist()) == ([10], [30])
        env.reset()
        obs, *_ = env.step(np.float32([12.5]))
    assert obs.tolist() == [1001, 12.5]


def test_make_gym_env_reports_task_metrics_in_info():
    with make_gym_env("boat:Boat") as env:
        env.reset(seed=0)
        obs, *_, info = env.step(np.zeros(2, np.float32))
    assert info == {"success": False, "final_distance": pytest.approx(np.hypot(*obs))}


def test_make_gym_env_rejects_render_mode_without_mujoco():
    with pytest.raises(InputError, match="render_mode=rgb_array needs a MuJoCo task"):
        make_gym_env("boat:Boat", render_mode="rgb_array")
