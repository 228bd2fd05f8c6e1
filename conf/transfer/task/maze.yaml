# Cross D4RL's medium maze, from (0, 0) to within 2 m of (20, 20).
course:
  goals: [[20, 20]]
  radius: 2
  route: [[10, 10], [18, 14], [20, 20]]
  layout:  # Fu et al., 2020
    - "########"
    - "#S.##..#"
    - "#..#...#"
    - "##...###"
    - "#..#...#"
    - "#.#..#.#"
    - "#...#..#"
    - "########"
presets:
  fast:
    steps: 480_000
    robots: 64
    reward: {arrival: 20}
