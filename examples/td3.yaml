# LSR with TD3 in place of SAC: lsr train task=point method=td3.yaml
players: [reset, forward]
reset: {rewards: [skill, adversary, failure], algorithm: "td3:TD3", algorithm_options: {exploration_std: 0.3}}
forward: {rewards: [task, task_failure], algorithm: "td3:TD3", algorithm_options: {exploration_std: 0.3}}
