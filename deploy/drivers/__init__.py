"""Drivers for robots, cameras and teleoperation devices. Each imports only its own vendor's library."""
