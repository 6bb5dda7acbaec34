"""Fine-tuning of a trained run: on constraints (FM-DD, FM-RE), on references (SPG), or on new data."""

from dataclasses import replace
from functools import partial

from ...core.constraints import Constraints
from ...core.constraints.evaluator import require_steerable
from ...core.constraints.scale import check_zone_scale
from ...core.constraints.serialization import compute_constraints_digest
from ...core.errors import require
from ...core.policy_spec import PolicySpec
from ...datasets.training_data import Demonstrations
from ..checkpoint import Checkpoint
from ..config import TuningConfig
from ..model import PolicyModel
from .constraint_objectives import DistanceObjective, ExplorationObjective
from .objective import ImitationObjective, TrainingObjective, TrainingSetup
from .reference_objective import ReferenceObjective
from .trainer import Trainer

DEFAULT_STEP_COUNT = 1500
CONSTRAINT_OBJECTIVES = {"fm_dd": DistanceObjective, "fm_re": ExplorationObjective}


class FineTuner(Trainer):
    """A `Trainer` that starts from a checkpoint. Only a new head is trained, except with `tuning.method=all`.

    Args:
        base: The checkpoint to start from.
        policy_spec: The spec that `prepare_fine_tuning_data` returned.
        demonstrations: The data, preprocessed with the base run's pipeline.
        tuning: The method and its settings.
        constraints: The constraints to learn, for `fm_dd` and `fm_re`.
        steps: Number of optimizer steps, or None for `DEFAULT_STEP_COUNT`.
        seed: Seed of the new head's weights, the batches and the noise.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` to use a GPU if there is one.
    """

    def __init__(
        self,
        base: Checkpoint,
        policy_spec: PolicySpec,
        demonstrations: Demonstrations,
        tuning: TuningConfig,
        constraints: Constraints | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        tuning = resolve_tuning_method(tuning, constraints, base)
        base_config = base.record.config
        training = replace(base_config.training, steps=steps or DEFAULT_STEP_COUNT, learning_rate=tuning.learning_rate)
        super().__init__(
            policy_spec,
            demonstrations,
            replace(base_config, training=training),
            seed,
            device,
            make_objective=partial(_make_objective, base=base, tuning=tuning, constraints=constraints),
        )
        self.record.tuning = tuning
        self.record.constraints = compute_constraints_digest(constraints) if constraints else None
        self.record.fingerprints += base.record.fingerprints
        self.record.episodes = sorted({*self.record.episodes, *base.record.episodes})


def resolve_tuning_method(tuning: TuningConfig, constraints: Constraints | None, base: Checkpoint) -> TuningConfig:
    """Return `tuning` with `method=auto` resolved, and raise if the method does not suit the constraints or the run."""
    method = _select_method(constraints) if tuning.method == "auto" else tuning.method
    if method in CONSTRAINT_OBJECTIVES:
        require(constraints, f"tuning.method={method} needs constraints=.")
        require_steerable(base.policy_spec)
    if constraints:
        _check_learnable_constraints(constraints, method, base.policy_spec)
    objective = base.record.config.objective
    require(
        method == "all" or objective == "flow",
        f"tuning.method={method} tunes flow policies only, and {base.path} has objective={objective}.",
    )
    previous_tuning = base.record.tuning
    require(
        not previous_tuning or previous_tuning.method == "all",
        f"{base.path} is tuned already. Set init= to the run that it was fine-tuned from.",
    )
    return replace(tuning, method=method)


def _select_method(constraints: Constraints | None) -> str:
    if not constraints:
        return "all"
    return "fm_re" if constraints.oracles else "fm_dd"


def _check_learnable_constraints(constraints: Constraints, method: str, policy_spec: PolicySpec) -> None:
    require(method in CONSTRAINT_OBJECTIVES, f"tuning.method={method} learns no constraints. Use fm_dd or fm_re.")
    require(method == "fm_re" or not constraints.oracles, "An oracle has no gradient. Use tuning.method=fm_re.")
    check_zone_scale(constraints, policy_spec)
    has_constraint = constraints.names or constraints.speed or constraints.acceleration
    require(has_constraint and not constraints.reward, "Training needs at least one constraint, and takes no reward.")


def _make_objective(
    setup: TrainingSetup, base: Checkpoint, tuning: TuningConfig, constraints: Constraints | None
) -> TrainingObjective:
    """Load the base model, and return the objective of a resolved `tuning.method`."""
    model = base.load_model(setup.policy_spec)
    model.config = setup.config
    if tuning.method == "all":
        model.extend_scalers(setup.demonstrations)
        return ImitationObjective(setup, model.train().requires_grad_(True))

    _check_head_only_training(setup, model, base, tuning.method)
    model.add_fine_tuning_head(tuning.method)
    model.to(setup.device)
    # Constraints and routes are fixed in the base frame, so the scene must not be rotated or mirrored.
    augment_config = replace(setup.config.augment, yaw=0, mirror=0)
    if constraints:
        return CONSTRAINT_OBJECTIVES[tuning.method](model, augment_config, constraints, tuning)
    return ReferenceObjective(model, augment_config, setup.demonstrations)


def _check_head_only_training(setup: TrainingSetup, model: PolicyModel, base: Checkpoint, method: str) -> None:
    """Raise if training only a new head cannot fit the data, or if there are several processes."""
    require(setup.shard.world_size == 1, f"tuning.method={method} runs in one process. Start it without torchrun.")
    clamped_columns = model.action_scaler.find_clamped_columns(setup.demonstrations.actions)
    new_motions = [setup.policy_spec.action.names[column] for column in clamped_columns]
    if setup.policy_spec.ignores_tilt != base.policy_spec.ignores_tilt:
        new_motions.append("the tool's tilt")
    require(
        not new_motions,
        f"The data varies {', '.join(new_motions)}, which the base run's did not, and tuning.method={method} "
        "cannot learn that. Train on it with tuning.method=all first.",
    )
