# MEDAL: the reset player returns to the states of the demonstrations.
players: [reset, forward]
reset: {skills: 1, frame: world, rewards: [demonstration_match, failure]}
forward: {rewards: [task, task_failure]}
demonstrations: scripted
rewards:
  demonstration_match: {term: demonstration_match}
