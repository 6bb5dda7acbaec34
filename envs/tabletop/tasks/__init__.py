"""The tabletop tasks. Each module defines `TASK`, and is named after its task with underscores for hyphens."""

from ..task import TASKS, Task, load_task
from ..world import Layout

__all__ = ["TASKS", "Layout", "Task", "load_task"]
