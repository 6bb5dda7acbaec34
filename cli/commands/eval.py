"""Measure a policy's success on unseen seeds, or its action error on unseen data. Writes result.json and report.html.

example: tcfm eval run=runs/pick-place episodes=50 out=runs/pick-place/eval
"""

from ...workflows.evaluate import EvalConfig, evaluate_policy

Config = EvalConfig


def run(config: EvalConfig) -> None:
    evaluate_policy(**vars(config))
