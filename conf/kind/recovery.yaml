# Applied with `recovery=true`: the player who gets a fallen walker up.
other_players:
  recovery:
    rewards: [posture]
    postural: true
    turn: 40
    lr: 1.5e-3
    noiseless: 0.2
    updates_per_own_step: 0.35
    learner: {width: 128, gamma: 0.96, entropy: 0, final_lr: 0.5}
rewards:
  posture: {term: posture, weight: 0.5}
