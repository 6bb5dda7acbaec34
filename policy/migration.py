"""Compatibility between the checkpoint format and the current code.

Checkpoints of every version use the same tensor keys, so the key map applies on both reading and writing.
"""

from collections.abc import Mapping
from typing import Any

from ..core.constraints import Constraints
from ..core.constraints.serialization import compute_constraints_digest

# Maps a module or parameter attribute to its name in a checkpoint's tensor keys.
STORED_NAME_BY_ATTRIBUTE = {
    "input_projection": "enter",
    "output_projection": "leave",
    "downsample": "halve",
    "upsample": "double_length",
    "first_convolution": "before",
    "second_convolution": "after",
    "residual_projection": "bypass",
    "point_mlp": "per_point",
    "feature_projection": "project",
    "position_embedding": "waves",
    "position_mlp": "place",
    "reference_mlp": "hint",
    "mirror_embedding": "mirror_mark",
    "final_step_head": "late_head",
    "mu_law_threshold": "fine_steps",
}
ATTRIBUTE_BY_STORED_NAME = {stored_name: attribute for attribute, stored_name in STORED_NAME_BY_ATTRIBUTE.items()}

# For each section of `PolicyConfig`, the fields that older checkpoints lack, and the values that they were trained
# with. The constants that affect inference are listed, so that a new default cannot change an old policy's actions.
# The constants that affect only training take their current defaults.
LEGACY_CONFIG_VALUES: dict[str, dict[str, Any]] = {
    "encoder": {
        "tool_axes": False,
        "fine_steps": 0.0,
        "constants": {
            "offset_unit": 0.1,
            "height_unit": 0.05,
            "near_field_gain": 1.5,
            "near_field_softening": 0.25,
            "max_normalized_state": 5.0,
        },
    },
    "flow": {"constants": {"max_handover_time": 0.8}},
    "augment": {
        "mirror": 0.0,
        "tool_turn": 0.0,
        "state_noise": 0.0,
        "prefix_share": 0.25,
        "prefix_error": 0.0,
        "nudge": 0.0,
        "lighting": 0.0,
    },
}


def convert_to_stored_keys[Value](state_dict: Mapping[str, Value]) -> dict[str, Value]:
    """Return a model's `state_dict` with the keys that a checkpoint uses."""
    return _rename_keys(state_dict, STORED_NAME_BY_ATTRIBUTE)


def convert_from_stored_keys[Value](tensors: Mapping[str, Value]) -> dict[str, Value]:
    """Return a checkpoint's tensors with the keys that `load_state_dict` expects."""
    return _rename_keys(tensors, ATTRIBUTE_BY_STORED_NAME)


def upgrade_training_record(record: Any) -> Any:
    """Add the config fields that a decoded training record of an older version lacks, in place.

    A record that is malformed is returned unchanged, so that its validation reports the error.
    """
    match record:
        case {"config": dict(config)}:
            for section_name, legacy_values in LEGACY_CONFIG_VALUES.items():
                if isinstance(section := config.get(section_name), dict):
                    config[section_name] = legacy_values | section
    return record


def matches_stored_constraints(stored_description: str | None, constraints: Constraints | None) -> bool:
    """Return whether a training record's `constraints` field describes `constraints`.

    The field holds a digest. Version 0.6 and earlier stored the `repr`.
    """
    digest = compute_constraints_digest(constraints) if constraints else None
    return stored_description in (digest, repr(constraints))


def _rename_keys[Value](tensors: Mapping[str, Value], new_names: Mapping[str, str]) -> dict[str, Value]:
    return {".".join(new_names.get(name, name) for name in key.split(".")): value for key, value in tensors.items()}
