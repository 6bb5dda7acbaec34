"""Measurements on the states and actions of a dataset, shared by inspection, training and evaluation."""
