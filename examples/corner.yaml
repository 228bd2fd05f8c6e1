# A course of your own: lsr transfer task=corner.yaml skills=runs/ant
course:
  goals: [[8, 0], [8, 8]]
  radius: 1
  cell: 4
  layout:
    - "#####"
    - "#S..#"
    - "###.#"
    - "###.#"
    - "#####"
steps: 200_000
episode_steps: 600
