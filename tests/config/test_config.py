import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_nested_equal, get_cli_error, load_final_state

import lsr_lightning
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.errors import InputError
from lsr_lightning.training.settings import compose_train_config

ROOT = Path(__file__).parents[2]
THREE_PLAYERS = "players=[reset,explorer,forward] other_players.explorer.rewards=[failure]"


def compose_ant_config(overrides):
    return compose_train_config(parse_overrides(["task=ant", *overrides.split()]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "task= is missing"),
        ("task=antt", "unknown task 'antt'; did you mean 'ant'?"),
        ("task=maze", "is for `lsr transfer`"),
        ("task=ant method=lrs", "did you mean 'lsr'?"),
        ("task=ant preset=quick", "choose from: fast, paper, published, smoke"),
        ("task=ant sed=1", "did you mean 'seed'?"),
        ("task=ant learner.widht=1", "did you mean 'learner.width'?"),
        ("task=ant width=64", "did you mean 'learner.width'?"),
        ("task=ant seed", "expected key=value"),
        ("task=ant seed=", "seed has no value"),
        ("task=ant seed=???", "seed must be a number"),
        ("task=ant steps=lots", "steps must be a number"),
        ("task=ant steps=1.5", "steps must be a whole number"),
        ("task=ant steps=1e999999999", "steps must be a finite number"),
        ("task=ant steps=-5", "steps must be at least 1"),
        ("task=ant steps=3", "less than one step for each"),
        ("task=ant reset.lr=nan", "reset.lr must be a finite number"),
        ("task=ant learner.gamma=1.1", "learner.gamma must be at most 1"),
        ("task=ant xy_prior=2", "xy_prior must be true or false"),
        ("task=ant learner=3", "learner takes a section"),
        ("task=ant learner.precision=fp16", "did you mean 'bf16'?"),
        ("task=ant reset.rewards=[", "reset.rewards: line 1"),
        ("task=ant reset.rewards=[skil]", "did you mean 'skill'?"),
        ("task=ant learner.batch_size=2000 learner.buffer_size=1000", "learner.batch_size=2000 exceeds"),
        ("task=ant robots=1e6", "robots must be at most 4,096"),
        ("task=ant robots=${steps}", "robots must be at most 4,096"),
        ("task=ant reset.skills=1e5", "reset.skills must be at most 1,024"),
        ("task=ant learner.width=1e5", "learner.width must be at most 4,096"),
        ("task=ant learner.buffer_size=1e8", "the limit is 32 GiB"),
        ("task=ant robots=4096 collect=10000", "the limit is 32 GiB"),
        ("task=ant rewards.skill.term=diractions", "did you mean 'directions'?"),
        ("task=ant rewards.skill.options.gian=1", "did you mean 'rewards.skill.options.gain'?"),
        ("task=ant rewards.skill.options.turns=0", "rewards.skill.options.turns must be at least 1"),
        ("task=ant rewards.advesary.weight=1", "did you mean 'adversary'?"),
        ("task=ant rewards.skill.options.gain=[1,2]", "takes a single value"),
        ("task=ant reset.separate=true reset.skills=1024 learner.width=4096", "the limit is 32 GiB"),
        ("task=ant trainer.num_nodes=2", "needs a launcher"),
        ("task=ant goal_examples=~nobody-here/goals.csv", "cannot be read"),
        ("task=ant forward.rewards=[skill]", "is for a player with skills"),
        ("task=ant players=[reset]", "requires forward in players"),
        ("task=ant method=reset_controller rewards.reach.options.pose=3", "3 reset states"),
        ("task=ant trainer.accelerator=gpu trainer.devices=64", "needs 64 CUDA GPU"),
        ("task=ant --config nowhere.yaml", "nowhere.yaml: cannot be read"),
    ],
)
def test_train_rejects_invalid_overrides_without_creating_files(capsys, overrides, message):
    assert message in get_cli_error(capsys, "train", *overrides.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("players=[]", "players must be a list of distinct names"),
        ("players=[reset,forward,reset]", "players must be a list of distinct names"),
        ("players=[reset,froward]", "unknown name in players 'froward'; did you mean 'forward'?"),
        ("players=[reset,explorer]", "requires other_players.explorer.rewards"),
        ("other_players.reset.turn=5", "other_players.reset: the settings of that player are under `reset`"),
        ("other_players.forward.turn=5", "other_players.forward: the settings of that player are under `forward`"),
        ("other_players.a-b.turn=5", "other_players: 'a-b' is not a name"),
        ("other_players.explorer.trun=5", "did you mean 'other_players.explorer.turn'?"),
        ("other_players.explorer.turn=0", "other_players.explorer.turn must be at least 1"),
        ("players=[explorer] other_players.explorer.turn=5", "other_players.explorer.rewards is empty"),
        (
            "players=[explorer] other_players.explorer.rewards=[novlty]",
            "unknown name in other_players.explorer.rewards 'novlty'; did you mean 'novelty'?",
        ),
        ("reset.learner.widht=8", "did you mean 'reset.learner.width'?"),
        ("forward.learner.gamma=2", "forward.learner.gamma must be at most 1"),
        (f"{THREE_PLAYERS} other_players.explorer.learner.depth=0", "explorer.learner.depth must be at least 1"),
        ("reset.learner.updates_per_step=1", "is shared by all players; set reset.update_share"),
        ("reset.learner.buffer_size=127", "learner.batch_size=128 exceeds reset.learner.buffer_size=127"),
        (
            "learner.buffer_size=300 forward.learner.batch_size=301",
            "forward.learner.batch_size=301 exceeds learner.buffer_size=300",
        ),
        (
            "forward.turn=301 forward.learner.buffer_size=300",
            "forward.turn=301 exceeds forward.learner.buffer_size=300",
        ),
        ("reset.hindsight=0.5", "reset.hindsight requires reset.skills=1"),
        ("forward.borrow=0.95", "forward.borrow must be at most 0.9"),
        ("forward.borrow=0.5 forward.borrow_from=rest", "unknown forward.borrow_from 'rest'; did you mean 'reset'?"),
        ("other_players.explorer.turn=5 forward.borrow_from=explorer", "unknown forward.borrow_from 'explorer'"),
        ("forward.skills=2 forward.borrow=0", "forward.skills=1 and forward.frame=world are required"),
        ("forward.frame=start", "forward.skills=1 and forward.frame=world are required"),
    ],
)
def test_train_config_rejects_invalid_players(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        compose_ant_config(overrides)


def test_train_config_accepts_any_player_order():
    assert compose_ant_config("players=[forward,reset]").players == ["forward", "reset"]


def test_other_player_has_own_settings():
    config = compose_ant_config(
        f"{THREE_PLAYERS} other_players.explorer.skills=3 forward.borrow=0.5 forward.borrow_from=explorer novelty=true"
    )
    assert [config.get_player_config(name).skills for name in config.players] == [10, 3, 1]
    assert config.get_reward_names("explorer") == ["failure", "task_novelty"]


def test_learner_overrides_apply_to_one_player():
    config = compose_ant_config("learner.width=48 learner.entropy=-1 reset.learner.width=24 reset.learner.entropy=null")
    reset_learner = config.get_learner_config("reset")
    forward_learner = config.get_learner_config("forward")
    assert (reset_learner.width, reset_learner.entropy) == (24, None)
    assert (forward_learner.width, forward_learner.entropy) == (48, -1)


def test_default_borrow_from_is_valid_without_reset_player():
    assert compose_ant_config("method=sac forward.borrow=0.4").players == ["forward"]


def test_changing_reward_term_drops_its_default_options():
    assert compose_ant_config("rewards.novelty.term=novelty").rewards["novelty"].options["outputs"] == 16
    assert compose_ant_config("rewards.novelty.term=failure").rewards["novelty"].options == {}


def test_overrides_are_parsed_by_field_type():
    config = compose_ant_config("steps=1e6 warmup=1_000 seed=010 out=007 xy_prior=Yes")
    assert config.steps == 10**6
    assert config.warmup == 1000
    assert config.seed == 10
    assert config.out == "007"
    assert config.xy_prior is True
    assert compose_train_config({"task": "ant", "steps": 1e6, "out": "runs/${task}-${seed}"}).out == "runs/ant-0"


CANONICAL_YAML = "task: point\nsteps: 1000000\nlearner:\n  width: 32\nreset:\n  lr: 0.0001\nforward:\n  lr: 0.0001\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_YAML.replace("\n", "\r\n"),
        "---\n# mine\n" + CANONICAL_YAML.replace("1000000", "1e6  # a million").replace("0.0001", "1e-4"),
        CANONICAL_YAML.replace("1000000", "1_000_000").replace("learner:\n  width", "learner.width"),
        "task: 'point'\nsteps: 1.0e+6\nlearner: {width: 32}\nreset: &slow {lr: 1e-4}\nforward: {<<: *slow}",
        CANONICAL_YAML.removesuffix("0.0001\n") + "${reset.lr}",
        CANONICAL_YAML + "out:\ntrainer:\n  # devices: 2\n",
    ],
)
def test_equivalent_yaml_files_give_same_config(text):
    Path("canonical.yaml").write_text(CANONICAL_YAML)
    Path("mine.yaml").write_bytes(text.encode())
    assert compose_train_config({}, "mine.yaml") == compose_train_config({}, "canonical.yaml")
    assert compose_train_config({"learner.width": 48}, "mine.yaml").learner.width == 48


ALIAS_EXPANSION_YAML = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learner:\n\twidth: 3\n", "line 2, at 'width': YAML takes spaces here, not tabs"),
        ("seed: 1\nseed: 2\n", "line 2: seed is set twice"),
        ("learner.width: 1\nlearner: {width: 2}\n", "is set twice"),
        ("- seed: 1\n", "holds a list"),
        ("42\n", "holds a single value"),
        ("reset: {lr: .nan}\n", "reset.lr must be a number"),
        ("robots: -4\n", "robots must be at least 1"),
        ("seed: 1:30\n", "seed must be a number"),
        ("learner: {batch_size: 512, buffer_size: 300}\n", "learner.batch_size=512 exceeds"),
        ("method: lrs\n", "did you mean 'lsr'?"),
        ("out: ${oc.env:HOME}\n", "out: ${...} may only name another setting"),
        ("seed: ${seed}\n", "seed: Recursive interpolation"),
        ("seed: ${sed}\n", "seed: Interpolation key 'sed' not found"),
        ("seed: &a [*a]\n", "past the limit"),
        pytest.param(ALIAS_EXPANSION_YAML, "past the limit", id="aliases"),
        pytest.param("seed: " + "[" * 5000, "past the limit", id="deep"),
        pytest.param("#" * (2 << 20), "larger than the limit", id="large"),
    ],
)
def test_invalid_config_file_error_names_file_and_cause(capsys, text, message):
    Path("mine.yaml").write_text(text)
    line = get_cli_error(capsys, "train", "--config", "mine.yaml", "task=point")
    assert line.startswith("lsr: mine.yaml: ")
    assert message in line
    assert str(Path.home()) not in line


def test_stored_config_reproduces_run(smoke_run):
    repeated_run = lsr_lightning.train(config=smoke_run.path / "config.yaml")
    assert_nested_equal(load_final_state(repeated_run), load_final_state(smoke_run))


def test_stored_config_rejects_other_task_method_or_preset(capsys, smoke_run):
    file = smoke_run.path / "config.yaml"
    for override in ("method=no_adversary", "task=ant", "preset=fast"):
        assert "cannot change it" in get_cli_error(capsys, "train", "--config", file, override)
    assert compose_train_config({"steps": 5000, "method": "lsr"}, file).schedule_steps == 5000
    Path("mine.yaml").write_text("task: point\nmethod: lsr\n")
    assert compose_train_config({"method": "sac"}, "mine.yaml").players == ["forward"]


@pytest.mark.parametrize("variables", ["SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4", "RANK=0 WORLD_SIZE=2"])
def test_train_rejects_launcher_with_other_world_size(capsys, monkeypatch, variables):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    assert "trainer.devices" in get_cli_error(capsys, "train", "task=point", "preset=smoke")


def test_config_reference_is_current():
    result = subprocess.run([sys.executable, ROOT / "tools/config_reference.py"], capture_output=True, check=True)
    assert result.stdout.decode() == (ROOT / "docs/config.md").read_text(encoding="utf-8"), "run `make docs`"


def test_stored_config_does_not_take_newer_settings_from_preset():
    config = compose_train_config({}, Path(__file__).parents[1] / "runs/format-1/train/config.yaml")
    assert (config.learner.critics, config.learner.actor_width, config.eval_steps) == (2, None, None)
    assert config.rewards["skill"].options == {}
