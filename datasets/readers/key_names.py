"""Interprets the names of dataset keys."""

import re

# A prefix may name the robot or an arm, but no other object, so cabinet_joint_pos does not match.
_ROBOT_PREFIX = r"(.*[./])?((robot|arm|left|right)\d*_)*"
_POSITION_PATTERN = re.compile(_ROBOT_PREFIX + r"(eef?|tcp)_(pos|pose)")
_ORIENTATION_PATTERN = re.compile(_ROBOT_PREFIX + r"(eef?|tcp)_(quat|ori|rot_axis_angle)")
_JOINT_PATTERN = re.compile(_ROBOT_PREFIX + r"(joints?(_pos|_states?)?|qpos|proprio|agent_pos)")
_GRIPPER_PATTERN = re.compile(_ROBOT_PREFIX + r"(gripper(_q?pos|_states?|_width)?|hand_joint_(state|pos))")
_OBJECT_PATTERN = re.compile(r"object|goal|target|cube")


def select_proprioceptive_keys(keys: list[str]) -> list[str] | None:
    """Return the keys of the end-effector pose, or else of the joints, followed by those of the gripper.

    Only known names are selected, since datasets also hold object and goal poses, which a real robot cannot sense.
    """
    robot_keys = [key for key in keys if not _OBJECT_PATTERN.search(key)]

    def select_matches(pattern: re.Pattern[str]) -> list[str]:
        return [key for key in robot_keys if pattern.fullmatch(key)]

    if position_keys := select_matches(_POSITION_PATTERN):
        return position_keys + select_matches(_ORIENTATION_PATTERN) + select_matches(_GRIPPER_PATTERN)
    if joint_keys := select_matches(_JOINT_PATTERN):
        return joint_keys + select_matches(_GRIPPER_PATTERN)
    return None


def derive_view_name(key: str) -> str:
    """Return a short view name, such as `front` for `observation.images.front_depth`."""
    last_component = re.split(r"[./]", re.sub(r"[_./-]depth$", "", key))[-1]
    return re.sub(r"\W", "_", last_component) or "view"


def make_natural_sort_key(name: object) -> list[int | str]:
    """Return a sort key that orders demo_2 before demo_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]
