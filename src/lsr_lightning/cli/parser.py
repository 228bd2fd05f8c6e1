"""The arguments of `lsr`. Each command's parser sets `handler` to the function that runs the command."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import lsr_lightning
from lsr_lightning.api import SCENES
from lsr_lightning.cli import commands
from lsr_lightning.errors import InputError, make_unknown_name_error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _VersionAction(argparse.Action):
    """Unlike argparse's `version` action, reads the package metadata only if the flag is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(f"lsr-lightning {lsr_lightning.__version__}")
        parser.exit()


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Raises `InputError` on a usage error, and `SystemExit` after printing the help or the version."""
    parser, command_parsers = build_parsers()
    if not argv or argv[0].startswith("-"):
        return parser.parse_args(argv or ["--help"])
    command, *command_argv = argv
    if command not in command_parsers:
        raise make_unknown_name_error("command", command, command_parsers)
    # Intermixed parsing accepts overrides on both sides of a flag, but does not support subcommands.
    if command == "models":
        return command_parsers[command].parse_args(command_argv)
    return command_parsers[command].parse_intermixed_args(command_argv)


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the top-level parser, and each command's parser by name."""
    parser = _Parser(prog="lsr", description="Reset-free reinforcement learning and skill discovery.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_training_commands(subparsers)
    _add_agent_commands(subparsers)
    _add_study_commands(subparsers)
    _add_tracking_commands(subparsers)
    _add_command(subparsers, "list", commands.print_choices, "list the built-in tasks, methods, presets and studies")
    return parser, dict(subparsers.choices)


def _add_training_commands(subparsers: Any) -> None:
    train = _add_command(subparsers, "train", commands.run_train, "learn a task and skills without resets")
    _add_config_arguments(train, example="task=ant seed=1 steps=1e6 out=DIR")

    transfer = _add_command(subparsers, "transfer", commands.run_transfer, "learn to navigate with frozen skills")
    _add_config_arguments(transfer, example="task=maze skills=runs/ant")

    for parser in (train, transfer):
        parser.add_argument("--print-config", action="store_true", help="print the resolved config as YAML and exit")

    check = _add_command(subparsers, "check", commands.run_check, "test a task with random actions and report problems")
    _add_config_arguments(check, example="task=gym:Pendulum-v1")

    resume = _add_command(subparsers, "resume", commands.run_resume, "continue a run from its latest checkpoint")
    resume.add_argument("directory", metavar="DIR", help="the run directory")
    _add_overrides_argument(resume, "settings to change, such as steps=2e6, the new total")


def _add_agent_commands(subparsers: Any) -> None:
    evaluate = _add_command(subparsers, "eval", commands.run_eval, "evaluate a trained agent")
    evaluate.add_argument("--json", action="store_true", help="print the metrics as JSON, with the keys of result.json")

    video = _add_command(
        subparsers, "video", commands.run_video, "render the skills, a round, a recovery or an episode"
    )
    video.add_argument("--show", choices=SCENES, help="the scene (default: skills, or episode for a transfer run)")
    video.add_argument("--skill", type=int, default=0, help="the skill index for --show round (default: 0)")
    video.add_argument("--out", metavar="FILE", help="an .mp4 or .gif file (default: SCENE.mp4 in the run directory)")

    export = _add_command(subparsers, "export", commands.run_export, "export the policies as ONNX")
    export.add_argument("--out", metavar="DIR", help="the output directory (default: onnx/ in the run directory)")

    for parser in (evaluate, video, export):
        parser.add_argument("source", metavar="RUN", help="a run directory, a checkpoint or a models:/ URI")

    demo = _add_command(subparsers, "demo", commands.run_demo, "evaluate and plot the pretrained ant skills")
    demo.add_argument("--out", metavar="FILE", default="lsr-demo.png", help="a .png file (default: %(default)s)")


def _add_study_commands(subparsers: Any) -> None:
    study = _add_command(subparsers, "study", commands.run_study, "run or resume a grid of settings and seeds")
    study.add_argument("source", metavar="NAME|FILE", help="a name from `lsr list`, or a study file")
    _add_overrides_argument(study, "out, seeds, workers, ray, or settings for every job")
    study.add_argument("--dry-run", action="store_true", help="validate and list the jobs without running them")
    study.add_argument(
        "--skip-recorded", action="store_true", help="skip the jobs in results.csv, even without their run directories"
    )

    report = _add_command(subparsers, "report", commands.run_report, "write an HTML report of a study or of runs")
    report.add_argument("directory", metavar="DIR", help="a study directory, or any directory that contains runs")
    report.add_argument("thresholds", nargs="*", default=[], metavar="metric=value", help="such as success=0.8")
    report.add_argument("--out", metavar="DIR", help="the output directory (default: report/ in the input directory)")


def _add_tracking_commands(subparsers: Any) -> None:
    models = subparsers.add_parser("models", help="list, show and alias registered skills")
    actions = models.add_subparsers(required=True, metavar="ACTION")
    _add_command(actions, "list", commands.print_models, "list all versions of all models")

    show = _add_command(actions, "show", commands.print_model_details, "print the settings and metrics of a version")
    show.add_argument("model", metavar="MODEL", help="NAME, NAME/VERSION or NAME@ALIAS")

    alias = _add_command(actions, "alias", commands.set_model_alias, "assign an alias to a version: ant-skills/3 best")
    alias.add_argument("model", nargs="+", metavar="MODEL", help="NAME/VERSION, or NAME VERSION")
    alias.add_argument("alias", metavar="ALIAS")

    ui = _add_command(subparsers, "ui", commands.run_ui, "serve the MLflow UI on localhost")
    ui.add_argument("--port", type=int, default=5000, help="the TCP port (default: %(default)s)")


def _add_command(
    subparsers: Any, name: str, handler: Callable[[argparse.Namespace], None], summary: str
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=summary)
    parser.set_defaults(handler=handler)
    return parser


def _add_config_arguments(parser: argparse.ArgumentParser, example: str) -> None:
    _add_overrides_argument(parser, f"settings, such as {example}")
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings, which key=value arguments override")


def _add_overrides_argument(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=help_text)
