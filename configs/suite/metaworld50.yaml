# All 50 MetaWorld tasks with the default policy.
name: metaworld50
repeats: 2
variants:
  default: {}
