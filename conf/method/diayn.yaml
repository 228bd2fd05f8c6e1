# DIAYN: skills that a discriminator can identify from their states. No forward player.
players: [reset]
reset: {rewards: [diayn, failure]}
rewards:
  diayn: {term: discriminator}
presets:
  fast:
    rewards:
      diayn: {weight: 4, options: {width: 64, lr: 1e-3, fit_share: 0.1, noise: 2}}
  published:  # as in the paper, LSR's skill reward with λ = 0
    reset: {rewards: [skill, failure]}
  paper:
    learner: {temperature: 0.1, entropy: null}
    reset: {lr: 3e-4}
    rewards:
      diayn: {options: {lr: 3e-4}}
