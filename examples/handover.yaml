# LSR with a third player for the last meter: lsr train task=point method=handover.yaml
players: [reset, forward, docking]
turn_schedule: handover:HandoverSchedule
turn_schedule_options: {radius: 0.5}
reset: {rewards: [skill, adversary, failure]}
forward: {rewards: [task, task_failure]}
other_players:
  docking: {rewards: [precision], turn: 20, update_share: 0.5}
rewards:
  precision: {term: progress, options: {gain: 0, near: 0, sharp: 1}}
