"""The speed suite.

Each case runs in a new process whose peak memory is reported, so the modules that define cases import torch and the
simulators only inside the functions that need them.
"""
