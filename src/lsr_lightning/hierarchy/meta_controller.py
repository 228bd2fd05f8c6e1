"""Trains a controller that selects which frozen skill runs next."""

import copy
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from lsr_lightning.algorithms.dqn import DoubleDQN
from lsr_lightning.algorithms.optimization import set_learning_rate
from lsr_lightning.config.schema import TransferConfig
from lsr_lightning.data.ring_buffer import RingBuffer, check_memory_limit
from lsr_lightning.data.transitions import TransitionBatch
from lsr_lightning.envs.collector import build_collector
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.online_module import Metrics, OnlineModule, iteration
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.hierarchy.env import MetaEnv
from lsr_lightning.hierarchy.skill_rollout import SkillRollout
from lsr_lightning.utils.distributed import all_reduce_sum_
from lsr_lightning.utils.seeding import fork_seeded_rng


class MetaController(OnlineModule):
    """Double DQN over the skills of `skills`, which are not a submodule, so that no optimizer can change them."""

    run_type = "transfer"
    agent: TransferAgent
    config: TransferConfig

    def __init__(self, config: TransferConfig, skills: Agent) -> None:
        super().__init__(config)
        controller = config.controller
        with fork_seeded_rng(config.seed):
            self.agent = TransferAgent(config, skills)
        check_memory_limit("controller.buffer_size", controller.buffer_size, 8 * self.agent.state_size + 20)
        self.dqn = DoubleDQN(copy.deepcopy(self.agent.q).requires_grad_(True), controller.lr, controller.target_every)
        self.decision_count = nn.Buffer(torch.tensor(0))  # in each env
        self.register_load_state_dict_post_hook(lambda module, _: module.sync_weights())

    @iteration
    def training_step(self, batch: Any, batch_idx: int) -> Metrics:
        """One decision in each env, and the updates for it."""
        decisions = self.collector.rollout()[:, 0]
        rollout_metrics = self._store_decisions(decisions)
        update_metrics = self._update_q_network()
        self.sync_weights()
        self._update_counters(decisions)
        return self.log_iteration(rollout_metrics | update_metrics)

    def sync_weights(self) -> None:
        """Copies the trained Q-network to the agent that acts."""
        self.agent.q.load_state_dict(self.dqn.q.state_dict())

    def _select_epsilon_greedy(self, tensordict: TensorDictBase) -> TensorDictBase:
        greedy_action = self.agent.q(tensordict.get("state")).argmax(-1).numpy()
        random_action = self.rng.integers(self.agent.num_actions, size=len(greedy_action))
        action = np.where(self.rng.random(len(greedy_action)) < self.epsilon, random_action, greedy_action)
        return tensordict.set("action", torch.from_numpy(action))

    def _store_decisions(self, decisions: TensorDictBase) -> dict[str, Tensor | float]:
        next_step = decisions["next"]
        transitions = TransitionBatch(
            state=decisions["state"],
            action=decisions["action"],
            reward=next_step["reward"][:, 0],
            discount=self.config.controller.gamma * ~next_step["terminated"][:, 0],
            next_state=next_step["state"],
        )
        rows = TensorDict(transitions._asdict(), decisions.batch_size)
        if self.config.controller.ceiling:
            rows["value_upper_bound"] = next_step["value_upper_bound"]
        self.replay.extend(rows)
        return {
            "controller/reward/total": transitions.reward.mean(),
            "controller/epsilon": self.epsilon,
            "training_success": next_step["solved"][next_step["done"][:, 0]],
        }

    def _update_q_network(self) -> dict[str, Tensor]:
        controller = self.config.controller
        rate = self.config.updates_per_iteration
        lr = controller.lr * self.get_lr_multiplier(controller.final_lr)
        set_learning_rate(self.dqn.optimizer.param_groups[0], lr)
        columns = self.replay.data.to_dict()
        metrics = {}
        for update_index in range(int(self.iteration_count * rate), int((self.iteration_count + 1) * rate)):
            indices = self.replay.sample_indices(controller.batch_size, self.generator)
            rows = {key: column.index_select(0, indices) for key, column in columns.items()}
            value_upper_bound = rows.pop("value_upper_bound", None)
            metrics = self.dqn.update(TransitionBatch(**rows), update_index, value_upper_bound)
        return {f"controller/{key}": value for key, value in metrics.items()}

    def _update_counters(self, decisions: TensorDictBase) -> None:
        totals = torch.stack([decisions["next", "step_count"].sum(), decisions["next", "done"].sum()])
        step_count, reset_count = all_reduce_sum_(totals).tolist()
        self.env_steps += step_count
        self.intervention_count += reset_count
        self.decision_count.add_(1)

    @property
    def epsilon(self) -> float:
        """Falls linearly from 1 to `final_epsilon`, over the fraction `exploration` of the schedule."""
        controller = self.config.controller
        return float(np.interp(self.schedule_progress, [0, controller.exploration], [1, controller.final_epsilon]))

    @property
    def iteration_count(self) -> int:
        return int(self.decision_count)

    @property
    def is_finished(self) -> bool:
        return self.env_steps + self.config.iteration_steps > self.step_limit

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.dqn.optimizer

    def on_train_start(self) -> None:
        super().on_train_start()
        self.dqn.setup(self.device)

    def setup_rollout(self, state: dict[str, Any] | None = None) -> None:
        config = self.config
        env_seed = self.derive_rank_seed("env")
        exact_physics = config.exact_physics or self.agent.low_level_agent.config.exact_physics
        self.skill_rollout = SkillRollout(
            self.agent, config.robots, config.episode_steps, env_seed, self.core_count, exact_physics
        )
        self.replay = RingBuffer(config.controller.buffer_size, self.device)
        self.generator = self.build_generator("replay", state["generator"] if state else None)
        self.rng = np.random.default_rng(self.derive_rank_seed("actions"))
        if state:
            self.skill_rollout.load_state_dict(state["skill_rollout"])
            self.replay.load_state_dict(state["replay"])
            self.rng.bit_generator.state = state["action_rng"]
        env = MetaEnv(self.skill_rollout, config.reward)
        self.collector = build_collector(env, self._select_epsilon_greedy, self.rng)
        self.is_rollout_ready = True

    def rank_state_dict(self) -> dict[str, Any]:
        return {
            "skill_rollout": self.skill_rollout.state_dict(),
            "replay": self.replay.state_dict(),
            "generator": self.generator.get_state(),
            "action_rng": self.rng.bit_generator.state,
        }
