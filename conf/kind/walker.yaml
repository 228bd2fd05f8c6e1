# A floating-base robot that moves to a goal, such as the ant.
presets:
  fast:
    steps: 500_000
    learner: {critics: 1, actor_width: 128, batch_size: 128, updates_per_step: 0.2}
    forward: {borrow: 0.4}
  paper: {steps: 2_800_000}
