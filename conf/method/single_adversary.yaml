# One adversarial reset policy.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [adversary, failure]}
forward: {rewards: [task, task_failure]}
