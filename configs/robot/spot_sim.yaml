# Spot's arm, at a table as high as its body. The real driver talks to it over TLS on a loopback address.
simulator: tcfm.deploy.simulators.spot:SpotSimulator
driver: tcfm.deploy.drivers.spot:Spot
settings:
  own_estop: true
arm: spot
home: [0.75, 0, 0.2, 0.707107, 0.707107, 0, 0]
limits:
  box: [0.5, -0.45, 0, 1.15, 0.45, 0.55]
  speed: 0.25
  acceleration: 2.0
  turn_speed: 1.5
  turn_acceleration: 10.0
  load_radius: 0.125  # the screwdriver's tip
workspace: [0.55, -0.35, -0.05, 1.05, 0.35, 0.4]
table_height: 0
cameras:
  fixed:  # simulates the external RealSense in spot.yaml
    driver: tcfm.deploy.simulators.camera:SimulatorCamera
    shape: [240, 320]
    mount: fixed
    pose: [[-0.819232, 0.349888, -0.454354, 1.15], [0.573462, 0.49984, -0.649077, 0.5], [0.0, -0.792299, -0.610132, 0.5]]
    color: true
  wrist:
    driver: tcfm.deploy.drivers.spot_camera:SpotCamera
    shape: [171, 224]
    mount: wrist
    color: true
    margin: 0.005
    max_age: 0.23  # the camera runs at 15 Hz
    settings: {source: hand_depth}
