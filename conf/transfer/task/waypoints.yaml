# Visit (0, 5), (5, 5) and (5, 0) in order, each within 0.5 m.
course:
  goals: [[0, 5], [5, 5], [5, 0]]
  radius: 0.5
presets:
  fast:
    steps: 300_000
    episode_steps: 900
    controller: {gamma: 0.9}  # without walls, a short horizon is sufficient
  paper:
    reward: {near: 5, completed: 1, failure: 300}
