# EARL's tabletop and door, on one learner. Only `medal` has demonstrations.
groups:
  tabletop:
    seeds: [0, 1, 2, 3, 4]
    settings: {task: tabletop}
    variants: &methods
      lsr: {}
      no_adversary: {method: no_adversary}
      forward_backward: {method: forward_backward}
      r3l: {method: r3l}
      medal: {method: medal}
      sac: {method: sac}
      sac_with_resets: {method: sac, oracle_resets: true}
  door:
    seeds: [0, 1, 2]
    settings: {task: door}
    variants: *methods
