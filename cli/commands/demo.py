"""Collect demonstrations, train a policy, evaluate it and write a report. A second call resumes.

example: tcfm demo task=drawer-open
"""

from ...workflows.demo import DemoConfig, run_demo

Config = DemoConfig


def run(config: DemoConfig) -> None:
    run_demo(**vars(config))
