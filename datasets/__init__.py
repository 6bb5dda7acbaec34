"""Demonstration data: the episode store, readers of other layouts, conversion, inspection and training data."""
