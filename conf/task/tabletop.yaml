# EARL's tabletop: carry a mug to one of four goals, with a sparse reward and one robot.
kinds: [mechanism, rewarded, goal_conditioned]
robots: 1
reset_every: 200_000
presets:
  fast:
    collect: 300
    eval_every: 5000
    learner: {updates_per_step: 0.85}  # with fewer, whether the deterministic policy grasps varies between evaluations
    reset: {update_share: 0.3}
