# Two methods and two seeds on `point`, then transfer: tests a setup in a minute or two.
seeds: [0, 1]
groups:
  skills:
    settings: {task: point, preset: smoke, eval_every: 400}
    grid: {method: [lsr, diayn]}
  waypoints:
    skills_from: skills
    seeds: [0]
    settings: {task: waypoints, preset: smoke}
