from tests.support.agents import agent_table


def test_only_a_prompt_that_provably_went_unread_is_undelivered(host, remote):
    host.configure(agent_table("deaf", argv=["touch", "edit"]))
    job = {"repo": remote.url, "agent": "deaf", "max_attempts": 1}
    ids = [host.submit(prompt="word " * words, **job) for words in (1, 1, 1, 15_000)]
    host.once()
    assert [host.show(id)["error_kind"] for id in ids] == [None, None, None, "prompt_undelivered"]
