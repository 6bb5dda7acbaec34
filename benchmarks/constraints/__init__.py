"""The suite that measures steering under constraints."""
