"""Collects the issues of one inspection."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import TcfmError
from ..issues import DatasetIssue, Severity

MAX_DAMAGE_REPORTS = 10
SEVERITY_ORDER = ("error", "warning", "note")


class IssueLog:
    """A list of issues to which read errors are added, so that the inspection can continue after them."""

    def __init__(self) -> None:
        self.issues: list[DatasetIssue] = []

    def add_issue(self, severity: Severity, kind: str, key: str, message: str) -> None:
        self.issues.append(DatasetIssue(severity, kind, key, message))

    def has_errors(self) -> bool:
        return any(issue.severity == "error" for issue in self.issues)

    def list_by_severity(self) -> list[DatasetIssue]:
        return sorted(self.issues, key=lambda issue: SEVERITY_ORDER.index(issue.severity))

    @contextmanager
    def catch_read_errors(self, key: str) -> Iterator[None]:
        """Record a `TcfmError` in the block as damage to `key`, and suppress it."""
        try:
            yield
        except TcfmError as error:
            reported_messages = [issue.message for issue in self.issues if issue.kind == "damaged"]
            if len(reported_messages) < MAX_DAMAGE_REPORTS and str(error) not in reported_messages:
                self.add_issue("error", "damaged", key, str(error))
