# A quadruped that must walk to the origin.
presets:
  fast:
    steps: 420_000
    robots: 32
    collect: 50
    eval_every: 140_000
    exact_physics: false
    # A quarter of the preset's arithmetic for each update. On the claw, this learner is worse.
    learner: {critics: 1, actor_width: 128, batch_size: 128, updates_per_step: 0.2, final_lr: 0.05}
    reset: {turn: 150}
    # The forward policy converges long before the skills, and stalls more often with more updates.
    forward: {update_share: 0.4, borrow: 0.4, relocate: 0.4}
    rewards:
      task_failure: {weight: 120, options: {risk: 0.1}}
      failure: {weight: 100, options: {risk: 0.06}}
  published:
    steps: 1_000_000
    collect: 100
    eval_every: 100_000
    exact_physics: true
    learner: {width: 128, batch_size: 128, buffer_size: 400_000, updates_per_step: 0.2, final_lr: 0.2}
    # With a shared network, all skills collapse to the first gait that one of them learns.
    reset: {separate: true, turn: 150, lr: 1.5e-3}
    forward: {turn: 100, update_share: 0.2, borrow: 0, relocate: 0}
    rewards:
      failure: {options: {risk: 0}}
      task_failure: {options: {risk: 0}}
      skill: {options: {raw_noise: 1, fit_share: 0.03}}
  paper:  # the run that the authors' launch.sh passes to the waypoints and the maze
    steps: 400_000
    learner: {temperature: 0.1, actor_weight_decay: 0.01}
    reset: {lr: 3e-4, learner: {entropy: null}}
    forward: {lr: 3e-4}
    rewards:
      skill: {weight: 3, options: {lr: 1e-3}}
      adversary: {weight: 1, options: {discounted: false}}
