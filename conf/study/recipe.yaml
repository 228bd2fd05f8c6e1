# Ablations of `fast`: each variant reverts one of its changes to the paper's setting.
groups:
  departures:
    settings: {task: ant}
    variants:
      none: {}
      forward_return: {rewards.adversary: {term: forward_return, weight: 0.5}}
      log_q: {rewards.skill: {term: discriminator, weight: 2}}
      task_reward: {rewards.task.term: task, rewards.task_failure.weight: 0}
      raw_observations: {reset.features: false, forward.features: false}
      world_frame: {reset.frame: world}
      one_hot_skills: {reset: {code: one_hot, deal: random, relabel: 0}}
      equal_turns: {reset.turn: 200}
      one_step_targets: {learner: {n_step: 1, gamma: 0.99, tau: 0.005}}
      low_entropy: {learner: {entropy: -1, temperature: 1}}
