"""Depth images from MuJoCo's software OpenGL renderer, which is the reference for the tcfm rasterizer."""

import ctypes.util
import os

import mujoco
import numpy as np

from ...core.errors import require
from ...perception.camera import PinholeCamera

INSTALL_ADVICE = "MuJoCo's software OpenGL needs OSMesa. On Debian or Ubuntu, run: apt-get install libosmesa6"
EXTRA_GEOM_CAPACITY = 100  # For the decorations that MuJoCo adds to a scene.


def has_osmesa() -> bool:
    return ctypes.util.find_library("OSMesa") is not None


class OsMesaDepthRenderer:
    """A context manager that renders a model's depth images, at any size up to `max_shape` = (height, width)."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, max_shape: tuple[int, int]) -> None:
        require(has_osmesa(), INSTALL_ADVICE)
        os.environ["PYOPENGL_PLATFORM"] = "osmesa"
        from mujoco.osmesa import GLContext

        self._model = model
        self._data = data
        height, width = max_shape
        self._gl_context = GLContext(width, height)
        self._gl_context.make_current()
        model.vis.quality.offsamples = 0  # Multisampling would move the samples off the pixel centres.
        model.vis.global_.offwidth = width
        model.vis.global_.offheight = height
        self._render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        self._render_context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._render_context)
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + EXTRA_GEOM_CAPACITY)

    def __enter__(self) -> OsMesaDepthRenderer:
        return self

    def __exit__(self, *_: object) -> None:
        self._render_context.free()
        del self._gl_context  # Its finalizer frees it, and fails if it runs during interpreter shutdown.

    def draw(self, camera: PinholeCamera) -> np.ndarray:
        """Return (height, width) depths in metres along the optical axis, with 0 where there is no surface."""
        scene = self._scene
        mujoco.mjv_updateScene(
            self._model, self._data, mujoco.MjvOption(), None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        # `mujoco.Renderer` also renders depth with unlit flat colours.
        scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = True
        scene.flags[mujoco.mjtRndFlag.mjRND_IDCOLOR] = True

        height, width = camera.shape
        near = scene.camera[0].frustum_near
        far = scene.camera[0].frustum_far
        _, down, forward, position = camera.base_from_camera[:3].T
        for eye in scene.camera:
            eye.pos = position
            eye.forward = forward
            eye.up = -down
            eye.frustum_top = near * height / 2 / camera.intrinsics[1, 1]
            eye.frustum_bottom = -eye.frustum_top

        viewport = mujoco.MjrRect(0, 0, width, height)
        z_buffer = np.empty((height, width), np.float32)
        mujoco.mjr_render(viewport, scene, self._render_context)
        mujoco.mjr_readPixels(None, z_buffer, viewport, self._render_context)
        depth = np.where(z_buffer > 0, near * far / (near + z_buffer * (far - near)), 0)
        return depth[::-1]  # OpenGL's first row is the bottom of the image.
