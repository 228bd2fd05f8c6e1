# An arm pushes a cube to random goals, from a sparse reward: lsr train task=examples/pusher.yaml
model: pusher.xml
goal:
  cube: {low: [-0.09, -0.09], high: [0.09, 0.09]}
start:
  cube: {low: [-0.08, -0.08], high: [0.08, 0.08]}
workspace:
  cube: {low: [-0.16, -0.16], high: [0.16, 0.16]}
tolerance: 0.03
settings: {steps: 120_000, eval_every: 40_000}
