"""Prints docs/config.md, from the schema, the built-in components and the presets."""

import dataclasses
import inspect
from operator import attrgetter
from typing import Literal, get_args, get_origin

from lsr_lightning.config import yaml_io
from lsr_lightning.config.compose import compose_transfer_config
from lsr_lightning.config.fields import iter_leaf_fields
from lsr_lightning.config.schema import PlayerConfig, RunConfig, TermConfig, TrainConfig, TransferConfig
from lsr_lightning.game.builder import TURN_SCHEDULES
from lsr_lightning.rewards.registry import REWARD_TERMS
from lsr_lightning.tasks.mujoco.robot_options import RobotOptions
from lsr_lightning.training.settings import compose_train_config

INTRODUCTION = f"""\
# Settings

`make docs` generates this page from the schema.

```
lsr train task=ant steps=1e6 learner.width=256 'reset.rewards=[skill,adversary]'
lsr train task=ant --print-config > mine.yaml      # every resolved setting
lsr train --config mine.yaml seed=1
lsr train --config runs/ant/config.yaml            # repeats that run
```

In order of increasing precedence, values come from the preset, the task and the method (all in `conf/`), the `--config`
file and the command line. The last columns of each table show the defaults for a task and a preset.

- A key's type determines how its value is parsed: `1e6` and `1_000` are integers, and `007` remains a string in `out`.
- A file may use sections or dotted keys, anchors and `<<`. The limits are {yaml_io.MAX_BYTES >> 20} MiB, and \
{yaml_io.MAX_VALUES:,} values after aliases are expanded.
- `${{other.key}}` interpolates another setting, except in a list, in options or in keyword arguments.
  `out` may embed several: `out=runs/${{task}}-${{seed}}`.
  `${{oc.env:...}}` is rejected, because the resolved config is saved and logged. Let the shell expand variables.
- A run's `config.yaml` and the output of `--print-config` contain every setting, so `task`, `method` and `preset`
  cannot be overridden on top of them.
- The replay buffers, the networks and the steps collected in one iteration may each use 32 GiB per rank."""

PLAYERS_INTRODUCTION = """\
Every player has these keys. `PLAYER` is `reset`, `forward` or `other_players.NAME`, as in `reset.skills=4` or
`other_players.explorer.turn=50`. Only the players that are listed in `players` act and learn.

Where the two built-in players differ, a cell shows the value for `reset` / the value for `forward`."""

# These have no default, or one that is derived or too long for a table cell.
KEYS_WITHOUT_SHOWN_DEFAULT = {
    RunConfig: ("task", "schedule_steps"),
    TrainConfig: ("rewards",),
    TransferConfig: ("skills",),
    TermConfig: ("term",),
}
BOUND_SYMBOLS = {"minimum": "≥", "exclusive_minimum": ">", "maximum": "≤"}
MAX_SHOWN_BOUND = 10**9  # larger bounds only guard against overflow


def format_yaml(value):
    """Returns `value` as it is written on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return "[" + ", ".join(map(format_yaml, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_yaml(item)}" for key, item in value.items()) + "}"
    return str(value)


def format_allowed_values(field):
    for option in (field.type, *get_args(field.type)):  # also `Literal[...] | None`
        if get_origin(option) is Literal:
            return ", ".join(f"`{choice}`" for choice in get_args(option))
    bounds = [(symbol, field.metadata[key]) for key, symbol in BOUND_SYMBOLS.items() if key in field.metadata]
    return ", ".join(f"{symbol} {bound:,}" for symbol, bound in bounds if bound <= MAX_SHOWN_BOUND)


def format_defaults(key, configs):
    """Returns the distinct values of the dotted `key` in `configs`."""
    values = [f"`{format_yaml(attrgetter(key)(config))}`" for config in configs]
    return " / ".join(dict.fromkeys(values))


def print_row(cells):
    print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|")


def print_table(schema, columns, excluded_keys=(), prefix=""):
    """Prints one row per setting of `schema`. `columns` maps each heading to the configs whose values it shows."""
    print()
    print_row(["Key", "Description", "Allowed", *columns])
    print("|---" * (3 + len(columns)) + "|")
    for key, field in iter_leaf_fields(schema):
        if key in excluded_keys:
            continue
        shows_default = key not in KEYS_WITHOUT_SHOWN_DEFAULT.get(schema, ())
        defaults = [format_defaults(key, configs) if shows_default else "" for configs in columns.values()]
        print_row([f"`{prefix}{key}`", field.metadata["doc"], format_allowed_values(field), *defaults])


def print_components(classes):
    """Prints the first docstring paragraph and the options of each of `classes`, a dict by name."""
    for name, component in classes.items():
        summary = inspect.getdoc(component).partition("\n\n")[0]
        print(f"\n### `{name}`\n\n{summary}")
        if dataclasses.fields(component.Options):
            print_table(component.Options, {"Default": [component.Options()]})


def main():
    train_columns = {
        f"{task}, {preset}": [compose_train_config({"task": task, "preset": preset})]
        for task in ("ant", "dclaw")
        for preset in ("fast", "published", "paper")
    }
    transfer_columns = {
        f"maze, {preset}": [compose_transfer_config({"task": "maze", "preset": preset, "skills": "-"})]
        for preset in ("fast", "paper")
    }
    common_columns = {heading: train_columns[heading] for heading in ("ant, fast", "ant, paper")} | transfer_columns
    player_columns = {heading: [config.reset, config.forward] for heading, [config] in train_columns.items()}
    common_keys = [key for key, _ in iter_leaf_fields(RunConfig)]
    player_keys = [key for prefix in ("reset.", "forward.") for key, _ in iter_leaf_fields(PlayerConfig, prefix)]

    print(INTRODUCTION)
    print("\n## Both commands")
    print_table(RunConfig, common_columns)

    print("\n## `lsr train`\n\n`reset.*`, `forward.*` and `other_players.NAME.*` are listed under [Players](#players).")
    print_table(TrainConfig, train_columns, excluded_keys=common_keys + player_keys)

    print(f"\n## Players\n\n{PLAYERS_INTRODUCTION}")
    print_table(PlayerConfig, player_columns | {"`other_players.NAME`": [PlayerConfig()]}, prefix="PLAYER.")

    print("\n## Turn schedules\n\n`turn_schedule` selects one, and its options go under `turn_schedule_options`.")
    print_components(TURN_SCHEDULES)

    print("\n## Reward terms\n\nEach entry of `rewards` has these keys. The paper's λ is `rewards.adversary.weight`.")
    print_table(TermConfig, {"Default": [TermConfig(term="")]}, prefix="rewards.NAME.")
    print("\nThe built-in terms follow. Their options go under `rewards.NAME.options`.")
    print_components(REWARD_TERMS)

    print("\n## `lsr transfer`")
    print_table(TransferConfig, transfer_columns, excluded_keys=common_keys)

    print("\n## Task files\n\nThese keys go in a [task file](own-robot.md#an-mjcf-model), not on the command line.")
    print_table(RobotOptions, {"Default": [RobotOptions()]})


if __name__ == "__main__":
    main()
