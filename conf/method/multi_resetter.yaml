# Several adversarial reset policies, with no diversity reward.
players: [reset, forward]
reset: {rewards: [adversary, failure]}
forward: {rewards: [task, task_failure]}
