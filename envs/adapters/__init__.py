"""Environments from other libraries, behind the `TaskEnv` protocol."""
