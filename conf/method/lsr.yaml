# Learning Skillful Resets: diverse skills that reset to states of low forward return.
players: [reset, forward]
reset: {rewards: [skill, adversary, failure]}
forward: {rewards: [task, task_failure]}
