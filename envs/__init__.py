"""Gymnasium environments, and demonstrations by scripted experts and simulated operators."""

from importlib.util import find_spec

# The settings in this package can be read without the simulation extra.
if find_spec("gymnasium"):
    import gymnasium

    gymnasium.register("tcfm/MetaWorld-v0", entry_point="tcfm.envs.metaworld:MetaWorldEnv")
    gymnasium.register("tcfm/Tabletop-v0", entry_point="tcfm.envs.tabletop.env:TabletopEnv")
    gymnasium.register("tcfm/Robosuite-v0", entry_point="tcfm.envs.adapters.robosuite.env:RobosuiteEnv")
