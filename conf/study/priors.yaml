# Figures 7 to 9: the effect of oracle resets and the xy prior on each method.
groups:
  skills:
    settings: {task: ant}
    grid: {method: [lsr, diayn, dads], oracle_resets: [false, true], xy_prior: [false, true]}
  waypoints: {skills_from: skills, settings: {task: waypoints}}
  maze: {skills_from: skills, settings: {task: maze}}
