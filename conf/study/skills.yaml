# Figures 5 and 6: skills learned without resets or prior, then transferred.
seeds: [0, 1, 2]
groups:
  skills:
    settings: {task: ant}
    grid: {method: [lsr, no_adversary, diayn, dads, metra]}
  waypoints: {skills_from: skills, settings: {task: waypoints}}
  maze: {skills_from: skills, settings: {task: maze}}
