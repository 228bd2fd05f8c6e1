# A smoke test of a few seconds. It learns no useful policy.
extends: fast
final: true
require_updates: false
steps: 3000
robots: 4
skill_steps: 50
episode_steps: 300
eval_steps: 100
log_every: 600
controller: {width: 32, batch_size: 16, buffer_size: 1000}
