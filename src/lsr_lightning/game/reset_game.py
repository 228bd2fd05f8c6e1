"""Algorithm 1 of the paper, as a LightningModule."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lsr_lightning.config.schema import FORWARD_PLAYER, TrainConfig
from lsr_lightning.data.replay_buffer import ReplayBuffer
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.backup import LearnerBackup
from lsr_lightning.game.builder import build_game, build_rollout_worker
from lsr_lightning.game.inputs import InputData, make_demonstration_rows
from lsr_lightning.game.online_module import IterationPaused, Metrics, OnlineModule, iteration
from lsr_lightning.game.rollout_worker import RolloutTotals
from lsr_lightning.game.update_executor import UpdateExecutor
from lsr_lightning.game.update_schedule import count_updates, get_update_rate
from lsr_lightning.networks.precision import select_compute_dtype, use_onednn_matmul
from lsr_lightning.rewards.term import Experience
from lsr_lightning.tasks.contract import Task
from lsr_lightning.tasks.mujoco.free_body import FreeBody
from lsr_lightning.utils.distributed import all_reduce_any, all_reduce_sum_

_MIN_COLLECTION_SECONDS = 5.0  # before a pause for a checkpoint


class ResetGame(OnlineModule):
    """Players take turns in envs that are never reset, and each learns from its own replay buffer.

    Args:
        task: Replaces the task that `config` names.
        goal_examples: Observations [N, D] that replace the goal examples of `config`.
        input_data: Replaces the goals and the demonstrations of `config`.
    """

    run_type = "train"
    agent: Agent
    config: TrainConfig

    def __init__(
        self,
        config: TrainConfig,
        task: Task | None = None,
        goal_examples: Tensor | None = None,
        input_data: InputData | None = None,
    ) -> None:
        super().__init__(config)
        self.components = build_game(config, task, goal_examples, input_data)
        self.task = self.components.task
        self.agent = self.components.agent
        self.players = self.components.players
        self.objective = self.components.objective
        for name, player in self.players.items():
            self.add_module(f"{name}_player", player)  # a ModuleDict cannot have the key "forward"
        self.reward_sum = 0.0  # of the true reward, over all ranks
        self.failure_count = 0
        self._iteration_count = 0
        self.register_load_state_dict_post_hook(lambda module, _: module.components.sync_weights())

    @iteration
    def training_step(self, batch: Any, batch_idx: int) -> Metrics:
        """One iteration of Algorithm 1. Each player and the rollout has its own random stream and thread."""
        if self.config.overlap:
            self._start_updates()  # on the earlier rollouts, while the next is collected
        self._collect_rollout()  # lines 4 to 15: the players take turns
        self._store_rollout()  # line 16: completed turns, with the opponent's return, enter replay
        if not self.config.overlap:
            self._start_updates()  # lines 17 and 18: each player's reward terms and algorithm
        update_metrics = self._finish_updates()
        self.components.sync_weights()
        rollout_metrics = self._end_iteration()
        return self.log_iteration(rollout_metrics | update_metrics)

    def _collect_rollout(self) -> None:
        """Takes `collect` steps in each env, and waits for any running updates."""
        config = self.config
        if not config.control_hz:  # a real-time robot cannot wait
            self.executor.wait_for_idle_core()
        warmup = 0 if config.init else config.warmup  # trained policies explore better than random actions
        random_step_count = math.ceil((warmup - self.completed_steps) / config.total_env_count)
        deadline = max(self.checkpoint_deadline, time.monotonic() + _MIN_COLLECTION_SECONDS)
        totals = RolloutTotals()
        if not self.signals.received:
            totals = self.worker.collect(
                self._get_rollout_length(),
                random_step_count,
                should_stop=lambda: bool(self.signals.received) or time.monotonic() > deadline,
            )

        # The collectives below must not interleave with those of the updates.
        updates_succeeded = self.executor.join()
        totals = RolloutTotals(*all_reduce_sum_(torch.tensor(totals, dtype=torch.float64)).tolist())
        self.reward_sum += totals.reward
        self.intervention_count += int(totals.intervention_count)
        self.failure_count += int(totals.failure_count)
        self.env_steps += int(totals.step_count)
        if all_reduce_any(self.worker.rollout_length < config.collect, self.device) or not updates_succeeded:
            raise IterationPaused

    def _store_rollout(self) -> None:
        if self.worker.is_rollout_stored:  # before a pause
            return
        rows = self.worker.finalize_rollout()
        for player_index, replay in enumerate(self.replays.values()):
            replay.extend(rows[rows["player"] == player_index].exclude("player"))

    def _start_updates(self) -> None:
        """Submits this iteration's updates of the objective, and of each player who has a batch on every rank."""
        config = self.config
        if self._get_rollout_length() < config.collect:
            return
        ready_players = [name for name in self.players if self._has_batch(name)]

        update_count = self._count_updates(config.classifier.updates_per_step)
        # This player's states are the objective's negative examples.
        name = FORWARD_PLAYER if FORWARD_PLAYER in self.players else config.scheduled_players[-1]
        if update_count and name in ready_players:
            self.executor.submit(
                partial(self.objective.update, self.replays[name], update_count, self.generators[name])
            )
            self.executor.join()  # the players read the objective

        # Counted first, because a collective must not interleave with those of the updates.
        update_counts = {name: self._count_player_updates(name) for name in ready_players}
        for name, update_count in update_counts.items():
            if update_count:
                player = self.players[name]
                experience = Experience(
                    self.replays,
                    update_count,
                    self.generators[name],
                    self.executor.raise_if_cancelled,
                    self.executor.prefetch,
                )
                for algorithm in player.algorithms:
                    algorithm.set_progress(self.schedule_progress)
                lr_multiplier = self.get_lr_multiplier(player.learner_config.final_lr)
                self.executor.submit(partial(player.learn, experience, lr_multiplier))

    def _finish_updates(self) -> dict[str, Tensor]:
        if not self.executor.join():
            raise IterationPaused
        return self.executor.pop_metrics()

    def _end_iteration(self) -> dict[str, float]:
        metrics = self.worker.compute_metrics()
        self.worker.clear_rollout()
        self._iteration_count += 1
        return metrics

    def _get_rollout_length(self) -> int:
        """Returns `collect`, or fewer steps if `step_limit` falls within this iteration."""
        return min(self.config.collect, (self.step_limit - self.completed_steps) // self.config.total_env_count)

    def _has_batch(self, name: str) -> bool:
        return not all_reduce_any(len(self.replays[name]) < self.players[name].learner_config.batch_size, self.device)

    def _count_updates(self, rate: float) -> int:
        last_step = self.completed_steps + self.config.iteration_steps
        return count_updates(rate, self.completed_steps, last_step, self.config.warmup)

    def _count_player_updates(self, name: str) -> int:
        """The steps of a player with `updates_per_own_step` count toward the updates of that player alone."""
        rate = get_update_rate(self.config, name)
        own_steps = {
            player_name: int(all_reduce_sum_(torch.tensor(self.replays[player_name].write_count)))
            for player_name, player in self.players.items()
            if player.config.updates_per_own_step
        }
        if not own_steps:
            return self._count_updates(rate)
        shared_steps = self.completed_steps + self.config.iteration_steps - sum(own_steps.values())
        target_count = int(rate * own_steps.get(name, shared_steps))
        completed_count = sum(algorithm.update_count for algorithm in self.players[name].algorithms)
        return min(self._count_updates(rate), max(0, target_count - completed_count))

    @contextmanager
    def enter_iteration(self) -> Iterator[None]:
        """After a pause the updates are undone, and the next attempt repeats them exactly."""
        backup = LearnerBackup(self, self.configure_optimizers(), self.generators.values())
        learner = self.config.learner
        dtype = select_compute_dtype(learner.precision, self.device.type, learner.batch_size, learner.width)
        try:
            with use_onednn_matmul(dtype):
                yield
        except IterationPaused:
            self.executor.clear()
            backup.restore()
            self._setup_algorithms()
            raise

    @property
    def iteration_count(self) -> int:
        return self._iteration_count

    @property
    def completed_steps(self) -> int:
        return self._iteration_count * self.config.iteration_steps

    @property
    def is_finished(self) -> bool:
        has_pending_updates = self.env_steps - self.completed_steps == self.config.iteration_steps
        return self.env_steps + self.config.total_env_count > self.step_limit and not has_pending_updates

    def get_counters(self) -> dict[str, float]:
        falls = {"falls": self.failure_count} if isinstance(self.task, FreeBody) else {}
        return super().get_counters() | falls | {"lifetime_reward": self.reward_sum / max(1, self.env_steps)}

    def get_partial_metrics(self) -> dict[str, float]:
        return self.worker.compute_metrics()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = [optimizer for player in self.players.values() for optimizer in player.get_optimizers()]
        return optimizers + self.objective.get_optimizers()

    def setup_rollout(self, state: dict[str, Any] | None = None) -> None:
        self._close_rollout()
        config = self.config
        # With `overlap`, reserve one core for each player (one in all on a GPU), and give the rest to the simulator.
        idle_core_count = self.core_count - (1 if self.on_gpu else len(self.players))
        physics_threads = idle_core_count if config.overlap and idle_core_count > 0 else self.core_count
        self.worker = build_rollout_worker(config, self.components, self.global_rank, physics_threads, self.signals)
        self.executor = UpdateExecutor(self.core_count, self.device, self.configure_optimizers(), self.signals)
        self.is_rollout_ready = True
        self.replays = {}
        self.generators = {}
        for name, player in self.players.items():
            self.replays[name] = ReplayBuffer(player.learner_config.buffer_size, self.device)
            self.generators[name] = self.build_generator(name, state["generators"][name] if state else None)
            if state:
                self.replays[name].load_state_dict(state["replays"][name])
            else:
                for algorithm in player.algorithms:
                    algorithm.update_count = 0  # the weights may be another run's, but the schedule starts anew
        if not state and "demonstrations" in self.components.input_data:
            self._store_demonstrations()
        self.worker.start(state["worker"] if state else None)
        if self.worker.has_lost_env_state:
            self.intervention_count += config.total_env_count
            if self.global_rank == 0:
                cost = f"each robot is reset, which counts as {config.total_env_count} intervention(s)"
                print(f"lsr: the state of {config.task} cannot be saved, so {cost}", file=sys.stderr)

    def _store_demonstrations(self) -> None:
        """Prefills the replay of each player without skills, whose actions are in the task's own range."""
        rows = make_demonstration_rows(self.components.input_data["demonstrations"], self.task)
        rows["reward"] = self.objective.label_rewards(rows["next_obs"], rows["reward"][:, None])[:, 0]
        self.task.update_normalizers(rows["obs"], rows["reward"][:, None])
        for name, player in self.players.items():
            if player.config.skills == 1 and not player.config.postural:
                self.replays[name].extend(rows)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._setup_algorithms()
        for snapshot in self.components.reward_critics.values():
            snapshot.to(self.device)

    def _setup_algorithms(self) -> None:
        for player in self.players.values():
            for algorithm in player.algorithms:
                algorithm.setup(self.device)

    def rank_state_dict(self) -> dict[str, Any]:
        return {
            "worker": self.worker.state_dict(),
            "replays": {name: replay.state_dict() for name, replay in self.replays.items()},
            "generators": {name: generator.get_state() for name, generator in self.generators.items()},
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint.update(
            reward_sum=self.reward_sum, failure_count=self.failure_count, iteration_count=self._iteration_count
        )
        checkpoint["input_data"] = self.components.input_data

    def load_training_state(self, checkpoint: dict[str, Any]) -> None:
        super().load_training_state(checkpoint)
        self.reward_sum = checkpoint["reward_sum"]
        self.failure_count = checkpoint["failure_count"]
        self._iteration_count = checkpoint["iteration_count"]

    def close(self) -> None:
        self._close_rollout()
        self.task.close()

    def _close_rollout(self) -> None:
        if self.is_rollout_ready:
            self.is_rollout_ready = False
            self.executor.close()
            self.worker.close()
