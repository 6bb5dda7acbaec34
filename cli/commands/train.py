"""Train a policy on demonstrations.

example: tcfm train data=data/pick-place.zarr out=runs/pick-place
"""

from ...workflows.options import parse_options
from ...workflows.training import TrainConfig, train_policy

Config = TrainConfig


def run_arguments(arguments: list[str]) -> None:
    # Only the keys that were given are passed on, since the data selects the defaults of the `policy` keys.
    train_policy(**parse_options(TrainConfig, arguments))
