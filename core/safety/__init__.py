"""The safety filter, with the arm's collision model and the limits that it enforces."""
