"""Data augmentation: a list of small transforms that `pipeline.py` applies to each training batch in order."""
