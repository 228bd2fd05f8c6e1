"""The command handlers. Modules that load torch are imported late, so that bad settings are rejected at once."""

import dataclasses
import json
from argparse import Namespace

import yaml

from lsr_lightning import api
from lsr_lightning.config.compose import compose_transfer_config, list_config_files
from lsr_lightning.config.fields import coerce_value
from lsr_lightning.config.schema import RunConfig
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.errors import InputError
from lsr_lightning.tracking import mlflow_store, registry
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.cpu import get_available_cpu_count
from lsr_lightning.utils.files import expand_user_path
from lsr_lightning.utils.tables import format_key_values, format_table

# The headings of `lsr list`, by directory in conf/.
_GROUP_HEADINGS = {
    "task": "lsr train task=",
    "method": "lsr train method=",
    "preset": "lsr train preset=",
    "transfer/task": "lsr transfer task=",
    "transfer/preset": "lsr transfer preset=",
    "study": "lsr study",
}
_MODEL_COLUMNS = ("model", "aliases", "method", "preset", "seed", "steps", "success", "skill_distance", "skill_reach")


def run_train(arguments: Namespace) -> None:
    if arguments.print_config:
        _print_config(compose_train_config(parse_overrides(arguments.overrides), arguments.config))
    else:
        api.train(*arguments.overrides, config=arguments.config)


def run_transfer(arguments: Namespace) -> None:
    if arguments.print_config:
        _print_config(compose_transfer_config(parse_overrides(arguments.overrides), arguments.config))
    else:
        api.transfer(*arguments.overrides, config=arguments.config)


def _print_config(config: RunConfig) -> None:
    """Unlike a run's config.yaml, the output includes `out`, so that `--config` reproduces every setting."""
    print(yaml.safe_dump(dataclasses.asdict(config), sort_keys=False), end="")


def run_check(arguments: Namespace) -> None:
    config = compose_train_config(parse_overrides(arguments.overrides), arguments.config)
    from lsr_lightning.evaluation.env_checker import check_env

    failed_categories = []
    for severity, category, message in check_env(config):
        print(f"{severity:<9}{category:<10}{message}", flush=True)
        if severity == "problem":
            failed_categories.append(category)
    if failed_categories:
        raise InputError(f"task={config.task} has a problem with its {' and its '.join(failed_categories)}")


def run_resume(arguments: Namespace) -> None:
    api.resume(arguments.directory, *arguments.overrides)


def run_eval(arguments: Namespace) -> None:
    from lsr_lightning.runs.loading import evaluate_source

    metrics = evaluate_source(arguments.source)
    print(json.dumps(metrics) if arguments.json else format_key_values(metrics))


def run_video(arguments: Namespace) -> None:
    print(api.video(arguments.source, arguments.out, arguments.show, arguments.skill))


def run_export(arguments: Namespace) -> None:
    print(*api.export(arguments.source, arguments.out), sep="\n")


def run_demo(arguments: Namespace) -> None:
    if not arguments.out.lower().endswith(".png"):
        raise InputError(f"--out {arguments.out} should end in .png")
    from lsr_lightning.evaluation.task_evaluation import evaluate_agent
    from lsr_lightning.runs.loading import DEMO_URI
    from lsr_lightning.visualization.plots import plot_skill_trajectories

    agent = api.load(DEMO_URI)
    result = evaluate_agent(agent)
    assert result.skill_paths is not None
    figure = plot_skill_trajectories(result.skill_paths)
    figure.savefig(expand_user_path(arguments.out), dpi=110)
    print(format_key_values(result.metrics))
    print(f"\nPicture: {arguments.out}")
    print(f"Made by: lsr train task={agent.config.task} seed={agent.config.seed}")
    print(f"Next:    lsr video {DEMO_URI} --out skills.gif")
    print(f"         lsr transfer task=maze skills={DEMO_URI}")


def run_study(arguments: Namespace) -> None:
    from lsr_lightning.studies import runner
    from lsr_lightning.studies.executors import LocalExecutor, RayExecutor
    from lsr_lightning.studies.plan import build_study
    from lsr_lightning.studies.validation import validate_jobs

    overrides = parse_overrides(arguments.overrides)
    worker_count = coerce_value(overrides.pop("workers", get_available_cpu_count()), int, "workers")
    ray_address = overrides.pop("ray", None)
    if worker_count < 1:
        raise InputError(f"workers must be at least 1, not {worker_count}")
    study = build_study(arguments.source, overrides)
    validate_jobs(study.jobs)
    if arguments.dry_run:
        print(runner.format_job_table(study, arguments.skip_recorded))
    else:
        executor = RayExecutor(ray_address) if ray_address else LocalExecutor(worker_count)
        runner.run_study(study, executor, arguments.skip_recorded)


def run_report(arguments: Namespace) -> None:
    from lsr_lightning.studies.report import write_report

    directory = expand_user_path(arguments.directory).resolve()
    output_directory = expand_user_path(arguments.out) if arguments.out else directory / "report"
    thresholds = {key: coerce_value(text, float, key) for key, text in parse_overrides(arguments.thresholds).items()}
    print(write_report(directory, output_directory, thresholds))


def print_models(_: Namespace) -> None:
    rows = registry.list_versions()
    print(format_table(rows, _MODEL_COLUMNS) if rows else "No models yet: `lsr train` registers one as it finishes.")
    print(f"Store: {mlflow_store.redact_credentials(mlflow_store.get_tracking_uri())}")


def print_model_details(arguments: Namespace) -> None:
    print(format_key_values(registry.get_version_details(arguments.model)))


def set_model_alias(arguments: Namespace) -> None:
    print(registry.set_alias("/".join(arguments.model), arguments.alias))


def run_ui(arguments: Namespace) -> None:
    mlflow_store.serve_ui(arguments.port)


def print_choices(_: Namespace) -> None:
    """Lists the files in conf/. The comment on a file's first line is its description."""
    for group, heading in _GROUP_HEADINGS.items():
        print(heading)
        for name, path in list_config_files(group).items():
            description = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            print(f"  {name:<18}{description}")
    print("Your own: task=gym:ID, task=FILE.yaml or task=module:Class; method=FILE.yaml or method=module:Class")
