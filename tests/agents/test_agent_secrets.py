import json

from tests.support.host import sh


def test_an_agents_key_is_redacted_when_its_other_stream_cuts_in(host, remote):
    script = 'printf made-up-; echo between >&2; echo key-0042; printf "%s%495s" "$MY_KEY" end >&2'
    argv = json.dumps(sh(f"{script}; false"))
    host.configure(f'[agents.own]\nargv = {argv}\nenv = {{ MY_KEY = "made-up-key-0042" }}')

    job = host.finish(agent="own", repo=remote.url, branch="b", prompt="Work.", max_attempts=1)

    log = host.log(job["id"])
    assert log.count("[redacted]") == 2
    assert "042" not in log + job["error_message"]
