"""Simulated operators: a task's scripted plan, carried out through a model of a teleoperation device."""
