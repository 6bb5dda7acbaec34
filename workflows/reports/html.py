"""Self-contained HTML pages, from the Jinja templates in this package."""

import base64
from pathlib import Path

import jinja2

from ...core.utils.atomic_io import write_bytes

TEMPLATE_DIRECTORY = Path(__file__).parent


def render(output_path: Path, template_name: str, **variables: object) -> None:
    """Render a template with `variables`, and write the page. Text is escaped, and images are embedded."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True)
    environment.filters["base64"] = _encode_base64
    page = environment.get_template(template_name).render(**variables)
    # A file name may contain surrogates, which UTF-8 cannot encode.
    write_bytes(output_path, page.encode(errors="replace"))


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
