# A keep-out zone between the cube and the pad of franka_sim's cube-place task, in metres in the base frame.
tool_radius: 0.02
keep_out:
  - capsule: {start: [0.35, 0, 0.03], end: [0.65, 0, 0.03], radius: 0.04}
