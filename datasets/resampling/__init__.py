"""Resampling of demonstrations along the path that the end effector took."""
