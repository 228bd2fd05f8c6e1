# Every setting of this run. Here task, method and preset only say where the other values came from.
task: point
preset: smoke
seed: 0
steps: 440
schedule_steps: 440
robots: 4
cores: null
eval: true
eval_every: 0
log_every: 200
checkpoint_seconds: 60.0
keep_checkpoints: 1
logger: null
logger_args: {}
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  enable_progress_bar: true
  profiler: null
method: lsr
task_args: {}
vector_env: sync
feature_map: null
init: null
control_hz: null
on_intervention: null
register: fixture
players:
- reset
- forward
oracle_resets: false
reset_every: 0
xy_prior: false
novelty: true
vice: true
goal_examples: null
safety: null
homing: 0
augment: false
warmup: 200
collect: 25
overlap: true
exact_physics: true
learner:
  width: 8
  depth: 2
  layer_norm: true
  precision: auto
  batch_size: 32
  buffer_size: 200
  updates_per_step: 0.1
  actor_every: 2
  gamma: 0.97
  n_step: 3
  tau: 0.02
  temperature: 0.1
  entropy: 0.0
  final_lr: 0.1
reset:
  rewards:
  - skill
  - adversary
  - failure
  turn: 20
  lr: 0.001
  update_share: 1.0
  noiseless: 0.0
  features: true
  player: null
  skills: 3
  frame: start
  code: circle
  deal: even
  separate: false
  relabel: 0.5
forward:
  rewards:
  - task
  - task_failure
  turn: 30
  lr: 0.0015
  update_share: 1.0
  noiseless: 0.5
  features: true
  player: null
  borrow: 0.0
classifier:
  examples: 20
  logit: peaks
  width: 256
  lr: 0.003
  batch_size: 128
  updates_per_step: 0.02
  unit: 6.0
rewards:
  task:
    term: progress
    weight: 1.0
    normalize: false
    options: {}
  task_failure:
    term: failure
    weight: 40.0
    normalize: false
    options: {}
  skill:
    term: directions
    weight: 0.5
    normalize: false
    options: {}
  adversary:
    term: difficulty
    weight: 0.25
    normalize: false
    options:
      width: 8
  failure:
    term: failure
    weight: 40.0
    normalize: false
    options: {}
  novelty:
    term: novelty
    weight: 0.3
    normalize: true
    options:
      width: 8
      outputs: 16
      lr: 0.001
      fit_share: 0.1
      whole_state: false
  task_novelty:
    term: novelty
    weight: 0.01
    normalize: true
    options:
      width: 8
      outputs: 16
      lr: 0.001
      fit_share: 0.1
      whole_state: false
  reach:
    term: reach
    weight: 1.0
    normalize: false
    options: {}
