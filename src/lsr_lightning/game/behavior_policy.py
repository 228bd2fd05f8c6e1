"""The collector's policy: each env is controlled by the player whose turn it is."""

from collections.abc import Sequence

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from lsr_lightning.game.policy import Policy
from lsr_lightning.game.turn_taking import TurnTaking
from lsr_lightning.tasks.contract import Array, Task


class BehaviorPolicy:
    """Writes `action` from the keys that `turn_taking` adds. `policies` are in the order of the players."""

    def __init__(self, task: Task, policies: Sequence[Policy], turn_taking: TurnTaking, seed: int) -> None:
        self.task = task
        self.policies = policies
        self.turn_taking = turn_taking
        self.rng = np.random.default_rng(seed)
        self.remaining_random_steps = 0  # of the warm-up, in each env

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.remaining_random_steps > 0:
            self.remaining_random_steps -= 1
            action = self.rng.random((len(tensordict), self.task.action_size), np.float32) * 2 - 1
        else:
            action = self._sample_actions(tensordict)
            interrupted = self.turn_taking.interrupt_turns(tensordict, action)
            if len(interrupted):
                action[interrupted] = self._sample_actions(tensordict)[interrupted]
        if self.turn_taking.homing:
            action[tensordict.get("turn_step").numpy() < 0] = self.task.home_action
        return tensordict.set("action", torch.from_numpy(action))

    def rescale_action(self, tensordict: TensorDictBase) -> Tensor:
        """Returns the `action` of each env's player in the task's units."""
        action = tensordict.get("action")
        task_action = self.task.rescale_action(action)
        for player_index, policy in enumerate(self.policies):
            if not policy.postural:
                continue
            is_acting = (tensordict.get("player") == player_index) & (tensordict.get("turn_step") >= 0)
            if is_acting.any():
                own_action = policy.rescale_action(action, tensordict.get("observation"))
                task_action = torch.where(is_acting[:, None], own_action, task_action)
        return task_action

    @torch.inference_mode()
    def _sample_actions(self, tensordict: TensorDictBase) -> Array:
        # Boolean indexing of small batches is faster in NumPy than in torch.
        noise = self.rng.standard_normal((len(tensordict), self.task.action_size), np.float32)
        noise *= tensordict.get("is_stochastic").numpy()[:, None]
        inputs = [tensordict.get(key).numpy() for key in ("observation", "start", "skill")]
        inputs.append(noise)
        acting_player = tensordict.get("player").numpy()
        action = np.empty_like(noise)
        for player_index, policy in enumerate(self.policies):
            player_mask = acting_player == player_index
            if player_mask.any():
                action[player_mask] = policy(*(torch.from_numpy(array[player_mask]) for array in inputs)).numpy()
        return action
