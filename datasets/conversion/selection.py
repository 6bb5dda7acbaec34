"""Selects the episodes to convert."""

from ...core.errors import TcfmError, require, require_choice
from ..issues import DatasetIssue
from ..readers.base import DatasetReader

ALL_EPISODES = "all"
TRAINING_SUBSET = "train"


def select_episodes(
    reader: DatasetReader, filter_key: str | None, lag: int, keep_failed: bool
) -> tuple[list[int], list[DatasetIssue]]:
    """Select the episodes of the subset `filter_key` that are longer than `lag` and are not marked as failed.

    Failed episodes are selected too if `keep_failed` is true, or if there are no others.

    Returns:
        The sorted episode indices, and an issue for each group of omitted episodes.
    """
    subset, issues = select_subset(reader, filter_key)
    episode_indices = [index for index in sorted(subset) if reader.lengths[index] > abs(lag)]
    if not episode_indices:
        qualifier = " longer than the lag" if reader.lengths else ""
        raise TcfmError(f"{reader.path} has no episodes{qualifier}.")
    if short_count := len(subset) - len(episode_indices):
        message = f"{short_count} episodes are no longer than the lag, and are left out."
        issues.append(DatasetIssue("note", "short_episodes", "", message))

    failed_indices = reader.failed & subset
    if failed_indices.issuperset(episode_indices):
        message = "Every episode is marked as a failure, so a policy will learn to fail."
        issues.append(DatasetIssue("warning", "failed_episodes", "", message))
    elif failed_indices and not keep_failed:
        message = f"{len(failed_indices)} failed episodes are left out. `tcfm import keep_failed=true` keeps them."
        issues.append(DatasetIssue("note", "failed_episodes", "", message))
        episode_indices = [index for index in episode_indices if index not in failed_indices]
    return episode_indices, issues


def select_subset(reader: DatasetReader, filter_key: str | None) -> tuple[set[int], list[DatasetIssue]]:
    """Return the episode indices of a named subset, such as robomimic's `mask/train`, and a note on any default."""
    subsets = {ALL_EPISODES: set(range(len(reader.lengths)))} | reader.subsets
    selected_name = filter_key or (TRAINING_SUBSET if subsets.get(TRAINING_SUBSET) else ALL_EPISODES)
    require_choice("filter_key", selected_name, subsets)
    require(
        subsets[selected_name] or selected_name == ALL_EPISODES,
        f"filter_key={selected_name} selects no episode of {reader.path}.",
    )
    if filter_key or not reader.subsets:
        return subsets[selected_name], []
    choices = ", ".join(f"{subset_name} ({len(indices)})" for subset_name, indices in subsets.items())
    message = (
        f"filter_key={selected_name} selects {len(subsets[selected_name])} of {len(reader.lengths)} episodes. "
        f"The file's mask/ offers these values of `tcfm import filter_key=`: {choices}."
    )
    return subsets[selected_name], [DatasetIssue("note", "episode_mask", "mask", message)]
