# A point mass that must return to the origin. Trains in seconds.
presets:
  fast:
    steps: 48_000
    warmup: 1600
    eval_every: 16_000
    log_every: 1600
    learner: {width: 64}
  paper: {steps: 40_000, eval_every: 10_000}
