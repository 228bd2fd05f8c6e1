# Tuned for training time: parallel envs, dense rewards, egocentric features.
robots: 16
warmup: 4800
collect: 100
overlap: true
eval_every: 100_000
log_every: 10_000

learner:
  width: 256
  depth: 2
  layer_norm: true
  precision: auto
  batch_size: 256
  buffer_size: 200_000
  updates_per_step: 0.16
  actor_every: 2
  gamma: 0.97
  n_step: 3
  tau: 0.02
  temperature: 0.1
  entropy: 0
  final_lr: 0.1

reset:
  skills: 10
  turn: 100  # shorter than the forward turn; otherwise the robots drift away from the goal
  lr: 1e-3
  features: true
  frame: start
  code: circle
  deal: even
  relabel: 0.5

forward:
  turn: 200
  lr: 1.5e-3
  features: true
  noiseless: 0.5  # so that training visits the states in which the deterministic policy stalls

classifier: {logit: peaks, lr: 3e-3, updates_per_step: 0.004, unit: 0.67}  # `unit` gives a walker's distances in meters

rewards:
  task: {term: progress}
  task_failure: {term: failure, weight: 40}
  skill: {term: directions, weight: 0.7, options: {persistence: 1, momentum: 0.7}}
  adversary: {term: difficulty, weight: 0.25}
  failure: {term: failure, weight: 40}
  novelty:
    term: novelty
    weight: 0.3
    normalize: true
    options: &small {width: 64, outputs: 16, lr: 1e-3, fit_share: 0.1, whole_state: false}
  task_novelty: {term: novelty, weight: 0.01, normalize: true, options: *small}
  reach: {term: reach}
