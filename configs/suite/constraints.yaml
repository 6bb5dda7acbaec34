# Every steering method on MetaWorld tasks, and the papers' toy problems.
name: constraints
tasks: [pick-place, reach, assembly]
episodes: 200
