"""Summarizes a dataset, and checks it for faults."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import TcfmError, require, require_range
from ..core.utils.outputs import claim_file
from ..datasets.issues import DatasetIssue
from .data_options import DataOptions
from .extras import get_install_advice
from .options import build_config, option
from .progress import track_progress

if TYPE_CHECKING:
    from ..datasets.inspection.inspector import DatasetSummary
    from ..datasets.readers.base import DatasetReader

logger = logging.getLogger(__name__)

DEFAULT_REPORT_DIRECTORY = Path("runs/inspect")


@dataclass
class InspectConfig(DataOptions):
    json: bool = option("Print JSON instead of text, and write a page only if out= is given", False)
    out: Path | None = option("The HTML page to write. The default is runs/inspect/NAME.html", None)
    rerun: int | None = option("The index of an episode to open in Rerun", None)
    rrd: Path | None = option("Save the rerun= episode to this file, for a machine with no display", None)
    overwrite: bool = option("Replace an existing out= or rrd= file", False)

    def __post_init__(self) -> None:
        require(self.rrd is None or self.rerun is not None, "rrd= needs an episode, as in rerun=0.")
        if self.out and self.out.suffix.lower() not in (".html", ".htm"):
            self.out /= "report.html"


@dataclass(frozen=True)
class InspectionResult:
    """The findings about a dataset.

    Attributes:
        output_path: The HTML page. It is None for `json=True` without `out`.
        summary: The size, keys, suggested crop and `problems`. `summary.has_errors` is true if any problem is an error.
    """

    output_path: Path | None
    summary: DatasetSummary


class UnreadableDatasetError(TcfmError):
    """The dataset cannot be opened. `summary` holds the reason as its only problem."""

    summary: DatasetSummary


def inspect_dataset(**options: Any) -> InspectionResult:
    """Summarize a dataset and list its problems, as `tcfm inspect` does.

    A damaged dataset that can still be opened raises no error. Check `summary.has_errors` in the result.

    Args:
        **options: The fields of `InspectConfig`. `data` is required.

    Raises:
        UnreadableDatasetError: If the dataset cannot be opened.
    """
    config = build_config(InspectConfig, options)
    with claim_file(config.out, config.overwrite), claim_file(config.rrd, config.overwrite):
        return _run_inspection(config)


def _run_inspection(config: InspectConfig) -> InspectionResult:
    from ..datasets.inspection.inspector import DatasetInspector

    reader = _render_if_possible(_open_reader(config.data))
    require_range("rerun", config.rerun or 0, 0, max(0, len(reader.lengths) - 1))
    schema = config.resolve_schema(reader.declared_schema)
    inspector = DatasetInspector(reader, schema)
    summary = inspector.summary
    for _ in inspector if config.json else track_progress(inspector, "Inspect", summary.episodes):
        pass

    page_path = config.out
    if not config.json:
        logger.info("%s", _format_summary(summary))
        page_path = config.out or DEFAULT_REPORT_DIRECTORY / f"{config.data.resolve().name}.html"
    if page_path:
        from .reports.dataset import write_dataset_report

        write_dataset_report(page_path, inspector)
    if not config.json:
        logger.info("Page: %s", page_path)
    if config.rerun is not None and not summary.has_errors:
        from .reports.rerun_viewer import show_episode

        show_episode(reader, schema, config.rerun, config.rrd)
    return InspectionResult(output_path=page_path, summary=summary)


def _open_reader(dataset_path: Path) -> DatasetReader:
    from ..datasets.inspection.inspector import DatasetSummary
    from ..datasets.readers.registry import open_reader

    try:
        return open_reader(dataset_path)
    except TcfmError as error:
        issue = DatasetIssue(severity="error", kind="damaged", key="", message=str(error))
        unreadable_error = UnreadableDatasetError(str(error))
        unreadable_error.summary = DatasetSummary(
            path=str(dataset_path), layout="unknown", episodes=0, frames=0, problems=[issue]
        )
        raise unreadable_error from error


def _render_if_possible(reader: DatasetReader) -> DatasetReader:
    """Render a raw robosuite file. One that cannot be rendered is still summarized, with the reason as a warning."""
    from .rendering import render_observations

    try:
        return render_observations(reader)
    except TcfmError as error:
        reason = str(error)
    except ModuleNotFoundError as error:
        reason = get_install_advice(error) or str(error)
    message = f"The file holds simulator states only, and they cannot be rendered. {reason}"
    reader.problems.append(DatasetIssue(severity="warning", kind="states_only", key="states", message=message))
    return reader


def _format_summary(summary: DatasetSummary) -> str:
    rate = f" at {summary.rate_hz:g} Hz" if summary.rate_hz else ""
    lines = [f"{summary.path}: {summary.layout}, {summary.episodes} episodes, {summary.frames} frames{rate}"]
    lines += [f"  {key}: {shape}" for key, shape in summary.keys.items()]
    if summary.unused_keys:
        lines.append(f"  not used: {', '.join(summary.unused_keys)}")
    if crop := summary.suggested:
        workspace = str(crop.workspace).replace(" ", "")
        table_argument = "" if crop.table_height is None else f" table_height={crop.table_height}"
        lines.append(f"Suggested crop: 'workspace={workspace}'{table_argument}")
    lines += [str(issue) for issue in summary.problems] or ["No problems found."]
    return "\n".join(lines)
