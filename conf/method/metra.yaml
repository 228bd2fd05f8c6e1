# METRA: skills that move along distinct directions of a temporal-distance embedding. No forward player.
players: [reset]
reset: {rewards: [metra, failure]}
rewards:
  metra: {term: metra}
presets:
  fast:
    rewards:
      metra: {options: {plane: true, width: 128, lr: 5e-4, fit_share: 0.4}}
  paper:
    learner: {temperature: 0.01, entropy: -0.5}
    reset: {lr: 1e-4}
