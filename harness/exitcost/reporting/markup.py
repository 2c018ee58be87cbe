"""Fills the HTML and Markdown templates, and escapes every value so that it stays text."""

import re
from collections.abc import Mapping

import jinja2
from markupsafe import Markup

from exitcost.reporting import tables


def markdown_text(text: object) -> str:
    """Escape the characters that Markdown would take for markup, unless the text is `safe`."""
    if isinstance(text, Markup):
        return text
    plain = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*|#]|\](?=[(\[:])|(?<!\w)_|_(?!\w)", r"\\\g<0>", plain)


def render(template: str, values: Mapping[str, object]) -> str:
    """Fill a template, whose path starts at the top of the exitcost package."""
    html = not template.endswith(".md.j2")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("exitcost", ""),
        undefined=jinja2.StrictUndefined,
        autoescape=html,
        finalize=None if html else markdown_text,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(values)


def markdown_table(table: tables.Table) -> str:
    """Return one table as Markdown, which users paste into an issue."""
    return render("reporting/templates/table.md.j2", {"table": table})
