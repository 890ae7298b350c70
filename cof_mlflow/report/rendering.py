"""Fills the templates. Every value is escaped for its language, unless it is marked as our own markup."""

import functools
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from cof_mlflow.report.formats import markdown_text, percent


def render(template: str, **values: Any) -> str:
    return _environment(html=template.endswith(".html")).get_template(template).render(**values)


@functools.cache
def _environment(*, html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=html,
        finalize=None if html else _as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["percent"] = percent
    environment.filters["number"] = "{:,.0f}".format
    environment.globals["inline"] = lambda name: Markup(_source(name))
    return environment


def _source(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _as_markdown(value: Any) -> str:
    return str(value) if isinstance(value, Markup) else markdown_text(str(value))
