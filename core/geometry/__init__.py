"""Transforms, rotations and kinematics."""
