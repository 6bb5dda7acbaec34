# All 50 MetaWorld tasks with DP3's sensors: one 128 px camera and 512 points.
name: metaworld50_single
overrides: [sensors.fixed_size=128, sensors.wrist_size=0, policy.clouds.points=512, policy.augment.points=256]
variants:
  default: {}
