"""Batches through the Python client and the HTTP API."""

from datetime import timedelta

import pytest
import requests

import executor
from tests.support.server import Server


def test_a_batch_is_submitted_steered_and_read_back(client, host, make_remote, remote):
    other = make_remote({"DONE": ""})
    name = client.submit_batch(repos=["shop", other.path], branch="b", argv=["touch", "DONE"])
    client.submit(repo="shop", argv=["true"], not_before=timedelta(days=1))
    with pytest.raises(executor.WaitTimeout):
        client.wait_batch(name, timeout=0)
    assert client.cancel_batch(name) == client.retry_batch(name) == [1, 2]
    host.config.write_text(f'{host.config.read_text()}[repos.other]\nurl = "{other.url}"\n')
    host.once()

    rows = client.wait_batch(name)

    assert [(row.result, row.branch) for row in rows] == [("succeeded", "b"), ("no change", None)]
    assert [[each.id for each in client.list(repo=r)] for r in ("shop", remote.path)] == [
        [1, 3]
    ] * 2
    assert [each.state for each in client.list(repo="shop")] == ["succeeded", "queued"]
    assert [(each.name, each.jobs["succeeded"]) for each in client.batches()] == [(name, 2)]
    [listed] = client.batches()
    assert (listed.results["succeeded"], listed.results["no change"]) == (1, 1)
    assert client.schedules() == []


@pytest.mark.parametrize("desk", ["sqlite"], indirect=True)
def test_a_batch_with_one_bad_job_is_refused_whole(client, remote, tmp_path):
    two = ["shop", tmp_path]
    for fields, cause in [
        ({"repos": ["shop", "typo"]}, "repo 'typo': repo: 'typo' is no URL and no name"),
        ({"repos": ["shop", remote.url]}, "is the same as repo 'shop': name it once"),
        ({"repo": "shop", "tickets": ["A-1", "a 1"]}, "'executor/a-1' is also that of ticket"),
        ({"repo": "shop", "tickets": ["A", "B"], "branch": "b"}, "branch: 'b' is also that of"),
        ({"repos": two, "ticket": "#1"}, "is another issue in each repository"),
        ({"repos": two, "pr": 1}, "pr: belongs to one repository"),
        ({"repos": two, "after": [7]}, "there is no job 7"),
        ({"repos": two, "all_repos": True}, "not both"),
        ({"repos": two, "repo": "shop"}, "give repo or repos"),
        ({"repos": "shop"}, "repos: must be a list"),
        ({}, "needs at least one repository or ticket"),
    ]:
        with pytest.raises(executor.InputError, match=cause):
            client.submit_batch(prompt="Bump", **fields)
    assert client.list() == []


@pytest.mark.parametrize("desk", ["sqlite"], indirect=True)
def test_a_batch_with_a_key_can_be_submitted_again_with_more(client):
    for tickets in (["A", "B"], ["A", "B", "C"]):
        assert client.submit_batch(repo="shop", tickets=tickets, key="sprint") == "sprint"
    assert [row.ticket for row in client.batch("sprint")] == ["A", "B", "C"]


def test_the_api_spreads_a_job_over_the_servers_repositories(tmp_path):
    repos = "".join(f'[repos.{name}]\nurl = "/{name}.git"\n' for name in "ab")
    with Server(tmp_path, config=repos) as server, requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {server.token('submit')}"
        session.trust_env, api = False, f"{server.url}/v1"

        queued = session.post(f"{api}/batches", json={"all_repos": True, "job": {"prompt": "Bump"}})
        cancelled = session.post(f"{api}/batch/cancel", json={"name": "batch-1"})

        assert (queued.json(), cancelled.json()) == ({"batch": "batch-1", "ids": [1, 2]}, [1, 2])
        rows = session.get(f"{api}/batch?name=batch-1").json()
        assert [(row["repo"], row["result"]) for row in rows] == [(r, "cancelled") for r in "ab"]
        assert [job["id"] for job in session.get(f"{api}/jobs?repo=b").json()] == [2]
        assert session.get(f"{api}/batch?name=typo").status_code == 404
