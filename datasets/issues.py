"""The record of one finding about a dataset."""

from dataclasses import dataclass
from typing import Literal

type Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class DatasetIssue:
    """An error, a warning or a note about a dataset.

    Attributes:
        severity: An `error` prevents training. A `warning` may degrade the policy. A `note` needs no action.
        kind: A stable identifier for scripts, such as `lag`.
        key: The dataset key that the issue concerns, or an empty string.
        message: The description for the user.
    """

    severity: Severity
    kind: str
    key: str
    message: str

    def __str__(self) -> str:
        return f"{self.severity.capitalize()}: {self.message}"
