# Extends `rewarded` for a task without a goal: the reward is the only measure of success, and may be delayed.
presets:
  fast:
    learner: {gamma: 0.99}
    rewards:
      task_failure: {weight: 120}  # otherwise failing early is optimal under a reward of -1 per step
      adversary: {term: shortfall}
