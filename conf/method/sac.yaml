# Only the forward player. With oracle_resets=true, this is standard episodic SAC.
players: [forward]
forward: {rewards: [task, task_failure]}
