"""robosuite tasks, and the raw demonstration files that robosuite records."""

# A task name with this prefix selects robosuite. This module does not import the library.
ROBOSUITE_PREFIX = "robosuite/"
