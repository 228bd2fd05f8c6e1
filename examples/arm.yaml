# A fixed robot: hold the arm out, with the elbow bent.
model: arm.xml
goal: {shoulder: 1.57, elbow: 0.8}  # radians
tolerance: 0.2
trial_steps: 100
reward:
  distance: 1
  near: 1
  function: arm_reward:stillness
settings:
  forward: {turn: 100}
