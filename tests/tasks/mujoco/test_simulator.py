import numpy as np
import pytest
from helpers import train_game
from torchrl.envs.utils import check_env_specs

from lsr_lightning.envs.task_env import TaskEnv
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.mujoco.ant import Ant

BUILTIN_TASKS = ["point", "ant", "dclaw"]


class DivergingAnt(Ant):
    """Env 2 diverges at steps 7 and 90."""

    step_count = 0

    def control(self, batch, action):
        super().control(batch, action)
        self.step_count += 1
        if self.step_count in (7, 90):
            batch.qvel[2, 0] = 1e12


def make_simulator(task, num_envs):
    simulator = task.world(num_envs)
    simulator.place(np.arange(num_envs), np.tile(task.home, (num_envs, 1)))
    return simulator


def test_simulator_reports_every_divergence_including_first_step():
    simulator = make_simulator(Ant(), 2)
    for _ in range(2):
        simulator.batch.qvel[1, 0] = 1e12
        assert simulator.step(np.zeros((2, 8))).broken.tolist() == [False, True]
        assert not simulator.step(np.zeros((2, 8))).broken.any()


def test_diverged_steps_count_as_interventions_and_are_not_stored():
    game = train_game("task=ant", DivergingAnt())
    replay_count = sum(len(replay) for replay in game.replays.values())
    pending_count = (~game.worker.turn_buffer.pending["broken"]).sum()
    assert game.intervention_count == 2
    assert replay_count + pending_count == 1200 - 2
    assert all(tensor.isfinite().all() for tensor in game.state_dict().values())


@pytest.mark.parametrize("name", BUILTIN_TASKS)
def test_simulator_state_dict_restores_exactly(name):
    task = make_task(name)
    actions = np.random.default_rng(0).uniform(-1, 1, (400, 1, task.action_size))
    original = make_simulator(task, 1)
    for action in actions[:50]:
        original.step(action)
    restored = task.world(1)
    restored.load_state_dict(original.state_dict())
    for action in actions[50:]:
        np.testing.assert_array_equal(restored.step(action).obs, original.step(action).obs)


@pytest.mark.parametrize("name", BUILTIN_TASKS)
def test_task_env_matches_its_specs(name):
    task = make_task(name)
    env = TaskEnv(task, task.world(3), task.draw_starts)
    check_env_specs(env)
    assert env.rollout(4)["next", "observation"].shape == (3, 4, len(task.home))
