"""Fills the templates. Every value is escaped, and its control characters are written out, as in a table."""

import re
import time
from base64 import b64encode
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from extender.model.units import counted, show_amounts, show_duration, some
from extender.runtime.logs import plain
from extender.state.cluster import Cluster
from extender.web.drawing import CELL_STYLE, cell, free, percent, segments, short_title, show_amount, title

STATIC = Path(__file__).with_name("static")
# A file must stand alone, so the style is inline, and the Content-Security-Policy names it by its hash.
_STYLE = (STATIC / "style.css").read_text(encoding="utf-8") + CELL_STYLE
STYLE_HASH = f"sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}"
# These keep a report of the largest cluster small enough to send. The second is for a list within a list.
MOST_ROWS, MOST_SHOWN = 2000, 200


def link(path: str, /, **fields: object) -> str:
    given = (
        f"{quote(name)}={quote(str(value), errors='replace')}"
        for name, value in fields.items()
        if value is not None
    )
    return f"{path}?{'&'.join(given)}".removesuffix("?")


def _with_code(text: str) -> Markup:
    """Berth's advice has its commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(plain(text)))))


def _as_text(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _age(since: str, now: float | None) -> str:
    try:
        seconds = now and max(now - datetime.fromisoformat(since).timestamp(), 0)
    except (ValueError, OverflowError):
        seconds = None
    return f"since {since}" if seconds is None else f"for {show_duration(seconds)}"


def _moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_time))


_templates = Environment(
    loader=PackageLoader("extender.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "code": _with_code,
    "number": "{:,}".format,
    "money": "{:,.2f}".format,
    "amounts": show_amounts,
    "moment": _moment,
    "age": _age,
    "column": lambda resource: f">{title(resource)}",
    "sentence": lambda text: text[:1].upper() + text[1:],
}
_templates.globals |= {
    each.__name__: each
    for each in (link, counted, some, show_amount, segments, cell, free, percent, title, short_title)
}
_templates.globals |= {
    "style": Markup(_STYLE),
    "style_hash": STYLE_HASH,
    "most_rows": MOST_ROWS,
    "shown": MOST_SHOWN,
}


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, /, **context: Any) -> str:
    return _templates.get_template(template).render(context)


def document(template: str, cluster: Cluster, /, **context: Any) -> str:
    """One file that needs no server. Like a snapshot, it names no context, server or path."""
    taken = cluster.unix_time() if cluster.is_dated else None
    return render(template, served=False, command=None, fields={}, taken=taken, **context)


def article_of(html: str) -> str:
    """What a document holds, for the page to show. Text is escaped, so only the template has these tags."""
    return html[html.index("<article") : html.rindex("</article>") + len("</article>")]
