# An env with a state that is hard to leave: on its back, the cheetah neither runs well nor terminates.
seeds: [1, 2, 3, 4, 5]
groups:
  cheetah:
    settings: {task: "gym:HalfCheetah-v5"}
    grid: {method: [lsr, sac]}
