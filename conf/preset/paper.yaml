# Algorithm 1 with the appendix's settings: one env, raw observations, the paper's rewards.
robots: 1
warmup: 0
collect: 400  # one round
overlap: false
eval_every: 50_000
log_every: 4000

learner:
  width: 256
  depth: 2
  layer_norm: false
  precision: fp32
  batch_size: 256
  buffer_size: 1_000_000
  updates_per_step: 1
  actor_every: 1
  gamma: 0.99
  n_step: 1
  tau: 0.005
  temperature: 1
  entropy: -1
  final_lr: 1

reset:
  skills: 10
  turn: 200
  lr: 2e-4
  features: false
  frame: world
  code: one_hot
  deal: random

forward:
  turn: 200
  lr: 1e-3
  features: false

classifier: {logit: mlp, lr: 1e-4, updates_per_step: 0.0025}  # 5 updates per 2,000 steps

rewards:
  task: {term: task}
  task_failure: {term: failure, weight: 0}  # the task's reward includes the failure penalty
  skill: {term: discriminator, weight: 2}
  adversary: {term: forward_return, weight: 0.5}
  failure: {term: failure, weight: 300}
  novelty: {term: novelty, normalize: true}
  task_novelty: {term: novelty, normalize: true}
  reach: {term: reach, normalize: true, options: {gain: 0, near: 0, sharp: 1}}
