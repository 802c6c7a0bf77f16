"""A message and an answer travel through the server to the host that runs the job."""

from contextlib import closing

import requests

from executor.queue.store.opening import open_store
from tests.queue.cast import FakeHost
from tests.support.accounts import writes
from tests.support.agents import agent_table


def test_a_token_steers_and_answers_an_agent_on_another_machine(fleet, remote):
    script = f"""cat > prompt; grep -q Tabs prompt || {{ echo working; sleep 600; }}
                 grep -q Four prompt || {writes(status="blocked", question="How wide?")}"""
    fleet.tables = (
        agent_table("mine", argv=["sh", "-ec", script]) + f"[repos.app]\nurl = '{remote.url}'\n"
    )
    desk, host = fleet.desk(), fleet.machine("one")
    host.start()
    job_id = desk.submit(repo="app", branch="b", agent="mine", prompt="Work.")
    host.await_output(job_id, "working")
    desk.ctl("say", job_id, "Tabs.")
    assert desk.wait(job_id)["question"] == "How wide?"

    def answer(role, text):
        token = {"Authorization": f"Bearer {fleet.server.token(role, f'{role}{len(text)}')}"}
        body = {"id": job_id, "text": text}
        return requests.post(f"{fleet.server.url}/v1/answer", json=body, headers=token).status_code

    assert [answer("read", "Four."), answer("submit", " "), answer("submit", "Four.")] == [
        403,
        400,
        200,
    ]
    job = desk.wait(job_id)
    assert [attempt["error_kind"] for attempt in job["attempts"]] == ["steered", "question", None]
    assert [(m["sender"], m["heard_in"]) for m in job["messages"]] == [("desk", 2), ("submit5", 3)]
    assert remote.read("b", "prompt").count("Tabs.") == 1


def test_a_reviewer_in_any_hosts_settings_keeps_the_change_from_a_released_host(fleet, remote):
    fleet.tables = ""
    desk = fleet.desk()
    fleet.tables = f"[repos.app]\nurl = '{remote.url}'\nreviewer = 'codex'\n"
    fleet.machine("one").once()
    desk.submit("touch a", repo="app", branch="b")
    command = desk.submit("true", repo="app")
    with closing(open_store(fleet.server.settings)) as store:
        assert FakeHost(store, "old", released=True).claim_all() == [command]
