# A three-fingered hand that must move a free object to a goal pose, given by goal examples.
vice: true
novelty: true
reset: {turn: 100, frame: world, code: one_hot, relabel: 0}
forward: {turn: 100}
presets:
  fast:
    steps: 300_000
    exact_physics: false
    augment: true
    eval_every: 25_000
    learner: {width: 128, updates_per_step: 0.3, buffer_size: 250_000, entropy: -1}
    classifier: {unit: 6}
    reset: {skills: 4, update_share: 0.25, lr: 7e-4}
    forward: {borrow: 0.4, lr: 1e-3, noiseless: 0.25}
    rewards:
      task: {options: &precise {gain: 10, near: 0, sharp: 0.3}}
      reach: {options: *precise}
      skill: {term: discriminator, weight: 0.3, options: {width: 64, lr: 1e-3, fit_share: 0.1}}
      adversary: {weight: 0.4}
  published:
    steps: 1_000_000
    eval_every: 50_000
    augment: false  # a mirrored turn has no forward return
    classifier: {logit: mlp, lr: 1e-4, updates_per_step: 0.0025}
    rewards:
      task: {normalize: true}
      skill: {weight: 0.1}
      adversary: {term: forward_return, weight: 0.5}
      failure: {weight: 0}
  paper:
    steps: 1_000_000
    homing: 15
    collect: 230  # one round
    reset: {skills: 2, separate: true, lr: 3e-4}
    forward: {lr: 3e-3}
    rewards:
      task: {normalize: true}
      skill: {weight: 0.1, options: {lr: 3e-4}}
      failure: {weight: 0}
