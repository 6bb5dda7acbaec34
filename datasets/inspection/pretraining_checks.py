"""The checks that are fast enough to run before every training run."""

from ..analysis.action_lag import find_lag_issues
from ..analysis.sampling import count_sample_episodes
from ..issues import DatasetIssue
from ..training_data import Demonstrations
from .column_checks import ColumnChecks


def list_pretraining_issues(demonstrations: Demonstrations) -> list[DatasetIssue]:
    """Return the warnings about action lag, zero states and discontinuous rotations in the first episodes."""
    trajectories = demonstrations.get_recorded_trajectories()
    trajectories = trajectories[: count_sample_episodes([len(trajectory) for trajectory in trajectories])]
    states = [trajectory.state for trajectory in trajectories]
    actions = [trajectory.actions for trajectory in trajectories]
    issues = list(find_lag_issues(states, actions, action_key="action", declared_lag=None))
    for section, episodes in (("state", states), ("action", actions)):
        checks = ColumnChecks(section, key=section, column_count=episodes[0].shape[1])
        for episode_index, values in enumerate(episodes):
            checks.add_episode(episode_index, values)
        issues += checks.iter_issues()
    return [issue for issue in issues if issue.severity == "warning"]
