"""The database and webhooks: an outage is waited out, and what cannot pass fails at once."""

from contextlib import closing

import psutil
import pytest

from executor.queue.protocol import QueueError, QueueRefused
from executor.queue.store.opening import open_postgres
from executor.queue.store.store import Store
from tests.support.relay import Relay


def test_a_wrong_password_or_database_is_a_refusal_and_a_stopped_server_is_not(postgres):
    for url, cause in [
        (postgres.url(password="wrong"), "authentication failed"),
        (postgres.url("absent"), "does not exist"),
    ]:
        with pytest.raises(QueueRefused, match=cause):
            Store(open_postgres(url))
    postgres.stop()
    with pytest.raises(QueueError) as outage:
        Store(open_postgres(postgres.url()))
    assert not isinstance(outage.value, QueueRefused)


def test_a_frozen_database_is_given_up_on(postgres, monkeypatch):
    with closing(Store(open_postgres(postgres.fresh_database()))) as store:
        with pytest.raises(QueueError, match="no answer within"), store.transaction(True) as tx:
            backend = psutil.Process(tx.rows("SELECT pg_backend_pid()")[0][0])
            backend.suspend()
            try:
                with monkeypatch.context() as patch:
                    patch.setattr("executor.queue.db.postgres.LONGEST_SILENCE", 0.3)
                    tx.rows("SELECT 1")
            finally:
                backend.resume()
        store.check()


@pytest.mark.parametrize(("status", "then"), [(404, "giving up"), (429, "trying again")])
def test_a_webhook_is_tried_again_only_if_it_may_yet_pass(host, status, then):
    with Relay(None, lambda *_: (status, [], b"")) as hook:
        host.configure(f'[[notify]]\nurl = "{hook.url}"\nevents = ["failed"]\n')
        host.submit("false", max_attempts=1)
        assert f"notify[0]: HTTP {status}; {then}" in host.once().stderr
