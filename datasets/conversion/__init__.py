"""Conversion of a reader's arrays to the package's units and frames."""
