"""Serve a policy over openpi's websocket protocol. Beyond this machine, it needs a key in TCFM_API_KEY.

example: tcfm serve run=runs/cube-place
"""

from dataclasses import dataclass

from ...core.errors import require_range
from ...workflows.options import option
from ...workflows.runtimes import RuntimeOptions, open_policy


@dataclass
class Config(RuntimeOptions):
    host: str = option("The address to listen on", "127.0.0.1")
    port: int = option("The TCP port. 0 selects a free one", 8000)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("port", self.port, 0, 65_535)


def run(config: Config) -> None:
    from ...deploy.serving.server import make_server

    with open_policy(config) as policy, make_server(policy, config.host, config.port) as server:
        port = server.socket.getsockname()[1]
        print(f"Serving {config.run} at ws://{config.host}:{port}", flush=True)
        server.serve_forever()
