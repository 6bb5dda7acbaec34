"""The difficulty groups in which MetaWorld results are published, as DP3 defines them (arXiv 2403.03954)."""

MEDIUM_TASKS = (
    "basketball", "bin-picking", "box-close", "coffee-pull", "coffee-push", "hammer", "peg-insert-side", "push-wall",
    "soccer", "sweep", "sweep-into",
)  # fmt: skip
HARD_TASKS = ("assembly", "hand-insert", "pick-out-of-hole", "pick-place", "push", "push-back")
VERY_HARD_TASKS = ("disassemble", "pick-place-wall", "shelf-place", "stick-pull", "stick-push")
TASKS_BY_LEVEL = {"medium": MEDIUM_TASKS, "hard": HARD_TASKS, "very hard": VERY_HARD_TASKS}
LEVELS = ("easy", *TASKS_BY_LEVEL)

# Several papers report on 34 tasks. These are the other 16, as inferred from FlowPolicy's task configs.
OUTSIDE_COMMON_34 = (
    "basketball", "bin-picking", "box-close", "button-press-topdown", "button-press-topdown-wall", "coffee-button",
    "coffee-push", "door-lock", "drawer-open", "handle-press-side", "handle-pull-side", "pick-out-of-hole", "push-back",
    "push-wall", "sweep", "sweep-into",
)  # fmt: skip


def get_difficulty(task: str) -> str:
    """Return a MetaWorld task's entry in `LEVELS`."""
    for level, tasks in TASKS_BY_LEVEL.items():
        if task in tasks:
            return level
    return "easy"
