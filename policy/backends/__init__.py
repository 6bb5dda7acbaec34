"""The torch inference backends."""
