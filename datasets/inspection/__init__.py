"""Finds the faults in demonstrations that would spoil a policy without an error."""
