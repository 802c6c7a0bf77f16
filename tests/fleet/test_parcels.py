"""Artifacts and large patches reach the server, beside everything else that a host has to say."""

import json
import os
import threading
from contextlib import closing

import pytest

from executor.config.home import Home
from executor.model.exchange import ParcelPiece
from executor.model.outcome import LARGEST_PATCH, is_cut
from executor.queue.parcel import ARTIFACTS_SENT
from executor.queue.store import logs, parcels
from executor.queue.store.opening import open_store
from tests.queue.cast import FakeHost, job
from tests.support.relay import Relay
from tests.support.server import Server


@pytest.fixture
def store(fleet):
    with closing(open_store(fleet.server.settings)) as store:
        yield store


def received(store, server, job_id):
    """The content of each item by its name, with None for one that the server lacks."""
    home, attempt = Home(server.settings.home), store.get(job_id).attempts[-1]
    return {
        item.name: None if at is None else store.read(parcels.read, home, attempt, at, item.size)
        for item, at in store.read(parcels.contents, home, attempt)
    }


def test_artifacts_and_a_large_patch_arrive_whole_redacted_and_expire_with_the_log(
    fleet, store, remote, tmp_path
):
    (noise := tmp_path / "noise").write_bytes(os.urandom(2**20))
    fleet.tables = f'[repos.app]\nurl = "{remote.url}"\n'
    host, desk = fleet.machine("a"), fleet.desk()
    secret = host.settings.token
    (leak := tmp_path / "leak").write_text(f"key {secret}.")
    script = f"""seq 100000 > numbers; cd "$EXECUTOR_ARTIFACTS"; mkdir deep
        cp '{noise}' deep/noise; cp '{leak}' leak; touch empty; printf x > "$(printf 'caf\\351')"
        truncate -s {ARTIFACTS_SENT} huge"""
    job_id = desk.submit(script, type="implement", repo="app")
    host.once()

    assert desk.show(job_id)["state"] == "succeeded"
    found = received(store, fleet.server, job_id)
    patch, leaked = found.pop(None), found.pop("leak")
    assert found == {
        "deep/noise": noise.read_bytes(),
        "empty": b"",
        "caf\ufffd": b"x",
        "huge": None,
    }
    assert leaked.startswith(b"key ")
    assert secret.encode() not in leaked
    assert patch.endswith(b"+100000\n")
    assert len(patch) > LARGEST_PATCH
    assert is_cut(store.diff(job_id))
    with store.transaction(write=True) as tx:
        logs.expire(tx, 3600)
    assert received(store, fleet.server, job_id)
    with store.transaction(write=True) as tx:
        logs.expire(tx, 0)
    assert received(store, fleet.server, job_id) == {}


def test_each_attempts_patch_is_read_away_from_its_host(fleet, remote):
    fleet.tables = f'[repos.app]\nurl = "{remote.url}"\n'
    host, desk = fleet.machine("a"), fleet.desk()
    script = 'echo "try $EXECUTOR_ATTEMPT" > work; test "$EXECUTOR_ATTEMPT" = 2'
    job_id = desk.submit(script, type="implement", repo="app", max_attempts=2)
    host.start()
    assert desk.wait(job_id)["state"] == "succeeded"
    for number in (1, 2):
        assert desk.ctl("diff", job_id, "--attempt", number).stdout.endswith(f"+try {number}\n")


def test_other_jobs_are_reported_while_a_parcel_is_stuck_and_a_refused_one_is_given_up(
    fleet, store
):
    stuck, free = threading.Event(), threading.Event()

    def judge(_method, _path, send):
        if not json.loads(send.args[0]).get("parcels"):
            return send()
        stuck.set()
        free.wait(60)
        return 403, [], b"No."

    with Relay(fleet.server.url, judge) as relay:
        host, desk = fleet.machine("a", queue=relay.url), fleet.desk()
        slow = desk.submit('echo kept > "$EXECUTOR_ARTIFACTS/report"')
        host.start()
        try:
            assert stuck.wait(60)
            assert desk.wait(desk.submit("echo done"))["state"] == "succeeded"
            assert desk.show(slow)["state"] == "running"
        finally:
            free.set()
        assert desk.wait(slow)["state"] == "succeeded"
        host.close()
    assert received(store, fleet.server, slow) == {}
    assert f"artifacts of attempt {slow}.1 stays on this host" in host.supervisor_log


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_parcel_is_taken_up_again_and_only_from_its_own_host(database, request, tmp_path):
    url = request.getfixturevalue("postgres").fresh_database() if database == "postgres" else None
    with Server(tmp_path, url) as server, closing(open_store(server.settings)) as store:
        [job_id] = store.submit([job()])
        host, listed = FakeHost(store, "a"), b'[{"name":"a","size":4}]\n'
        lease = host.claim().lease

        def send(offset, data, host=host):
            piece = ParcelPiece(lease=lease, offset=offset, data=data)
            return host.exchange(parcels=[piece]).parcel_sizes.get(lease.token)

        assert send(0, listed, FakeHost(store, "other")) is None
        assert send(2**30, b"x") is None
        assert send(0, b'[{"name":"gone","size":9}]\n') == 27
        assert send(0, listed + b"12") == send(0, listed) == send(99, b"x") == len(listed) + 2
        assert received(store, server, job_id) == {"a": None}
        assert send(len(listed), b"1234") == len(listed) + 4
        assert received(store, server, job_id) == {"a": b"1234"}
