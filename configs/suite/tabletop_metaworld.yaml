# Compares the tabletop preset, which is for real arms, with the default on eight hard MetaWorld tasks.
name: tabletop_metaworld
tasks: [reach, pick-place, push, shelf-place, hand-insert, assembly, stick-pull, soccer]
variants:
  tabletop:
    overrides: [policy=tabletop, policy.clouds.color=false]
  default: {}
