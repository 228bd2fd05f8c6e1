# Applied with `control_hz` or `on_intervention`: one env, and none for evaluation.
robots: 1
eval: false
