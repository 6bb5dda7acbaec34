"""Logs the issues that reading or converting a dataset has found."""

import logging
from collections.abc import Iterable

from ..datasets.issues import DatasetIssue

logger = logging.getLogger(__name__)


def log_dataset_issues(issues: Iterable[DatasetIssue]) -> None:
    """Log each issue at the level that matches its severity."""
    for issue in issues:
        if issue.severity == "error":
            logger.error("%s", issue.message)
        elif issue.severity == "warning":
            logger.warning("%s", issue.message)
        else:
            logger.info("%s", issue)
