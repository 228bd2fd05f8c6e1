import io
import logging

import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, make_replay_buffer, make_segments, make_turn


def make_linear_turn(first_value, length):
    """Returns a turn whose observations count up from `first_value`."""
    return make_turn(np.arange(first_value, first_value + length + 1)[:, None] * np.ones(4))


def make_wrapped_buffer():
    return make_replay_buffer([make_linear_turn(first_value, 4) for first_value in (0, 10, 20)], capacity=10)


def test_allocation_logs_nothing(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torchrl"), "propagate", True)
    with caplog.at_level(logging.INFO, "torchrl"):
        make_wrapped_buffer()
    assert not caplog.records


def test_segments_stop_at_turn_end_and_wrap_around():
    segments = make_wrapped_buffer().get_segments(torch.tensor([2, 7, 9]), 3)
    assert segments.obs[..., 0].tolist() == [[2, 3, 4, 4], [13, 14, 14, 14], [21, 22, 23, 24]]
    assert segments.valid.tolist() == [[True, True, False], [True, False, False], [True, True, True]]
    assert segments.start[:, 0, 0].tolist() == [0, 10, 20]


@pytest.mark.parametrize(
    ("valid", "failed", "expected_return", "expected_discount"),
    [
        pytest.param([True, True, True], [False, False, False], 1 + 0.5 * 2 + 0.25 * 4, 0.125, id="full"),
        pytest.param([True, True, False], [False, False, False], 1 + 0.5 * 2, 0.25, id="turn_end"),
        pytest.param([True, True, False], [False, True, True], 1 + 0.5 * 2, 0, id="failure"),
    ],
)
def test_n_step_return_matches_hand_computation(valid, failed, expected_return, expected_discount):
    segments = make_segments([[0, 0]] * 4, valid=valid, failed=failed)
    n_step_return, discount = segments.compute_n_step_return(torch.tensor([[1.0, 2, 4]]), 0.5)
    assert n_step_return.item() == expected_return
    assert discount.item() == expected_discount


def test_recent_turns_exclude_partly_overwritten_turn():
    turns = [make_linear_turn(0, 4), make_linear_turn(10, 2), make_linear_turn(20, 4), make_linear_turn(30, 3)]
    replay = make_replay_buffer(turns, capacity=11)
    assert replay.get_recent_turns(10, 4).obs[:, 0, 0].tolist() == [10, 20, 30]
    assert replay.get_recent_turns(2, 4).obs[:, 0, 0].tolist() == [20, 30]


def test_state_dict_restores_write_index_of_wrapped_buffer():
    original = make_wrapped_buffer()
    restored = make_replay_buffer([], capacity=10)
    restored.load_state_dict(original.state_dict())
    original.extend(make_linear_turn(30, 3))
    restored.extend(make_linear_turn(30, 3))
    assert_nested_equal(restored.state_dict(), original.state_dict())


def test_state_dict_excludes_unused_capacity():
    file = io.BytesIO()
    torch.save(make_replay_buffer([make_linear_turn(0, 10)], capacity=1_000_000).state_dict(), file)
    assert file.tell() < 10_000


def test_segment_actions_start_with_previous_action_of_same_turn():
    turns = [make_turn(torch.zeros(4, 4)) for _ in range(2)]
    for index, turn in enumerate(turns):
        turn["action"] = (10 * index + torch.arange(3.0))[:, None].expand(3, 2)
    replay = make_replay_buffer(turns, capacity=5)  # action 0 has been evicted
    segments = replay.get_segments(torch.tensor([1, 2, 3, 4]), 2)
    assert segments.actions[..., 0].tolist() == [[1, 1, 2], [1, 2, 2], [10, 10, 11], [10, 11, 12]]
