# Extends another kind: the forward player learns from the task's own reward.
rewards:
  task: {term: task}
presets:
  fast:
    rewards:
      task_failure: {weight: 80}  # a failure ends the return, so it must cost more than negative rewards add up to
