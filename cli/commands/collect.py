"""Record demonstrations in simulation, by a scripted expert or a simulated operator.

example: tcfm collect task=pick-place episodes=10 out=data/pick-place.zarr
"""

from ...workflows.collection import CollectConfig, collect_demonstrations

Config = CollectConfig


def run(config: CollectConfig) -> None:
    collect_demonstrations(**vars(config))
