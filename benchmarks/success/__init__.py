"""The suites that measure success rates."""
