# An FR3 in franky-sim, at a table. The real driver talks to it on a loopback address.
simulator: tcfm.deploy.simulators.franka:FrankaSimulator
driver: tcfm.deploy.drivers.franka:Franka
settings:
  real_time_kernel: false
  collision_force: 60
  collision_torque: 30
  joint_low: [-2.7437, -1.7837, -2.9007, -3.0421, -2.8065, 0.5445, -3.0159]
  joint_high: [2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159]
  friction: [0.9, 0.9, 0.9, 0.9, 0.6, 0.35, 0.2]
arm: fr3
home: [0.45, 0, 0.2, 1, 0, 0, 0]
limits:
  box: [0.12, -0.45, 0, 0.85, 0.45, 0.55]
  speed: 0.25
  acceleration: 2.0
  turn_speed: 1.5
  turn_acceleration: 10.0
workspace: [0.25, -0.35, -0.05, 0.75, 0.35, 0.4]
table_height: 0
cameras:
  fixed:
    driver: tcfm.deploy.simulators.camera:SimulatorCamera
    shape: [240, 320]
    mount: fixed
    pose: [[-0.341743, 0.588467, -0.732747, 1.05], [0.939793, 0.213988, -0.266454, 0.2], [0.0, -0.77969, -0.626166, 0.5]]
    color: true
  wrist:
    driver: tcfm.deploy.simulators.camera:SimulatorCamera
    shape: [96, 128]
    mount: wrist
    pose: [[0.0, -0.907009, -0.421111, 0.065], [1.0, 0.0, 0.0, 0.0], [0.0, -0.421111, 0.907009, -0.1]]
    color: true
    margin: 0.005
