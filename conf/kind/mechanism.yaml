# A fixed-base robot with a goal. Skills are distinguished by the states that they visit.
reset: {frame: world, code: one_hot, relabel: 0}
presets:
  fast:
    steps: 100_000
    eval_every: 20_000
    log_every: 4000
    learner: {updates_per_step: 0.3, entropy: -1}
    classifier: {unit: 2}
    reset: {update_share: 0.5}
    forward: {borrow: 0.4}
    rewards:
      task: {options: {gain: 10, near: 0, sharp: 0.3}}
      skill: {term: discriminator, weight: 0.3, options: {width: 64, lr: 1e-3, fit_share: 0.1}}
  paper: {steps: 1_000_000}
