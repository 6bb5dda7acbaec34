"""Run a policy without torch, locally or from a server, and control robots with it."""

from pathlib import Path

from ..core.policy import Policy
from ..perception.constraint_files import ConstraintSource, read_constraints

# The backends are imported inside the functions, so that a robot computer needs only the extra that it uses.


def load_onnx(run: str | Path, threads: int = 1, provider: str = "cpu", constraints: ConstraintSource = None) -> Policy:
    """Load an exported policy on ONNX Runtime.

    Args:
        run: A run directory, or an `.onnx` file.
        threads: The number of CPU threads per inference.
        provider: `cpu`, `cuda` or `tensorrt`. The last two need `onnxruntime-gpu`.
        constraints: The constraints on the policy's motion, or a YAML file that defines them.
    """
    from .onnx_backend import load_exported_policy

    policy = load_exported_policy(Path(run).expanduser(), threads, provider)
    policy.card.warn_if_unfinished()
    policy.constrain(read_constraints(constraints))
    return policy


def connect(url: str, timeout: float = 1.0, constraints: ConstraintSource = None) -> Policy:
    """Connect to the policy that `tcfm serve` runs. The API key, if any, is read from TCFM_API_KEY.

    Args:
        url: The server's ws:// address.
        timeout: Seconds to wait for each action chunk.
        constraints: Constraints that apply in addition to the server's own.
    """
    from .serving.client import RemotePolicy

    policy = RemotePolicy(url, timeout, read_constraints(constraints))
    policy.card.warn_if_unfinished()
    return policy
