# DADS: skills with predictable and distinct dynamics. No forward player.
players: [reset]
reset: {rewards: [dads, failure]}
rewards:
  dads: {term: dads}
presets:
  fast:
    rewards:
      dads: {options: {width: 64, lr: 1e-3, fit_share: 0.1, recent: 8000}}
  paper:  # appendix C.4: 64 SAC updates and 8 dynamics updates per 500 steps
    collect: 500
    warmup: 2000
    learner: {width: 512, buffer_size: 10_000, updates_per_step: 0.128, temperature: 0.1, entropy: null}
    reset: {lr: 3e-4}
