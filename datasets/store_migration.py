"""Upgrades the index of an episode store that an earlier format version wrote.

The arrays are the same in every version.
"""

from pathlib import Path
from typing import Any

from ..core.errors import require

STORE_VERSION = 3
READABLE_VERSIONS = range(1, STORE_VERSION + 1)
# The temporary entries that writers of earlier versions left in a store when they were killed.
LEGACY_TEMPORARY_PATH_PATTERN = r"\.partial[.-].*"


def upgrade_store_index(index: dict[str, Any], store_path: Path) -> dict[str, Any]:
    """Return the `tcfm` attribute of the store at `store_path`, with every field of the current version.

    The `version` field is unchanged, so that the release that wrote a store can still open it after an append.
    """
    version = index.get("version")
    require(version in READABLE_VERSIONS, f"{store_path} has format version {version}. Upgrade tcfm to read it.")
    if version == STORE_VERSION:
        return index
    episodes = [{"failed": False} | episode for episode in index.get("episodes", ())]
    return {"extras": {}, "source_format": None} | index | {"episodes": episodes}
