"""This module renders the dashboard's templates, and gives them their filters and headers."""

import re
import secrets
import shlex
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from executor import __version__
from executor.client.summary import account_of
from executor.model import headlines
from executor.model.advice import next_step
from executor.model.encoding import storable
from executor.model.job_type import Worker
from executor.model.outcome import legible
from executor.model.quantities import counted, format_duration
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
NOTICE_COOKIE = "executor_notice"
NOTICE_LIFETIME = 60

_OWN_ADDRESS = re.compile(r"/(?!/)[\w/?&=%+.*~:@,-]*", re.ASCII)
_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]?"  # Colours and cursor moves.
    r"|\x1b[\]PX^_][^\x07\x1b\n]*"  # Titles and terminal links, up to their terminator.
    r"|\x1b[ -/]*[0-~]?"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_LINK = re.compile(r"""(https?://[^\s<>"'`\\]*[^\s<>"'`\\.,;:!?)\]}])""")


def render(template: str, status: int = 200, **values: Any) -> Response:
    """Renders a page. Names that are not UTF-8 are shown with `?`."""
    common = {"token": None, "notice": "", "now": time.time()}
    page = templates.get_template(template).render(common | values)
    return HTMLResponse(storable(page), status, HEADERS)


def show(call: Call, template: str, status: int = 200, **values: Any) -> Response:
    """Renders a page for this caller, with the buttons that its role may press."""
    request, notice = call.request, call.request.cookies.get(NOTICE_COOKIE)
    common = {
        "token": call.token,
        "may_act": call.has_role(SUBMITTERS),
        "form_key": sessions.form_key(request),
        "once": secrets.token_hex(16),
        "here": f"{request.url.path}?{request.url.query}".rstrip("?"),
        "notice": unquote(notice or ""),
    }
    response = render(template, status, **common | values)
    if notice:
        response.delete_cookie(NOTICE_COOKIE)
    return response


def go_to(address: str) -> Response:
    """Redirects the browser."""
    return RedirectResponse(address, 303, HEADERS)


def own_address(address: str) -> str:
    """Returns an address that a browser sent if it is on this site, and else the first page's."""
    return address if _OWN_ADDRESS.fullmatch(address) else "/"


def with_notice(call: Call, response: Response, notice: str) -> Response:
    """Has the next page that this browser opens say what was done."""
    set_cookie(call, response, NOTICE_COOKIE, quote(notice), NOTICE_LIFETIME)
    return response


def set_cookie(call: Call, response: Response, name: str, value: str, seconds: int) -> None:
    """Sets a cookie that no script can read. With `lax`, a link in a chat opens its job."""
    secure = sessions.is_under_tls(call.request)
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")


def plain(text: str) -> str:
    """Removes terminal codes and the characters that reorder text."""
    return _CODES.sub("", text)


def linked(text: str) -> Markup:
    """Escapes the text, and turns its http(s) addresses into links."""
    link = Markup('<a href="{0}" rel="noreferrer">{0}</a>')
    parts = enumerate(_LINK.split(plain(text)))  # The addresses are at the odd places.
    return Markup().join(link.format(part) if place % 2 else part for place, part in parts)


def utc(moment: float, form: str = "%b %d, %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(form)


def in_zone(moment: float, zone: str) -> str:
    return f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%a, %b %d, %H:%M %Z}"


def roughly(seconds: float) -> str:
    """Writes a span of time in its largest unit."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return "under a minute"


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("executor.server.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"version": __version__, "Worker": Worker}
templates.filters |= {
    each.__name__: each
    for each in (
        *(plain, legible, linked, utc, in_zone, roughly, counted, next_step, account_of),
        *(headlines.title_of, headlines.repo_name, headlines.result_of, headlines.detail_of),
        *(headlines.change_of, headlines.proof_of, headlines.tally, headlines.dollars),
    )
}
templates.filters |= {
    "duration": lambda seconds: format_duration(seconds) if seconds >= 0.1 else "<0.1s",
    "number": "{:,}".format,
    "command": shlex.join,
}
