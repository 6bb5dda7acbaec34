# A low end-effector speed limit for a first run, in metres per second.
speed: 0.1
