# Every setting of this run. Here task, method and preset only say where the other values came from.
task: waypoints
preset: smoke
seed: 0
steps: 1000
schedule_steps: 1000
robots: 4
cores: null
eval: true
eval_every: 0
log_every: 600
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
course:
  goals:
  - - 0.0
    - 5.0
  - - 5.0
    - 5.0
  - - 5.0
    - 0.0
  radius: 0.5
  layout: []
  cell: 4.0
  route: []
skills: models:/fixture/1
robot: null
skill_steps: 50
episode_steps: 300
frame: start
forward_action: false
controller:
  width: 8
  depth: 2
  features: true
  lr: 0.001
  final_lr: 0.1
  gamma: 0.97
  batch_size: 16
  buffer_size: 1000
  updates_per_decision: 0.5
  target_every: 50
  exploration: 0.3
  final_epsilon: 0.05
reward:
  scale: 0.3
  progress: 1.0
  distance: 0.0
  near: 0.0
  arrival: 5.0
  completed: 0.0
  failure: 60.0
