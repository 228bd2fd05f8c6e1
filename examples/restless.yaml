# LSR, whose skills are also paid for speed: lsr train task=point method=restless.yaml
players: [reset, forward]
reset: {rewards: [skill, adversary, speed, failure]}
forward: {rewards: [task, task_failure]}
feature_map: restless:WithRange
rewards:
  speed: {term: "restless:Speed", weight: 5, options: {cap: 0.08}}
