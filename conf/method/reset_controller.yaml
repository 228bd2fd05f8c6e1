# One reset policy that returns to a fixed state: rewards.reach.options.pose=0, 1 or 2.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [reach, failure]}
forward: {rewards: [task, task_failure]}
