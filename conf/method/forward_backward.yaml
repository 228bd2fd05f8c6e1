# Forward-backward RL, as in EARL: the reset player returns to the initial state.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [backward, failure]}
forward: {rewards: [task, task_failure]}
rewards:
  backward: {term: backward}
