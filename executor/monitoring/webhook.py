"""This module posts an event to a webhook. No fault that it returns repeats the URL or secret."""

import hmac
import html
import json
import os
import time

from executor.config.settings import NotifySettings, webhook_url
from executor.http_request import Session, is_refusal, root_cause
from executor.model.errors import InputError, bounded
from executor.monitoring.events import Event, Refusal
from executor.process.clock import now
from executor.secrets.files import read_secret

TIMEOUT = 10.0
LONGEST_DETAIL = 590  # Slack takes 3,000 characters in a section, and an escape takes five.


def post(entry: NotifySettings, event: Event) -> str | None:
    """Posts an event and returns the fault, if any. The files are read anew each time."""
    body = json.dumps(_for_slack(event) | event).encode()
    try:
        url = entry.url or webhook_url(read_secret(entry.url_file or "", "The URL"))
        headers = {"Content-Type": "application/json", **_signature(entry, body)}
    except InputError as error:
        return str(error)
    except ValueError as error:
        return f"{entry.url_file}: {error}"
    deadline = now() + TIMEOUT
    try:
        with Session() as session:
            answer, _ = session.fetch("POST", url, deadline, tail=0, data=body, headers=headers)
    except OSError as error:
        return getattr(root_cause(error), "strerror", None) or type(error).__name__
    if is_refusal(answer.status_code):
        return Refusal(f"HTTP {answer.status_code}")
    return None if answer.status_code // 100 == 2 else f"HTTP {answer.status_code}"


def _for_slack(event: Event) -> Event:
    """Returns the fields that Slack shows. They are plain text, or it would link every address."""
    attention = (each["text"] for each in event.get("attention", ()))
    lines = (event["summary"], *attention, event.get("branch"), event["host"], event["message"])
    blocks = [_section("\n".join(filter(None, lines)))]
    if words := event.get("worker_summary"):
        blocks.append(_section(bounded(f"The worker says: {words}", LONGEST_DETAIL)))
    return {"text": event["summary"], "blocks": blocks}


def _section(text: str) -> Event:
    detail = html.escape(text[:LONGEST_DETAIL], quote=False)
    return {"type": "section", "text": {"type": "plain_text", "text": detail, "emoji": False}}


def _signature(entry: NotifySettings, body: bytes) -> dict[str, str]:
    if not entry.secret_file:
        return {}
    stamp = str(int(time.time()))
    key = os.fsencode(read_secret(entry.secret_file, "The secret").strip())
    digest = hmac.digest(key, f"{stamp}.".encode() + body, "sha256")
    return {"X-Executor-Timestamp": stamp, "X-Executor-Signature": f"sha256={digest.hex()}"}
