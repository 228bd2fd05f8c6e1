# A smoke test of a few seconds that computes every loss. It learns no useful policy.
extends: fast
final: true
require_updates: false
steps: 1200
robots: 4
warmup: 200
collect: 25
eval_every: 0
eval_steps: 30
log_every: 200
learner: {width: 32, batch_size: 32, buffer_size: 2000, updates_per_step: 0.1}
classifier: {examples: 20, updates_per_step: 0.02}
reset: {turn: 20}
forward: {turn: 30}
