# The paper's four robot tasks in simulation, with the paper's numbers of demonstrations.
name: tabletop
tasks: [pot-and-lid, cup-stack, pour, tool-tip]
overrides: [policy=tabletop, paper_demonstrations=true]
variants:
  tabletop: {}
