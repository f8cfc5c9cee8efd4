"""Turns a template into one file. Input text is escaped, and its control characters are spelled out."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kernlint._version import __version__
from kernlint.report.formats import brief_line, format_peak, format_roofline, format_share
from kernlint.report.html.links import address, finding_address
from kernlint.report.html.packs import packs
from kernlint.text import format_bytes, format_time, plural, printable, short_name

_STYLES = ("base", "tables", "findings", "overview", "charts", "plan", "source")
_SCRIPTS = ("dom", "packs", "spots", "router", "tables", "controls")


def render_page(
    template: str, scripts: Sequence[str] = (), data: Iterable[Mapping[str, Any]] = (), **context: Any
) -> str:
    """The page is ASCII, so that it survives whatever encoding it is written in."""
    style = "".join(_static(f"{name}.css") for name in _STYLES)
    script = '"use strict";\n' + "".join(_static(f"{name}.js") for name in (*_SCRIPTS, *scripts))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    context |= {"packs": packs(data), "style": Markup(style), "script": Markup(script), "policy": policy}
    page = _environment().get_template(template).render(context, version=__version__)
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii")


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="ascii")


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _shown(value: Any) -> Any:
    return "unknown" if value is None else printable(value) if type(value) is str else value


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        bytes=format_bytes,
        time=format_time,
        roofline=format_roofline,
        peak=format_peak,
        brief=brief_line,
        share=format_share,
        plural=plural,
        short=lambda name: short_name(name, most=56, tail=16),
        at=lambda share: f"{share:.2%}",  # a position in a chart
    )
    environment.globals.update(format_bytes=format_bytes, format_time=format_time)
    environment.globals.update(address=address, finding_address=finding_address)
    environment.globals["parts"] = environment.get_template("parts.html").module
    return environment
