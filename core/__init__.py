"""Specs, action representations, the policy wrapper, constraints and the safety filter. Nothing here imports torch."""
