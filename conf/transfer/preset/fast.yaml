# Short skills, the goal direction as input, and a progress reward. No map input.
steps: 800_000
robots: 32
exact_physics: false
skill_steps: 15
episode_steps: 1500
frame: shifted  # skills that were trained in the start frame are invariant to this
forward_action: false
eval_every: 0
log_every: 20_000

controller:
  width: 128
  depth: 2
  features: true
  lr: 1e-3
  final_lr: 0.1
  gamma: 0.97
  batch_size: 256
  buffer_size: 200_000
  updates_per_decision: 0.5
  target_every: 50
  exploration: 0.3
  final_epsilon: 0.05
  ceiling: true

reward: {scale: 0.3, progress: 1, arrival: 5, failure: 60}
