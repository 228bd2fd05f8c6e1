import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import DQN

from lsr_lightning import SkillEnv
from lsr_lightning.errors import InputError


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("name", "observation_size"), [("Point", 4), ("Ant", 29), ("DClaw", 22), ("Waypoints", 29), ("Maze", 29)]
)
def test_registered_env_passes_gymnasium_checker(name, observation_size):
    with gymnasium.make(f"lsr_lightning/{name}-v0") as env:
        check_env(env.unwrapped, skip_render_check=True)
        obs, _ = env.reset(seed=0)
        assert obs.shape == (observation_size,)


def test_waypoints_env_rewards_path_length_and_terminates_at_last_goal():
    env = gymnasium.make("lsr_lightning/Waypoints-v0", robot="point")
    waypoints = np.array([(0, 5), (5, 5), (5, 0)])
    obs, info = env.reset(seed=0)
    path_length = np.hypot(obs[0], 5 - obs[1]) + 10
    episode_return = 0
    terminated = False
    while not terminated:
        action = np.clip(waypoints[info["goal"]] - obs[:2], -1, 1)
        obs, reward, terminated, truncated, info = env.step(action)
        episode_return += reward
        assert not truncated
    assert episode_return == pytest.approx(path_length)
    assert info == {"goal": 3, "success": True}


def test_skill_env_runs_one_skill_per_action(smoke_run):
    env = SkillEnv(gymnasium.make("lsr_lightning/Point-v0"), smoke_run, skill_steps=150)
    assert env.action_space.n == 10
    reference_env = gymnasium.make("lsr_lightning/Point-v0")
    start, _ = reference_env.reset(seed=1)
    expected_obs = start
    expected_reward = 0
    for _ in range(150):
        expected_obs, reward, *_ = reference_env.step(env.agent.skill(4, expected_obs, start))
        expected_reward += reward

    env.reset(seed=1)
    np.testing.assert_equal(env.step(4)[:2], (expected_obs, expected_reward))
    *_, truncated, info = env.step(0)
    assert truncated
    assert info["skill_steps"] == 50  # the time limit is 200


def test_skill_env_rejects_skills_of_other_task(smoke_run):
    with pytest.raises(InputError, match="point observes 4 values"):
        SkillEnv(gymnasium.make("lsr_lightning/Ant-v0"), smoke_run)


@pytest.mark.slow
def test_stable_baselines3_dqn_learns_on_skill_env(point_run):
    env = SkillEnv(gymnasium.make("lsr_lightning/Point-v0"), point_run, skill_steps=10)
    options = {"gamma": 0.5, "learning_rate": 3e-3, "target_update_interval": 100, "train_freq": 1, "buffer_size": 2000}
    model = DQN("MlpPolicy", env, seed=0, exploration_fraction=0.3, **options).learn(1500)
    final_distances = []
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        for _ in range(20):
            obs, *_, info = env.step(model.predict(obs, deterministic=True)[0])
        final_distances.append(info["final_distance"])
    assert np.mean(final_distances) < 1.5  # the initial distance is 2 to 6 m
