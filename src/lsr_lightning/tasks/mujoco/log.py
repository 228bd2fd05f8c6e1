"""Configures MuJoCo's logging."""

import mujoco


def disable_log_file() -> None:
    """Stops MuJoCo from writing its warnings to MUJOCO_LOG.TXT in the working directory."""
    config = mujoco.MjLogConfig.get()
    if config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()
