# Extends `legged` if the ground is a plane. The robots range far, so the forward player has few real steps near its goal.
presets:
  fast:
    forward: {relocate: 0.4}
