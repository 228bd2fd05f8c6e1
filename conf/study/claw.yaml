# Figure 4: reset methods on the claw.
groups:
  claw:
    seeds: [0, 1, 2, 3]
    settings: {task: dclaw}
    grid: {method: [lsr, r3l, lnt, multi_resetter, single_adversary]}
  reset_controller:
    settings: {task: dclaw, method: reset_controller}
    grid: {rewards.reach.options.pose: [0, 1, 2]}
