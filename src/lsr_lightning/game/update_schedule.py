"""The number of gradient updates in each iteration."""

import math

from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.errors import InputError
from lsr_lightning.game.builder import GameComponents


def get_update_rate(config: TrainConfig, name: str) -> float:
    """Returns the updates of the player `name` for each env step. With `updates_per_own_step`, that is the most."""
    player_config = config.get_player_config(name)
    if player_config.updates_per_own_step:
        return player_config.updates_per_own_step
    players = map(config.get_player_config, config.players)
    total_share = sum(player.update_share for player in players if not player.updates_per_own_step)
    return config.learner.updates_per_step * (player_config.update_share / total_share)


def count_updates(rate: float, first_step: int, last_step: int, warmup: int) -> int:
    """Returns the updates for the env steps from `first_step` to `last_step`. The first `warmup` steps have none."""
    return int(max(0, last_step - warmup) * rate) - int(max(0, first_step - warmup) * rate)


def validate_update_schedule(config: TrainConfig, game: GameComponents) -> None:
    """With `require_updates`, raises `InputError` if some player's actor would never be updated in a new run."""
    if not config.require_updates:
        return
    turn_lengths = {name: config.get_player_config(name).turn + config.homing for name in config.scheduled_players}
    turn_lengths |= {name: 1 for name in game.schedule.optional_players if name in turn_lengths}
    round_length = sum(turn_lengths.values())
    turn_start = 0
    for name, turn_length in turn_lengths.items():
        if 0 < config.reset_every <= turn_start:
            raise InputError(
                f"reset_every={config.reset_every} ends each round before the {name} player's turn, "
                f"which starts at step {turn_start}, so it would never be updated"
            )
        turn_start += turn_length
        storage_delay = round_length if game.opponent_return else turn_start
        _require_first_update(config, name, round_length, min(storage_delay, config.reset_every or storage_delay))


def _require_first_update(config: TrainConfig, name: str, round_length: int, storage_delay: int) -> None:
    """`storage_delay` is the step of a round at which the player's turn enters replay."""
    learner = config.get_learner_config(name)
    round_count = math.ceil(learner.batch_size / (config.robots * config.get_player_config(name).turn))
    iteration_count = math.ceil(((round_count - 1) * round_length + storage_delay) / config.collect)
    if not config.overlap:
        iteration_count -= 1  # the iteration that stores the first batch also learns from it
    first_step = iteration_count * config.iteration_steps
    last_step = config.steps // config.iteration_steps * config.iteration_steps
    rate = get_update_rate(config, name)
    if count_updates(rate, first_step, last_step, config.warmup) < learner.actor_every:
        required_steps = max(first_step, config.warmup) + (learner.actor_every + 1) / rate
        required_steps = math.ceil(required_steps / config.iteration_steps) * config.iteration_steps
        raise InputError(
            f"steps={config.steps} gives the {name} player no gradient update, with {config.total_env_count} robots, "
            f"warmup={config.warmup} and collect={config.collect}; the first needs "
            f"steps={required_steps}. Raise steps, or lower robots"
        )
