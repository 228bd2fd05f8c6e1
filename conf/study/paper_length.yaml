# Figure 4 with the paper's rewards and number of steps.
seeds: [0, 1, 2]
groups:
  claw:
    settings: {task: dclaw, preset: published}
    grid: {method: [lsr, r3l]}
