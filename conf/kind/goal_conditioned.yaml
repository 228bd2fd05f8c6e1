# Extends `mechanism` and `rewarded` for a task whose observation holds a goal, and whose reward may be sparse.
goal_conditioned: true
presets:
  fast:
    novelty: true
    return_share: 0.2
    warmup: 2000
    eval_every: 10_000
    log_every: 5000
    learner:
      critics: 1
      actor_width: 128
      batch_size: 128
      updates_per_step: 0.6
      gamma: 0.98
      n_step: 1  # the later actions of a segment aimed at another goal
      tau: 0.05
      final_lr: 0.05
    reset:
      skills: 8
      turn: 50
      update_share: 0.5
      borrow: 0.5
      borrow_from: forward
      learner: {width: 128, gamma: 0.97, entropy: 0}
    forward: {turn: 70, lr: 1e-3, hindsight: 0.6, noiseless: 0, goal_test_every: 10, learner: {action_gap: 0.6}}
    rewards:
      skill: {term: displacement, weight: 1}
      adversary: {term: forward_value, weight: 1.5}
      novelty: {weight: 0.5}
      task_failure: {weight: 50}
