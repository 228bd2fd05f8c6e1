# The appendix's controller (A.2, A.3 and C.3): 500 episodes of 30 decisions of 150 steps.
steps: 2_250_000
robots: 1
skill_steps: 150
episode_steps: 4500
frame: shifted
forward_action: true
eval_every: 450_000
log_every: 45_000

controller:
  width: 128
  depth: 1
  features: false
  lr: 1e-4
  final_lr: 1
  gamma: 0.99
  batch_size: 256
  buffer_size: 10_000
  updates_per_decision: 6.6667  # 200 per episode
  target_every: 10
  exploration: 0.3
  final_epsilon: 0

# `failure` must exceed an episode's total distance penalty; otherwise flipping early is optimal.
reward: {scale: 0.1, distance: 1, failure: 1000}
