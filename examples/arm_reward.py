import numpy as np


def stillness(obs, action, next_obs):
    """Penalizes joint speed. Observations [N, D] are qpos, then qvel; `action` is [N, A]. Returns [N]."""
    return -0.02 * np.abs(next_obs[:, 2:]).sum(axis=1)
