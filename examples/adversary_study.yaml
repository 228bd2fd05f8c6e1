# Does the adversary save steps? From the root of a clone: lsr study examples/adversary_study.yaml
seeds: [21, 22, 23, 24, 25]
groups:
  tabletop:
    settings: {task: tabletop, stop_at_success: 0.9, eval_every: 3000, steps: 60_000, schedule_steps: 100_000}
    variants: &methods
      lsr: {}
      learnability: {rewards.adversary: {term: learnability, weight: 5}}
      no_adversary: {method: no_adversary}
      r3l: {method: r3l}
  pusher:
    seeds: [21, 22, 23]
    settings: {task: examples/pusher.yaml, stop_at_success: 0.9, eval_every: 4000}
    variants: *methods
