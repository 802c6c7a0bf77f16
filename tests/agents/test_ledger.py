import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.agents.claude.adapter import Claude
from executor.agents.ledger import Ledger
from executor.config.agents import AgentSettings
from executor.model.evidence import AgentRun

LONGEST = 1000
INIT = {"type": "system", "subtype": "init", "session_id": "s", "mcp_servers": []}
RESULT = {
    "type": "result",
    "subtype": "success",
    "is_error": False,
    "num_turns": 1,
    "result": "déjà vu",
    "usage": {"input_tokens": 7, "output_tokens": 3},
    "model_usage_since_last_result": {"m": {"costUSD": 0.25}},
}


def message(role, **block):
    return {"type": role, "message": {"content": [block]}}


def tasks(*ids):
    live = [{"task_id": id, "description": id} for id in ids]
    return {"type": "system", "subtype": "background_tasks_changed", "tasks": live}


CALL = message("assistant", type="tool_use", id="t", name="Bash", input={"command": "ls"})
RETURN = message("user", type="tool_result", tool_use_id="t", content="ünï")
STORIES = [
    ([INIT, CALL, RETURN, RESULT], None, 0.25),
    ([INIT, tasks("a"), RESULT, tasks(), INIT, RESULT], None, 0.5),
    ([INIT, tasks("watcher"), RESULT], None, 0.25),
    ([INIT, tasks("a"), RESULT], "work_pending", 0.25),
    ([INIT, RESULT | {"is_error": True}], "agent_error", 0.25),
    ([INIT, RESULT | {"num_turns": 0}], "prompt_undelivered", 0.25),
    ([INIT, RESULT | {"result": "x" * LONGEST}], "stream_unreadable", None),
]
NOISE = st.one_of(
    st.just(b'{"type": "from_the_future", "result": []}'),
    st.just(b'{"type": "result"}'),
    st.just(b"[" * (LONGEST - 1)),
    st.integers(LONGEST + 1, 5 * LONGEST).map(lambda size: json.dumps(RESULT).encode().ljust(size)),
    st.binary(max_size=30),
)


def new_ledger():
    run = AgentRun(name="claude", kind="claude", program="", version=None, home="")
    return Ledger(Claude(AgentSettings()), run, ["watch*"], longest_line=LONGEST)


@pytest.mark.parametrize(("story", "kind", "cost"), STORIES)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_neither_chunking_nor_noise_changes_the_verdict(story, kind, cost, data):
    lines = [json.dumps(event, ensure_ascii=False).encode() for event in story]
    for noise in data.draw(st.lists(NOISE, max_size=5)):
        lines.insert(data.draw(st.integers(0, len(lines))), noise)
    stream = b"\n".join(lines) + b"\n"
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=50)))
    ledger = new_ledger()

    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        list(ledger.feed(stream[start:end]))

    verdict = ledger.verdict()
    assert (verdict and verdict.kind, ledger.run.cost_usd) == (kind, cost)


def test_memory_is_bounded_by_neither_an_endless_line_nor_endless_calls():
    ledger = new_ledger()
    tracemalloc.start()
    for _ in range(500):
        list(ledger.feed(b"x" * 65536))
    for n in range(20_000):
        call = message(
            "assistant", type="tool_use", id=str(n), name="B", input={"command": "l" * 500}
        )
        list(ledger.feed(b"\n" + json.dumps(call).encode()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 2**20
    assert ledger.run.tool_calls == 19_999
