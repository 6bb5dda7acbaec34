"""Depth images to point clouds, with the filters, arm geometry and camera calibration that this needs."""
