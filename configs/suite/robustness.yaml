# Sensor faults, a distractor object and fewer demonstrations, on eight hard MetaWorld tasks.
name: robustness
tasks: [reach, pick-place, push, shelf-place, hand-insert, assembly, stick-pull, soccer]
variants:
  clean: {}
  noise, holes and calibration error:
    overrides: &faults
      - sensors.noise=0.002
      - sensors.holes=0.1
      - sensors.calibration_offset=0.01
      - sensors.calibration_angle=0.017453  # 1 degree
  the same, after clean demonstrations:
    test_overrides: *faults
  distractor, after clean demonstrations:
    test_overrides: [sensors.distractor=true]
  5 demonstrations: {demonstrations: 5}
  3 demonstrations: {demonstrations: 3}
  1 demonstration: {demonstrations: 1}
