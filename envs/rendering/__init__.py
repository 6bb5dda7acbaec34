"""Depth and colour rendering of MuJoCo scenes, without OpenGL."""
