"""Write RUN/policy.onnx: the whole sampler as one graph, which runs without torch.

example: tcfm export run=runs/pick-place
"""

from ...workflows.export import ExportConfig, export_policy

Config = ExportConfig


def run(config: ExportConfig) -> None:
    export_policy(**vars(config))
