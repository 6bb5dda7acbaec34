# Two control conditions that use no cameras. A task that either of them solves does not test perception.
name: tabletop_controls
tasks: [pot-and-lid, cup-stack, pour, tool-tip]
overrides: [policy=tabletop, paper_demonstrations=true]
variants:
  state only:
    overrides: [control=state-only]
  open-loop replay:
    overrides: [control=replay]
