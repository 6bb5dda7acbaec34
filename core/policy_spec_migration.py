"""The format versions of a stored `PolicySpec`, and the upgrade of earlier ones to the current version.

A reader skips fields that it does not know. So a new field that changes a policy's actions needs a new version, which
makes earlier releases reject the file, and an entry here with the value that reproduces the earlier behaviour.
"""

from typing import Any

from .errors import require

POLICY_SPEC_VERSION = 4

# The fields that a spec before version 4 may lack, with the values that reproduce its behaviour.
LEGACY_FIELDS = {
    "controller_response": None,
    "resampling": None,
    "operator_precision": None,
    "ignores_tilt": False,
}
LEGACY_CLOUD_FIELDS = {
    "despeckle": False,
    "persistent_background": False,
}
# Version 4 stores these fields of `clouds`, which were constants up to version 3.
VERSION_3_CLOUD_CONSTANTS = {
    "background_weight": 0.35,
    "min_pixels": 320 * 240,
    "min_pixels_per_point": 64,
}


def upgrade_policy_spec(stored_fields: dict[str, Any], source_name: object) -> dict[str, Any]:
    """Convert the decoded JSON of a spec of any released version to the current version."""
    version = stored_fields.get("version")
    require(
        version in range(1, POLICY_SPEC_VERSION + 1),
        f"{source_name} has format version {version}. Upgrade tcfm to read it.",
    )
    if version == POLICY_SPEC_VERSION:
        return stored_fields
    upgraded_fields = LEGACY_FIELDS | stored_fields | {"version": POLICY_SPEC_VERSION}
    if isinstance(stored_fields.get("clouds"), dict):  # otherwise the decoder reports the malformed field
        upgraded_fields["clouds"] = LEGACY_CLOUD_FIELDS | VERSION_3_CLOUD_CONSTANTS | stored_fields["clouds"]
    return upgraded_fields


def get_min_reader_version(cloud_fields: dict[str, Any]) -> int:
    """Return the version to write for a spec with these `clouds` fields.

    It is the earliest that describes the policy correctly, so that a robot computer with an earlier release can still
    run a policy that uses nothing newer.
    """
    if all(cloud_fields[name] == value for name, value in VERSION_3_CLOUD_CONSTANTS.items()):
        return 3
    return POLICY_SPEC_VERSION
