import copy

import pytest
import torch
from torch import nn

from lsr_lightning.algorithms import capture
from lsr_lightning.algorithms.dqn import DoubleDQN
from lsr_lightning.data.transitions import TransitionBatch

BATCH = TransitionBatch(
    state=torch.ones(2, 1),
    action=torch.tensor([0, 2]),
    reward=torch.tensor([1.0, 2]),
    discount=torch.tensor([0.9, 0]),
    next_state=torch.ones(2, 1),
)


@pytest.fixture
def dqn():
    dqn = DoubleDQN(nn.Linear(1, 3, bias=False), lr=0.1, target_every=2)
    dqn.q.weight.data = torch.tensor([[1.0], [5], [2]])
    dqn.q_target.weight.data = torch.tensor([[30.0], [10], [20]])
    return dqn


def test_td_target_evaluates_online_argmax_with_target_network(dqn):
    assert dqn.compute_td_target(BATCH).tolist() == pytest.approx([1 + 0.9 * 10, 2])


@pytest.mark.parametrize(("upper_bound", "next_value"), [([4.0, 4], 4), ([11, torch.inf], 10)])
def test_td_target_clips_next_value_to_upper_bound(dqn, upper_bound, next_value):
    assert dqn.compute_td_target(BATCH, torch.tensor(upper_bound)).tolist() == pytest.approx([1 + 0.9 * next_value, 2])


def test_cpu_graph_update_equals_eager_update(monkeypatch, dqn):
    eager = DoubleDQN(copy.deepcopy(dqn.q), lr=0.1, target_every=2)
    eager.load_state_dict(dqn.state_dict())
    for learner, warmup_calls in [(eager, 100), (dqn, 1)]:
        monkeypatch.setattr(capture, "CPU_WARMUP_CALLS", warmup_calls)
        for update_index in range(6):
            learner.update(BATCH, update_index, torch.full((2,), float(update_index)))
    assert torch.equal(dqn.q.weight, eager.q.weight)


def test_target_network_is_copied_at_interval(dqn):
    dqn.update(BATCH, update_index=0)
    assert dqn.q_target.weight[0] == 30
    dqn.update(BATCH, update_index=1)
    assert torch.equal(dqn.q_target.weight, dqn.q.weight)
    assert dqn.q.weight[0] > 1
