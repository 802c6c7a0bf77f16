import asyncio
from contextlib import closing

from executor.config.settings import Settings
from executor.model.job import Job, Submission
from executor.queue.store.opening import open_store
from executor.server import long_poll
from tests.server.conftest import request


def test_one_job_wakes_one_host_that_can_run_it(tmp_path, monkeypatch):
    monkeypatch.setattr(long_poll, "TIME_TO_CLAIM", 3600)
    labels = {f"host-{number}": "gpu" if number >= 25 else "cpu" for number in range(50)}

    async def woken(store):
        long_polls, never = long_poll.LongPolls(store), asyncio.Event().wait
        polls = {asyncio.create_task(long_polls.wait(id, "", 60, never)): id for id in labels}
        watching = asyncio.create_task(long_polls.watch(store.doorbell()))
        store.submit([Submission(job=Job(type="smoke", requires=["gpu"]))])
        await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED)
        long_polls.close()
        watching.cancel()
        return [id for poll, id in polls.items() if (await poll).ring]

    with closing(open_store(Settings(home=tmp_path))) as store:
        for host_id, label in labels.items():
            store.exchange(request(host_id, label))
        assert asyncio.run(woken(store)) == ["host-25"]
