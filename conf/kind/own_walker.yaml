# Extends `walker` for the robot of a task file. Unlike the ant, it gets up by itself, and its skills have an xy prior.
presets:
  fast:
    recovery: true
    xy_prior: true  # otherwise toppling and turning on the spot are rewarded as displacement
    reset: {code: bearing}
    rewards:
      skill: {options: {fixed: true}}
  published: {xy_prior: false}
