# A control for colour: without it, "striped cup first" should have at most half the rate of "a cup lifted".
name: tabletop_color
tasks: [cup-stack]
overrides: [policy=tabletop, paper_demonstrations=true]
variants:
  no colour:
    overrides: [policy.clouds.color=false]
