"""The task interface, the built-in tasks, and adapters for Gymnasium envs and MJCF models."""

from typing import TYPE_CHECKING, Any

from lsr_lightning.errors import InputError, make_unknown_name_error, prefix_errors
from lsr_lightning.utils.imports import import_object, instantiate, is_import_path, is_yaml_path
from lsr_lightning.utils.random_state import GlobalGenerators

if TYPE_CHECKING:
    from lsr_lightning.tasks.contract import Task

_BUILTIN_TASKS = {
    "ant": "lsr_lightning.tasks.mujoco.ant:Ant",
    "dclaw": "lsr_lightning.tasks.mujoco.dclaw:DClaw",
    "door": "lsr_lightning.tasks.mujoco.door:Door",
    "point": "lsr_lightning.tasks.mujoco.point:Point",
    "tabletop": "lsr_lightning.tasks.mujoco.tabletop:Tabletop",
}
_REQUIRED_ATTRIBUTES = ("home", "goal", "tolerance", "action_size", "trial_steps")


def make_task(
    name: str,
    arguments: dict[str, Any] | None = None,
    vector_env: str = "sync",
    spec: dict[str, Any] | None = None,
    goal_conditioned: bool = False,
) -> "Task":
    """Builds the task that the setting `task` names.

    Args:
        name: A built-in task, `gym:ID`, the path of a task file, or `module:Class`.
        arguments: The setting `task_args`: keyword arguments for the env or the class.
        vector_env: `sync` or `async`. Only Gymnasium tasks use it.
        spec: The result of `Task.to_spec`, from a checkpoint. With it, no file is read and no env is created.
        goal_conditioned: Whether a new Gymnasium task uses its env's goal interface.
    """
    # The imports are local, so that the worker processes of a Gymnasium env do not import torch.
    from lsr_lightning.tasks.contract import Task

    arguments = arguments or {}
    if name.startswith("gym:"):
        from lsr_lightning.tasks.gymnasium.task import GymTask

        return GymTask(name.removeprefix("gym:"), arguments, vector_env, spec, goal_conditioned)

    if is_yaml_path(name):
        from lsr_lightning.tasks.mujoco.goal_mjcf_task import GoalMjcfTask
        from lsr_lightning.tasks.mujoco.mjcf_task import FixedBaseMjcfTask
        from lsr_lightning.tasks.mujoco.task_file import MjcfTaskSpec, load_task_file
        from lsr_lightning.tasks.mujoco.walker_task import WalkerTask

        if arguments:
            raise InputError("task_args are for gym:ID and module:Class; a task file holds its own settings")
        task_spec = MjcfTaskSpec.from_dict(spec) if spec else load_task_file(name)[0]
        with prefix_errors(name):
            fixed_base_class = GoalMjcfTask if task_spec.goal_ranges else FixedBaseMjcfTask
            mjcf_class = WalkerTask if task_spec.has_floating_base else fixed_base_class
            return mjcf_class(task_spec, task_spec.spec().compile())

    if name not in _BUILTIN_TASKS and not is_import_path(name):
        raise make_unknown_name_error("task", name, _BUILTIN_TASKS)
    with GlobalGenerators(0):
        task_class = import_object(_BUILTIN_TASKS.get(name, name), "task", Task)
        task = instantiate(task_class, f"task={name}", **arguments)
    missing_attributes = [attribute for attribute in _REQUIRED_ATTRIBUTES if not hasattr(task, attribute)]
    if missing_attributes:
        raise InputError(f"task={name} must define {', '.join(missing_attributes)}")
    return task
