# Spot's arm in the body frame. The joints are those of bdaiinstitute/spot_description, and each arm link's boxes
# enclose its visual mesh there to 1 mm. The legs and any payload are not modelled.
# Lengths are metres and angles are radians. docs/extending.md describes the keys.
links:
  - name: body
    boxes: [[-0.44, -0.13, -0.1, 0.44, 0.13, 0.1]]
  - name: sh0
    place: [0.292, 0, 0.188, 0, 0, 0, 1]
    motion: [0, 0, 0, 0, 0, 1]
    limits: [-2.618, 3.142]
    boxes: [[-0.08, -0.106, -0.107, 0.053, 0.106, 0.053]]
  - name: sh1
    motion: [0, 0, 0, 0, 1, 0]
    limits: [-3.142, 0.524]
    boxes: [[-0.031, -0.043, -0.034, 0.369, 0.04, 0.034]]
  - name: el0
    place: [0.3385, 0, 0, 0, 0, 0, 1]
    motion: [0, 0, 0, 0, 1, 0]
    limits: [0, 3.142]
    boxes: [[-0.029, -0.047, -0.029, 0.14, 0.047, 0.115]]
  - name: el1
    place: [0.4033, 0, 0.075, 0, 0, 0, 1]
    motion: [0, 0, 0, 1, 0, 0]
    limits: [-2.793, 2.793]
    boxes:
      - [-0.264, -0.046, -0.039, -0.06, 0.038, 0.039]
      - [-0.06, -0.069, -0.035, 0.034, 0.035, 0.035]
  - name: wr0
    motion: [0, 0, 0, 0, 1, 0]
    limits: [-1.833, 1.833]
    boxes: [[-0.046, -0.068, -0.039, 0.055, 0.04, 0.039]]
  - name: wr1
    motion: [0, 0, 0, 1, 0, 0]
    limits: [-2.88, 2.88]
    boxes:
      - [0.055, -0.042, -0.061, 0.146, 0.042, 0.039]  # the palm
      - [0.146, -0.041, -0.06, 0.175, 0.041, -0.036]  # the fixed jaw, which narrows towards its tip
      - [0.175, -0.028, -0.06, 0.2, 0.028, -0.036]
      - [0.2, -0.015, -0.06, 0.23, 0.015, -0.035]
      - [0.23, -0.013, -0.057, 0.236, 0.013, -0.037]
      - [0.219, -0.012, -0.036, 0.228, 0.012, -0.032]  # its tooth
# One jaw pivots, and is a fork through which the hand camera looks. Its frame is pitched by 0.316 rad, so that its
# gripping face is a face of the boxes. An opening is the arc length at a radius of 0.103 m.
jaws:
  - name: f1x
    place: [0.11745, 0, 0.01482, 0, 0.157343, 0, 0.987544]
    motion: [0, 0, 0, 0, -9.709, 0]
    boxes:
      - [-0.017, 0.026, -0.021, 0.047, 0.049, 0.026]
      - [-0.017, -0.049, -0.021, 0.047, -0.026, 0.026]
      - [0.047, 0.006, -0.018, 0.072, 0.047, 0.026]
      - [0.047, -0.047, -0.018, 0.072, -0.006, 0.026]
      - [0.072, -0.045, -0.016, 0.1, 0.045, 0.021]
      - [0.1, 0.01, -0.023, 0.13, 0.032, -0.013]
      - [0.1, -0.032, -0.023, 0.13, -0.01, -0.013]
      - [0.1, -0.036, -0.013, 0.13, 0.036, 0.016]
tool: [0.22, 0, 0.008, 0.5, 0.5, 0.5, 0.5]
max_opening: 0.162
