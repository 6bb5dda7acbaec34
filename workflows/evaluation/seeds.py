"""The seeds of evaluation episodes."""

FIRST_TEST_SEED = 100_000  # Far above the seeds of demonstrations, which start at 0.
