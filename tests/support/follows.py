"""Reading what a job with `until` has set off."""

from tests.support.waiting import until

# Keeps both sides of a conflict in the file `list`.
RESOLVE = "sed -i '/^[<=>]\\{7\\}/d; /^|\\{7\\}/d' list"
# Every name that a file in `uses` is called by must be defined.
CHECK = 'for f in uses/*; do test -e "defs/${f#uses/}" || exit 1; done'
LIBRARY = {".executor.toml": f"checks = [{CHECK!r}]\n", "defs/old": "", "defs/a": "", "uses/a": ""}


def follow_of(host, job_id):
    job = host.wait(job_id, 120)
    assert job["state"] == "succeeded", job["error_message"]
    [follow] = job["children"]
    return follow


def steps_of(host, follow):
    return [host.show(child) for child in host.show(follow)["children"]]


def await_waiting(host, follow, words):
    def is_waiting():
        job = host.show(follow)
        assert job["state"] in ("queued", "running"), job["error_message"]
        return words in (job["waiting_for"] or "")

    until(is_waiting, 120, f"job {follow} to wait for {words}")


def published(job):
    return job["attempts"][-1]["evidence"]["publication"]


def assert_merged(host, follow, timeout=180):
    job = host.wait(follow, timeout)
    assert job["state"] == "succeeded", job["error_message"]
