# Figure 10: the number of skills.
groups:
  skills:
    settings: {task: ant}
    grid: {reset.skills: [2, 4, 10, 16]}
  waypoints: {skills_from: skills, settings: {task: waypoints}}
