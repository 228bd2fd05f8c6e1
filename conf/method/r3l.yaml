# R3L: one perturbation policy with a novelty reward, independent of the task.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [novelty, failure]}
forward: {rewards: [task, task_failure]}
