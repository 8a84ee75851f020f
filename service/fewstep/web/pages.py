"""Reports: HTML pages that have no script, and need no other file."""

import base64
from pathlib import Path

import jinja2

_pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def fill(template: str, **values: object) -> str:
    return _pages.get_template(f"templates/{template}").render(values)


def address(content: bytes, kind: str) -> str:
    """Of a picture that lies inside the page."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
