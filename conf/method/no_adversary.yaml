# LSR with λ = 0: a diversity reward, with no adversarial reward.
players: [reset, forward]
reset: {rewards: [skill, failure]}
forward: {rewards: [task, task_failure]}
