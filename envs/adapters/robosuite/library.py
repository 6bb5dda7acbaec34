"""Imports robosuite, and adapts it to current MuJoCo."""

import logging
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from ....core.errors import TcfmError

LOGGER_NAME = "robosuite_logs"
FLAT_MESH_DIRECTORY = "robots/sawyer/obj_meshes/"


class _MujocoCompatibility:
    """Replaces the `mujoco` module inside robosuite 1.5, which was written for MuJoCo 3.2."""

    # robosuite compares these with NumPy integers, which no longer equal the enumeration's members.
    mjtJoint = SimpleNamespace(**{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(mujoco, name)

    @staticmethod
    def mj_fullM(model: mujoco.MjModel, mass_matrix: np.ndarray, data: mujoco.MjData) -> None:
        mujoco.mj_fullM(model, data, mass_matrix)


@cache
def import_robosuite() -> Any:
    """Return the robosuite module. It neither prints its set-up advice nor selects an OpenGL backend."""
    logging.getLogger(LOGGER_NAME).addFilter(lambda record: record.levelno >= logging.ERROR)
    backend = os.environ.get("MUJOCO_GL")
    try:
        import robosuite
        from robosuite.controllers.parts import controller
        from robosuite.utils import binding_utils
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        raise TcfmError(
            f"robosuite imports OpenCV, which needs a system library: {error}. "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        ) from error
    finally:
        os.environ.pop("MUJOCO_GL", None)
        if backend is not None:
            os.environ["MUJOCO_GL"] = backend
    if not hasattr(mujoco.MjData, "qM"):
        # robosuite passes `data.qM` as the last argument of mj_fullM, which now takes the data object.
        binding_utils.MjData.qM = property(lambda data: data._data)
        controller.mujoco = _MujocoCompatibility()
    binding_utils.mujoco = _MujocoCompatibility()
    _allow_flat_meshes(robosuite.models.base.MujocoXML)
    return robosuite


def _allow_flat_meshes(document_class: Any) -> None:
    """Give the Sawyer's flat visual meshes shell inertia, without which MuJoCo rejects a mesh with no volume."""
    resolve_assets = document_class.resolve_asset_dependency

    def resolve_assets_as_shells(document: Any) -> None:
        resolve_assets(document)
        for mesh in document.asset.findall("mesh"):
            if FLAT_MESH_DIRECTORY in Path(mesh.get("file", "")).as_posix():
                mesh.set("inertia", "shell")

    document_class.resolve_asset_dependency = resolve_assets_as_shells
