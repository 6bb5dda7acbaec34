"""The steps that the suites share: running jobs in parallel, and writing results."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path

from ..core.run_directory import RESULT
from ..core.utils.atomic_io import write_bytes, write_json
from ..core.utils.parallel import open_worker_pool
from ..workflows.progress import track_progress

TABLE_FILE_NAME = "table.md"


def run_in_workers[Result](jobs: Sequence[Callable[[], Result]], worker_count: int, label: str) -> list[Result]:
    """Run picklable jobs in worker processes, and return their results in order. The first failure is raised."""
    with open_worker_pool(worker_count) as pool:
        futures = [pool.submit(job) for job in jobs]
        for future in track_progress(as_completed(futures), label, len(futures)):
            future.result()
    return [future.result() for future in futures]


def write_results(
    staging_directory: Path, summary: Mapping[str, object], table: str, plots: Mapping[str, bytes] | None = None
) -> None:
    """Write `result.json`, `table.md` and the PNG files in `plots`, which is keyed by file stem."""
    write_json(staging_directory / RESULT, summary)
    write_bytes(staging_directory / TABLE_FILE_NAME, table.encode())
    for name, image in (plots or {}).items():
        write_bytes(staging_directory / f"{name}.png", image)
