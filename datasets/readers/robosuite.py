"""robosuite's raw demonstration files, which hold simulator states and no observations."""

import json
from pathlib import Path
from typing import Any

from ...core.errors import TcfmError, require
from ..read_errors import translate_read_errors
from .hdf5 import Hdf5Reader

STATES_KEY = "states"


class RobosuiteStateReader(Hdf5Reader):
    """`states` holds the time, and the pose and velocity of every object, so it is never a policy's state."""

    layout = "robosuite HDF5"
    needs_rendering = True

    def __init__(self, path: Path, episode_names: list[str], length_key: str) -> None:
        super().__init__(path, [(path, f"data/{name}") for name in episode_names], length_key)
        self.declared_schema.action.key = "actions" if "actions" in self.keys else None

    def read_make_arguments(self) -> dict[str, Any]:
        """Return the arguments of `robosuite.make`, from robosuite's `env_info` or robomimic's `env_args`."""
        attributes = self._open_episode_group(0).parent.attrs
        with translate_read_errors(f"the environment attributes of {self.path}"):
            if "env_args" in attributes:
                env_args = json.loads(attributes["env_args"])
                return dict(env_args.get("env_kwargs", {})) | {"env_name": env_args.get("env_name")}
            if "env_info" in attributes:
                return {"env_name": attributes.get("env")} | dict(json.loads(attributes["env_info"]))
        raise TcfmError(
            f"{self.path} holds simulator states only, and has no `env_info` or `env_args` attribute that names their "
            "robot and controller. Record it with the collect_human_demonstrations.py of robosuite 1.0 or later."
        )

    def read_model(self, episode_index: int) -> str:
        """Return the MJCF document of an episode."""
        document = self._open_episode_group(episode_index).attrs.get("model_file", "")
        document = document.decode(errors="replace") if isinstance(document, bytes) else str(document)
        require(
            document.lstrip().startswith("<"),
            f"Episode {episode_index} of {self.path} has no MJCF in its `model_file` attribute. "
            "Record it with robosuite 1.1 or later, which stores the document there.",
        )
        return document
