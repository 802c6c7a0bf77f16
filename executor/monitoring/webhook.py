"""Post an event. No fault that is given back repeats the URL or the secret."""

import hmac
import html
import json
import time
from pathlib import Path

import requests

from executor.config.settings import NotifySettings, webhook_url
from executor.config.text_files import read_text
from executor.model.errors import InputError
from executor.monitoring.events import Event

TIMEOUT = 10.0
LONGEST_DETAIL = 590  # Slack takes 3,000 characters in a section, and an escape takes five.
LONGEST_FILE = 2**16


def post(entry: NotifySettings, event: Event) -> str | None:
    """Gives the fault, if any. The files are read each time, so they can be replaced."""
    body = json.dumps(_for_slack(event) | event).encode()
    try:
        url = entry.url or webhook_url(_read(entry.url_file or ""))
        headers = {"Content-Type": "application/json", **_signature(entry, body)}
    except InputError as error:
        return str(error)
    except ValueError as error:
        return f"{entry.url_file}: {error}"
    try:
        with requests.post(
            url, body, headers=headers, timeout=TIMEOUT, allow_redirects=False, stream=True
        ) as answer:
            return None if answer.status_code // 100 == 2 else f"HTTP {answer.status_code}"
    except (OSError, ValueError) as error:
        return type(error).__name__


def _for_slack(event: Event) -> Event:
    """Slack makes links even of bare addresses, except in plain text."""
    lines = (event["summary"], event.get("branch"), event["host"], event["message"])
    detail = html.escape("\n".join(filter(None, lines))[:LONGEST_DETAIL], quote=False)
    section = {"type": "section", "text": {"type": "plain_text", "text": detail, "emoji": False}}
    return {"text": event["summary"], "blocks": [section]}


def _signature(entry: NotifySettings, body: bytes) -> dict[str, str]:
    if not entry.secret_file:
        return {}
    stamp = str(int(time.time()))
    digest = hmac.digest(_read(entry.secret_file).encode(), f"{stamp}.".encode() + body, "sha256")
    return {"X-Executor-Timestamp": stamp, "X-Executor-Signature": f"sha256={digest.hex()}"}


def _read(file: str) -> str:
    if not (text := read_text(Path(file), LONGEST_FILE).strip()):
        raise InputError(f"{file}: is empty")
    return text
