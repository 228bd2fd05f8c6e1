# EARL's door: a Sawyer arm closes a door, with a sparse reward and one robot.
kinds: [mechanism, rewarded, goal_conditioned]
robots: 1
reset_every: 200_000
presets:
  fast:
    steps: 200_000
    collect: 300
    # A step is 12.5 ms, so the horizons are longer than the kind's.
    learner: {n_step: 3, gamma: 0.99, updates_per_step: 0.4}
    reset: {turn: 100, learner: {n_step: 5, gamma: 0.98}}
    forward: {turn: 150, learner: {action_gap: 0}}  # with it, the hand dithers at the handle
