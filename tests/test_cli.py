import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from helpers import LSR_COMMAND, get_cli_error

from lsr_lightning.cli import main
from lsr_lightning.cli.parser import build_parsers, parse_arguments
from lsr_lightning.config.compose import compose_transfer_config, list_config_files
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.training.settings import compose_train_config

ROOT = Path(__file__).parents[1]
COMPOSE_FUNCTIONS = {"train": compose_train_config, "transfer": compose_transfer_config}


def get_cli_output(capsys, *arguments):
    assert main(arguments) == 0
    captured = capsys.readouterr()
    assert not captured.err
    return captured.out


def test_version_prints_installed_version(capsys):
    assert get_cli_output(capsys, "--version") == f"lsr-lightning {version('lsr-lightning')}\n"


def test_module_entry_point_exits_with_status_of_main():
    assert subprocess.run([*LSR_COMMAND, "--version"], capture_output=True).returncode == 0
    assert subprocess.run([*LSR_COMMAND, "trian"], capture_output=True).returncode == 2


@pytest.mark.parametrize("arguments", ["", "--help", "train --help", "models alias --help"])
def test_help_prints_usage_and_returns_zero(capsys, arguments):
    assert "usage: " in get_cli_output(capsys, *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "unknown command 'trian'; did you mean 'train'?"),
        ("--verbose", "see `lsr --help`"),
        ("eval", "required: RUN; see `lsr eval --help`"),
        ("models", "required: ACTION"),
        ("check task=point --print-config", "unrecognized arguments: --print-config"),
        ("demo --out skills.jpg", "--out skills.jpg should end in .png"),
        ("train --print-config task=ant sed=1", "did you mean 'seed'?"),
        ("transfer --print-config task=maze", "skills= is missing"),
    ],
)
def test_usage_error_is_reported_in_one_line(capsys, arguments, message):
    assert message in get_cli_error(capsys, *arguments.split())


def test_parser_accepts_overrides_on_both_sides_of_flag():
    arguments = parse_arguments(["train", "task=ant", "--config", "mine.yaml", "seed=1"])
    assert arguments.overrides == ["task=ant", "seed=1"]
    assert arguments.config == "mine.yaml"


def test_print_config_prints_nested_resolved_values(capsys):
    Path("mine.yaml").write_text("seed: 3\nlearner.width: 48\n")
    overrides = ["task=ant", "seed=4", "out=runs/${task}-${seed}", "trainer.devices=2"]
    values = yaml.safe_load(get_cli_output(capsys, "train", "--config", "mine.yaml", "--print-config", *overrides))
    assert values["seed"] == 4
    assert values["learner"]["width"] == 48
    assert values["out"] == "runs/ant-4"
    assert values["robots"] == 16  # the ant's 32, divided between two ranks
    assert values["reset"]["rewards"] == ["skill", "adversary", "failure"]


@pytest.mark.parametrize(
    ("command", "overrides"),
    [
        ("train", "task=ant preset=paper out=007"),
        ("train", "task=dclaw method=lnt trainer.devices=2 schedule_steps=1e6"),
        ("train", "task=point preset=smoke rewards.skill.term=discriminator reset.learner.tau=1e-5"),
        ("train", "task=point players=[reset,explorer,forward] other_players.explorer.rewards=[novelty]"),
        ("train", "task=gym:Pendulum-v1 task_args.values=[007,inf,on,null,1,2.0]"),
        ("transfer", "task=maze skills=runs/missing out=maze"),
        ("transfer", "task=waypoints preset=paper skills=models:/ant-skills@best"),
    ],
)
def test_print_config_round_trips_and_creates_nothing(capsys, monkeypatch, command, overrides):
    monkeypatch.setenv("LSR_HOME", str(Path("store").absolute()))
    overrides = overrides.split()
    output = get_cli_output(capsys, command, *overrides, "--print-config")
    assert not list(Path().iterdir())

    Path("printed.yaml").write_text(output)
    compose_config = COMPOSE_FUNCTIONS[command]
    assert compose_config({}, "printed.yaml") == compose_config(parse_overrides(overrides))
    assert get_cli_output(capsys, command, "--config", "printed.yaml", "--print-config") == output


def test_commands_that_do_not_train_import_no_torch():
    script = """
import sys
from lsr_lightning.cli import main

assert main(["--version"]) == 0
assert main(["--help"]) == 0
assert main(["list"]) == 0
assert main(["train", "task=ant", "--print-config"]) == 0
assert main(["transfer", "task=maze", "skills=runs/ant", "--print-config"]) == 0
assert main(["train", "task=x"]) == 2
assert main(["check", "task=ant", "steps=-1"]) == 2
assert main(["transfer", "task=maze"]) == 2
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_load_imports_no_lightning():
    script = "import sys, lsr_lightning; lsr_lightning.load('demo:ant'); assert 'lightning' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_list_shows_all_builtin_configs(capsys):
    listed_names = {line.split()[0] for line in get_cli_output(capsys, "list").splitlines()}
    assert {"waypoints", "maze"} <= listed_names
    for group in ("task", "method", "preset", "study"):
        assert list_config_files(group).keys() <= listed_names


def test_cli_reference_matches_parser():
    page = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    synopses = dict(re.findall(r"^## `(lsr.*)`\n\n```\n([^`]+)```", page, re.MULTILINE))
    root_parser, command_parsers = build_parsers()
    parsers = {"lsr": root_parser} | {f"lsr {name}": parser for name, parser in command_parsers.items()}
    assert synopses.keys() == parsers.keys()
    for command, parser in parsers.items():
        assert set(re.findall(r"--[\w-]+", synopses[command])) == set(re.findall(r"--[\w-]+", parser.format_usage()))
