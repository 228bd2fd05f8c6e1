"""Writes a scene as MP4 or GIF."""

from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import imageio.v2 as imageio

from lsr_lightning.errors import InputError, require_extra
from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.visualization.scenes import Scene, render_episode, render_recovery, render_round, render_skills

_TARGET_FRAME_SECONDS = {".mp4": 0.05, ".gif": 0.1}


def get_default_scene(agent: Agent | TransferAgent) -> str:
    if isinstance(agent, TransferAgent):
        return "episode"
    return "skills" if agent.num_skills > 1 else "round"


def write_video(agent: Agent | TransferAgent, scene: str, skill: int, path: Path) -> None:
    """Writes `scene` at real-time speed, skipping steps for about 20 frames/s, or 10 in a GIF.

    The frames go to a temporary file, which is renamed to `path` when it is complete.

    Args:
        scene: `skills`, `round`, `recovery` or `episode`.
        skill: The reset player's skill in a `round`.
    """
    suffix = path.suffix.lower()
    if suffix not in _TARGET_FRAME_SECONDS:
        raise InputError(f"{path} should end in .mp4 or .gif")
    if suffix == ".mp4":
        require_extra("video", "imageio_ffmpeg")
    temporary_path = path.with_name(f"{path.stem}.partial{path.suffix}")
    with closing(_open_scene(agent, scene, skill)) as frames:
        first_frame = next(frames)
        stride = max(1, round(_TARGET_FRAME_SECONDS[suffix] / first_frame.seconds))
        options = _get_writer_options(suffix, stride * first_frame.seconds)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with imageio.get_writer(temporary_path, **options) as writer:
                for frame in islice(chain([first_frame], frames), 0, None, stride):
                    writer.append_data(frame.render())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _get_writer_options(suffix: str, frame_seconds: float) -> dict[str, Any]:
    if suffix == ".gif":
        return {"duration": 1000 * frame_seconds, "loop": 0}
    return {"fps": 1 / frame_seconds, "macro_block_size": 2}


def _open_scene(agent: Agent | TransferAgent, scene: str, skill: int) -> Scene:
    if scene == "episode":
        if not isinstance(agent, TransferAgent):
            raise InputError("the scene `episode` requires a transfer run; this run has `skills` and `round`")
        return render_episode(agent)
    low_level_agent = agent.low_level_agent
    low_level_agent.config.require_simulated_task("video")
    if scene == "skills":
        return render_skills(low_level_agent)
    if scene == "recovery":
        return render_recovery(low_level_agent)
    return render_round(low_level_agent, skill)
