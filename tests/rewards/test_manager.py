import pytest
from helpers import make_experience, make_segments, make_turn

from lsr_lightning.config.schema import TermConfig
from lsr_lightning.rewards.manager import RewardManager
from lsr_lightning.rewards.objective import GroundTruthObjective
from lsr_lightning.rewards.term import RewardContext
from lsr_lightning.tasks.mujoco.point import Point


def make_manager(**configs):
    task = Point()
    return RewardManager(configs, RewardContext(task, GroundTruthObjective(task), "forward", {"forward": 2}))


def make_experience_with_reward_std(std, updates):
    turn = make_turn([[0, 0, 0, 0]] * 3)
    turn["reward"] *= 2 * std  # the two rewards are 0 and 2 · std
    return make_experience(updates, forward=[turn])


def test_total_reward_is_weighted_sum_and_metrics_exclude_padding():
    manager = make_manager(task=TermConfig(term="task", weight=2), fall=TermConfig(term="failure", weight=10))
    segments = make_segments([[0, 0]] * 4, reward=[1.0, 4, 4], failed=[False, True, True], valid=[True, True, False])
    reward, metrics = manager(segments)
    assert reward[0, :2].tolist() == [2, 8 - 10]
    assert metrics == {"reward/task": (2 + 8) / 2, "reward/fall": -10 / 2, "reward_max": 2}


def test_normalized_term_is_divided_by_moving_std():
    manager = make_manager(task=TermConfig(term="task", weight=3, normalize=True))
    segments = make_segments([[0, 0]] * 2, reward=[10.0])
    manager.fit(make_experience_with_reward_std(0.5, updates=1))
    assert manager(segments)[0].item() == pytest.approx(3 * 10 / 0.5, rel=0.01)  # the mean is not subtracted

    manager.fit(make_experience_with_reward_std(5, updates=40))
    variance = 0.5**2
    for _ in range(40):
        variance = 0.99 * variance + 0.01 * 5**2
    assert manager(segments)[0].item() == pytest.approx(3 * 10 / variance**0.5, rel=0.01)
