# robosuite tasks from a simulated keyboard operator. Add data=PATH for raw files of human demonstrations.
name: robosuite
tasks: [robosuite/Can, robosuite/Stack, robosuite/Square]
variants:
  simulated keyboard operator:
    overrides: [operator=keyboard]
    demonstrations: 30
