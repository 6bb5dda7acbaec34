"""The check that a checkpoint comes from the same settings and data as the run that resumes it."""

from dataclasses import replace

from ...core.constraints import Constraints
from ...core.errors import require
from ...core.policy_spec import PolicySpec
from ...core.specs import list_differences
from ...datasets.identity import are_checksums_equal
from ..checkpoint import Checkpoint, TrainingRecord
from ..migration import matches_stored_constraints

# The config comparison covers `clouds` and `chunking`, and the views are compared by their arrays.
SEPARATELY_COMPARED_FIELDS = ("clouds", "chunking", "views")

# These are derived from the data, with rounding that depends on the processor.
DERIVED_FIELDS = ("background", "starts", "controller_response", "operator_precision", "source_format")


def check_resumable(
    checkpoint: Checkpoint, record: TrainingRecord, policy_spec: PolicySpec, constraints: Constraints | None
) -> None:
    """Raise a `TcfmError` that lists every difference, unless only the step count or checkpoint interval differs.

    Args:
        checkpoint: The checkpoint to resume.
        record: The new run's settings.
        policy_spec: The spec that was derived from the new run's data.
        constraints: The constraints that the new run learns.
    """
    saved_record = checkpoint.record
    total_steps = record.config.training.steps
    saved_config = saved_record.config.with_steps(total_steps)
    differences = list_differences(saved_config, record.config, ignore=("checkpoint_every",))
    if saved_record.seed != record.seed:
        differences.append(f"seed is {record.seed}, not {saved_record.seed}")
    if saved_record.tuning != record.tuning or not matches_stored_constraints(saved_record.constraints, constraints):
        differences.append("the tuning or its constraints differ")
    saved_checksums = saved_record.sensor_checksums
    if saved_record.data_digest != record.data_digest or not _are_specs_equivalent(checkpoint.policy_spec, policy_spec):
        differences.append("the data differs")
    elif saved_checksums and not are_checksums_equal(saved_checksums, record.sensor_checksums):
        differences.append("the data differs in its clouds, depth, colour or calibration")
    if saved_record.step > total_steps:
        differences.append(f"it has done {saved_record.step} steps already, which is more than steps={total_steps}")
    require(not differences, f"Cannot resume {checkpoint.path}: {'; '.join(differences)}.")


def _are_specs_equivalent(saved_spec: PolicySpec, new_spec: PolicySpec) -> bool:
    saved_spec = replace(saved_spec, unfinished_steps=None)
    new_spec = replace(new_spec, gripper=saved_spec.gripper, observation_ranges=saved_spec.observation_ranges)
    if list_differences(saved_spec, new_spec, ignore=SEPARATELY_COMPARED_FIELDS + DERIVED_FIELDS):
        return False
    return saved_spec.observation.get_array_specs() == new_spec.observation.get_array_specs()
