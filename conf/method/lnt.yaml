# Leave No Trace: return to the initial state, abort irreversible actions, count manual resets.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [return_to_start, failure]}
forward: {rewards: [task, task_failure]}
safety: 0.3
rewards:
  return_to_start: {term: return_to_start}
  novelty: {weight: 0.03}  # the abort threshold on the reset critic assumes rewards in [-1, 0]
