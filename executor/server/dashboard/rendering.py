"""This module renders the dashboard's templates, and gives them their filters and headers."""

import re
import shlex
import time
from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from executor import __version__
from executor.model.encoding import storable
from executor.model.job import Job
from executor.model.outcome import legible
from executor.model.quantities import format_duration
from executor.server.access import SUBMITTERS
from executor.server.dashboard import sessions
from executor.server.routing import Call

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]?"  # Colours and cursor moves.
    r"|\x1b[\]PX^_][^\x07\x1b\n]*"  # Titles and terminal links, up to their terminator.
    r"|\x1b[ -/]*[0-~]?"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_LINK = re.compile(r"""(https?://[^\s<>"'`\\]*[^\s<>"'`\\.,;:!?)\]}])""")
_DIFF_LINES = {"diff ": "file", "+++ ": "", "--- ": "", "@@": "hunk", "+": "added", "-": "removed"}


def render(template: str, status: int = 200, **values: Any) -> Response:
    """Renders a page. Names that are not UTF-8 are shown with `?`."""
    page = _templates.get_template(template).render({"token": None, "now": time.time()} | values)
    return HTMLResponse(storable(page), status, HEADERS)


def show(call: Call, template: str, status: int = 200, **values: Any) -> Response:
    """Renders a page for this caller, with the buttons that its role may press."""
    caller = {"token": call.token, "may_act": call.has_role(SUBMITTERS)}
    return render(template, status, form_key=sessions.form_key(call.request), **caller, **values)


def go_to(address: str) -> Response:
    """Redirects the browser."""
    return RedirectResponse(address, 303, HEADERS)


def plain(text: str) -> str:
    """Removes terminal codes and the characters that reorder text."""
    return _CODES.sub("", text)


def linked(text: str) -> Markup:
    """Escapes the text, and turns its http(s) addresses into links."""
    link = Markup('<a href="{0}" rel="noreferrer">{0}</a>')
    parts = enumerate(_LINK.split(plain(text)))  # The addresses are at the odd places.
    return Markup().join(link.format(part) if place % 2 else part for place, part in parts)


def headline(job: Job) -> str:
    """Returns one short line by which a person would recognise the job."""
    words = job.prompt or job.ticket or shlex.join(job.argv or []) or job.branch or ""
    return plain(words.strip()[:160]).partition("\n")[0] or job.type


def diff_class(line: str) -> str:
    """Returns the CSS class for a line of a patch."""
    return next((name for start, name in _DIFF_LINES.items() if line.startswith(start)), "")


def utc(moment: float, form: str = "%b %d, %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(form)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("executor.server.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["version"] = __version__
_templates.filters |= {f.__name__: f for f in (plain, legible, linked, headline, diff_class, utc)}
_templates.filters |= {
    "duration": lambda seconds: format_duration(seconds) if seconds >= 0.1 else "<0.1s",
    "dollars": "${:,.2f}".format,
    "number": "{:,}".format,
    "command": shlex.join,
}
