"""Camera calibration, and the check that a camera has not moved since."""
