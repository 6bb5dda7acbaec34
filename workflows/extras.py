"""Maps a missing module to the optional dependency group (extra) that installs it."""

import shlex
import sys

MODULES_BY_EXTRA = {
    "train": ("torch", "safetensors", "tensorboard", "onnx", "onnxscript"),
    "onnx": ("onnxruntime",),
    "sim": ("gymnasium", "metaworld", "mujoco"),
    "robosuite": ("robosuite",),
    "data": ("h5py", "pyarrow", "av"),
    "cameras": ("cv2", "open3d"),
    "rerun": ("rerun",),
    "remote": ("websockets", "msgpack"),
    "franka": ("franky",),
    "spot": ("bosdyn", "grpc"),
    "realsense": ("pyrealsense2",),
    "spacemouse": ("pyspacemouse",),
    "robot-sim": ("franky_sim", "trustme"),
    "cluster": ("joblib", "submitit"),
    "report": ("jinja2", "matplotlib", "PIL"),
}
# A command that needs several extras names them all at once.
EXTRAS_BY_COMMAND = {
    "demo": ("sim", "train"),
    "bench": ("sim", "train"),
}


def get_install_advice(error: ModuleNotFoundError, command_name: str = "") -> str | None:
    """Return a message with the command that installs the missing module, or None if no extra provides it."""
    package_name = (error.name or "").partition(".")[0]
    for extra, package_names in MODULES_BY_EXTRA.items():
        if package_name in package_names:
            extras = ",".join(sorted({extra, *EXTRAS_BY_COMMAND.get(command_name, ())}))
            return f'{error.name} is not installed. Run: {shlex.quote(sys.executable)} -m pip install "tcfm[{extras}]"'
    return None
