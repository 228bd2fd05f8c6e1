# The same robot, trained for hardware: gentler motion, a disturbed model, and actors with on-board sensors only.
model: quadruped.xml
costs: {torque: 0.2, joint_limits: 1}
hardware: {noise: 1, delay: 1, mass: 0.25, friction: 0.4, gains: 0.15, push: 0.3, onboard: true}
