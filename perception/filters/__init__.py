"""Filters that remove the robot, the table, outliers and the background from point clouds."""
