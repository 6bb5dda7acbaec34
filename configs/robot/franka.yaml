# A Franka FR3 with the Franka Hand. Copy this file, and replace each ???. docs/robots.md and docs/franka.md explain the keys.
driver: tcfm.deploy.drivers.franka:Franka
settings:
  address: ???
  collision_force: ???  # newtons along each axis; franky's default is 30, and libfranka's examples use 10 to 20
  collision_torque: ???  # newton metres at a joint; franky's default is 20
  joint_low: [-2.7437, -1.7837, -2.9007, -3.0421, -2.8065, 0.5445, -3.0159]
  joint_high: [2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159]
arm: fr3
home: ???  # as in [0.45, 0, 0.2, 1, 0, 0, 0], which points down
limits:
  box: ???  # [x_min, y_min, z_min, x_max, y_max, z_max]: the whole hand stays inside
  speed: 0.1
workspace: ???  # the box that point clouds are cropped to, in the same format as limits.box
table_height: ???
cameras:
  fixed:
    driver: tcfm.deploy.drivers.realsense:RealSense
    shape: [480, 640]
    mount: fixed
    pose: ???  # the file from `tcfm calibrate`
    color: true
    settings:
      serial: ???
