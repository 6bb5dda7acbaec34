"""Constraints on the tool's motion. Steering, the check of each chunk and the safety filter share these objects."""

from .definition import Constraints
from .shapes import Box, Capsule, Cloud, HalfSpace, Sphere

__all__ = ["Box", "Capsule", "Cloud", "Constraints", "HalfSpace", "Sphere"]
