# The paper's rewards, with the dense adversary of its authors' code, on the learner of `fast`.
extends: fast
learner: {gamma: 0.99, critics: 2, actor_width: null, batch_size: 256}
reset: {frame: world, code: one_hot, relabel: 0}
rewards:
  task: {term: task}
  task_failure: {weight: 0}  # the task's reward includes the failure penalty
  skill: {term: discriminator, weight: 1, options: {width: 64, lr: 1e-3, fit_share: 0.1}}
  adversary: {term: forward_value, weight: 1}
  failure: {weight: 300}
