"""Convert a dataset, adding the units and frames that it lacks. It lists the keys that it needs, and never guesses.

example: tcfm import data=their.zarr spec=their.yaml out=data/ours.zarr
"""

from ...workflows.dataset_import import ImportConfig, import_dataset

Config = ImportConfig


def run(config: ImportConfig) -> None:
    import_dataset(**vars(config))
