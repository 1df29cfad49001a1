"""Renders the Jinja templates in this directory, with autoescaping."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension


class _JoinLines(Extension):
    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return "".join(line.strip() for line in source.splitlines())


_environment = Environment(
    loader=PackageLoader("hailo_lab.display", ""),
    autoescape=True,
    undefined=StrictUndefined,
    extensions=[_JoinLines],
    auto_reload=False,
)


def render_template(template: str, **values: Any) -> str:
    """Render `template` as one line, since a Markdown renderer parses the text after a blank line as markup."""
    return _environment.get_template(template).render(values).replace("\r", "&#13;").replace("\n", "&#10;")
