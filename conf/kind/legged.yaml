# Extends `own_walker` for a robot under joint position control.
presets:
  fast:
    steps: 360_000
    robots: 32
    collect: 50
    eval_every: 180_000
    exact_physics: false
    learner: {updates_per_step: 0.26, n_step: 4, gamma: 0.98}
    reset: {turn: 150, noiseless: 0.1}
    forward: {turn: 150, update_share: 0.8, borrow: 0.6, noiseless: 0.2, learner: {final_entropy: -2.5}}
    rewards:
      skill: {weight: 1.5, options: {straight: 0.2}}
      costs: {term: costs, options: {ramp: 500_000}}
      task: {options: {gain: 30}}
      failure: {weight: 10}  # with more, the robot kneels to be safe, and takes twice as long to find a gait
      task_failure: {weight: 10}
