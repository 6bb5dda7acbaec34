"""Networks, training and inference in torch."""

from pathlib import Path

from ..core.policy import Policy
from ..perception.constraint_files import ConstraintSource, read_constraints


def load(
    run: str | Path, device: str = "auto", constraints: ConstraintSource = None, references: str | Path | None = None
) -> Policy:
    """Load the trained policy of a run directory.

    Args:
        run: The directory that `tcfm train` wrote.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` to use a GPU if there is one.
        constraints: Constraints on the tool's motion, or the path of a YAML file that defines them.
        references: The path of a dataset of a few demonstrations, whose route the policy should follow.

    Returns:
        The policy, with `reset`, `act` and `plan`.
    """
    # Imported here so that `policy.config` can be imported without loading torch.
    from .backends.factory import load_policy

    parsed_constraints = read_constraints(constraints)
    references_path = None if references is None else Path(references).expanduser()
    policy = load_policy(Path(run).expanduser(), device, references_path)
    policy.card.warn_if_unfinished()
    policy.constrain(parsed_constraints)
    return policy
