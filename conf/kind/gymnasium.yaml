# Extends `goalless` for a Gymnasium env, which may have states that it neither leaves nor terminates in.
presets:
  fast:
    reversibility: true
    learner: {critics: 1, actor_width: 128, batch_size: 128}
    reset: {turn: 50, learner: {gamma: 0.97, entropy: 0}}
    rewards:
      task_failure: {weight: 0}  # `terminated` may mean success
  published: {reversibility: false, reset: {turn: 100, learner: {gamma: 0.99, entropy: -1}}}
