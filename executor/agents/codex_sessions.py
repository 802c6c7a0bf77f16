"""Codex's own record of a conversation, which has the token counts that its stream lacks."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from executor.agents.job_home import own_files, read_end

COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens")
SEARCHED = 16 * 2**20  # Of a record's end. The totals are written again after every answer.


def session_files(config: Path, conversation: str) -> list[Path]:
    records = own_files(config, "sessions/*/*/*/*.jsonl")
    return [path for path in records if conversation in path.name]


def tokens_in(usage: dict[str, Any]) -> Counter[str]:
    return Counter({name: int(usage.get(name, 0)) for name in COUNTS})


def tokens_so_far(config: Path, conversation: str) -> Counter[str]:
    """Over all the attempts that have had a part in the conversation."""
    total: Counter[str] = Counter()
    for path in session_files(config, conversation):
        with suppress(OSError):
            for line in read_end(path, SEARCHED).splitlines():
                if b'"total_token_usage"' in line:
                    with suppress(ValueError, LookupError, TypeError, AttributeError):
                        total = tokens_in(json.loads(line)["payload"]["info"]["total_token_usage"])
    return total
