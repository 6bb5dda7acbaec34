"""The parts of an evaluation: rollouts, action errors, failure diagnosis and statistics."""
