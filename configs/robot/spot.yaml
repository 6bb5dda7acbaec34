# Spot with its arm. Copy this file, and replace each ???. docs/robots.md explains the keys, and docs/spot.md the driver.
# The login comes from BOSDYN_CLIENT_USERNAME and BOSDYN_CLIENT_PASSWORD.
# The base frame is the centre of Spot's standing body, with x forward and z up.
driver: tcfm.deploy.drivers.spot:Spot
settings:
  address: ???
arm: spot
home: ???  # as in [0.75, 0, 0.2, 0.707107, 0.707107, 0, 0], which points down
limits:
  # [x_min, y_min, z_min, x_max, y_max, z_max]: the whole gripper stays inside. That includes the ready pose, in which the tool points forward
  # from (1.03, 0, 0.19), so the box must contain [0.83, -0.09, 0.09, 1.1, 0.09, 0.37].
  box: ???
  speed: 0.1
workspace: ???  # the box that point clouds are cropped to, in the same format as limits.box
table_height: ???
cameras:
  # Add this camera: the hand camera is between the jaws, and sees little but the object once it is close.
  # docs/spot.md shows how to use Spot's front cameras instead.
  fixed:
    driver: tcfm.deploy.drivers.realsense:RealSense
    shape: [480, 640]
    mount: fixed
    pose: ???  # a file from `tcfm calibrate`, made while Spot stands where it will work
    color: true
    settings:
      serial: ???
  wrist:
    driver: tcfm.deploy.drivers.spot_camera:SpotCamera
    shape: [171, 224]  # [height, width]; the error for a wrong shape gives the expected one
    mount: wrist
    color: true
    max_age: 0.25  # a frame period at 15 Hz, and the network's delay; use Ethernet or an onboard computer
    settings:
      source: hand_depth
