"""Summarise a dataset, and find what is wrong with it. The exit status is 2 if it is damaged.

example: tcfm inspect data=their.zarr
"""

from ...core.errors import TcfmError
from ...core.utils.atomic_io import encode_json
from ...workflows.inspection import InspectConfig, UnreadableDatasetError, inspect_dataset

Config = InspectConfig


def run(config: InspectConfig) -> None:
    try:
        summary = inspect_dataset(**vars(config)).summary
    except UnreadableDatasetError as error:
        summary = error.summary
    if config.json:
        print(encode_json(summary).decode(), end="")
    if summary.has_errors:
        raise TcfmError(summary.problems[0].message)
