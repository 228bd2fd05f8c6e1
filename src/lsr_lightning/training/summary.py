"""The end of a run: its assessment, figures and terminal summary."""

import shlex
from pathlib import Path

from lsr_lightning.config.schema import RESET_PLAYER
from lsr_lightning.errors import RunError
from lsr_lightning.evaluation.assessment import Assessment, assess_run
from lsr_lightning.evaluation.evaluator import EvaluationResult
from lsr_lightning.game.online_module import OnlineModule
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.utils.tables import format_comparison
from lsr_lightning.visualization.plots import save_figures

_PLOTTED_TURN_COUNT = 300


def assess_module(module: OnlineModule, run: Run, result: EvaluationResult | None) -> Assessment:
    """With `require_updates`, raises `RunError` if a finished run has never updated some player."""
    untrained_players = _list_untrained_players(module) if isinstance(module, ResetGame) else []
    if untrained_players and module.config.require_updates and module.is_finished:
        raise RunError(
            f"the {untrained_players[0]} player was never updated: its replay buffer stayed below "
            f"learner.batch_size, with {module.intervention_count:,} interventions in {module.env_steps:,} steps"
        )
    assessment = assess_run(module.agent, result, run.read_metrics(), module.core_count)
    assessment.has_untrained_player = bool(untrained_players)
    assessment.findings[:0] = [f"the {name} player was never updated" for name in untrained_players]
    if not module.is_finished:
        assessment.findings.insert(0, f"a callback stopped the run at step {module.env_steps:,}")
    return assessment


def save_run_figures(module: OnlineModule, run: Run, result: EvaluationResult | None) -> list[Path]:
    """Writes the figures into the run directory, and returns their paths."""
    reset_states = None
    if isinstance(module, ResetGame) and module.replays.get(RESET_PLAYER):
        turns = module.replays[RESET_PLAYER].get_recent_turns(_PLOTTED_TURN_COUNT, module.config.reset.turn)
        reset_states = (module.task, turns.skill.cpu(), turns.obs[:, -1].cpu(), module.agent.num_skills)
    return save_figures(run.path / "figures", result, run.read_metrics(), reset_states)


def format_summary(
    module: OnlineModule, run: Run, assessment: Assessment, figures: list[Path], model_uri: str | None
) -> str:
    """Returns the metrics beside those of doing nothing, the findings, the outputs and a suggested next command."""
    lines = [format_comparison(run.result, assessment.idle_metrics), ""]
    lines += [f"lsr: {finding}" for finding in assessment.findings]
    lines += [f"Picture: {path}" for path in figures]
    if model_uri:
        lines.append(f"Skills:  {model_uri}")
    directory = shlex.quote(str(run.path))
    if isinstance(module, ResetGame) and module.agent.num_skills and isinstance(module.task, Locomotion):
        lines.append(f"Next:    lsr transfer task=maze skills={directory}")
    else:
        lines.append(f"Next:    lsr {'eval' if module.config.eval else 'export'} {directory}")
    return "\n".join(lines)


def _list_untrained_players(module: ResetGame) -> list[str]:
    return [
        name
        for name, player in module.players.items()
        if name not in module.components.schedule.optional_players
        and not any(algorithm.update_count for algorithm in player.algorithms)
    ]
