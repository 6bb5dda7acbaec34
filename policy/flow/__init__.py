"""Flow matching on an arbitrary velocity function: paths, losses and solvers."""
