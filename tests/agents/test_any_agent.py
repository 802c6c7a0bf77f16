"""What holds for every agent, shown with agents of kind `command`."""

import json
import subprocess

from tests.support.processes import alive
from tests.support.programs import require
from tests.support.waiting import until


def agent(script, name="mine", **settings):
    lines = [f"argv = {json.dumps(['sh', '-ec', script])}"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    return f"[agents.{name}]\n" + "\n".join(lines) + "\n"


def test_the_prompt_states_the_terms_and_never_expands_the_users_text(host, make_remote):
    remote = make_remote(
        {
            "AGENTS.md": "Use tabs.",
            ".executor/prompts/implement.md": '{% extends "packaged/implement.md" %}'
            "{% block task %}{{ super() }}House rule {{ 6 * 7 }}.\n{% endblock %}",
        }
    )
    host.configure(agent("cat > prompt"))

    job = host.finish(
        repo=remote.url, branch="b", agent="mine", prompt="{{ 1 + 1 }}", checks=["ls"]
    )

    assert job["state"] == "succeeded"
    prompt = remote.read("b", "prompt")
    for part in (
        "{{ 1 + 1 }}",
        "House rule 42.",
        "Use tabs.",
        "`ls`",
        remote.head("main"),
        "about 5",
    ):
        assert part in prompt


def test_a_check_that_is_red_on_the_base_parks_the_job_but_the_jobs_own_does_not(host, make_remote):
    red = make_remote({".executor.toml": 'checks = ["test -f absent"]'})
    green = make_remote({".executor.toml": 'checks = ["! test -f edit"]'})
    plain = make_remote()
    host.configure(agent("date +%N >> edit"))
    task = {"agent": "mine", "prompt": "go"}
    ids = [host.submit(repo=r.url, **task) for r in (red, green)]
    ids.append(host.submit(repo=plain.url, checks=["test -f absent"], **task))

    host.once()

    endings = [(j["state"], j["error_kind"], len(j["attempts"])) for j in map(host.show, ids)]
    assert endings == [("parked", "base_red", 1), *[("failed", "check_failed", 3)] * 2]
    assert sum(host.log(ids[1], n).count("check on main:") for n in (1, 2, 3)) == 1


def test_no_more_than_max_concurrent_run_and_other_jobs_pass_them(host, remote):
    host.configure(agent("echo up; exec sleep 600", max_concurrent=2))
    ids = [host.submit(repo=remote.url, agent="mine", prompt="go") for _ in range(4)]
    host.start()
    for job_id in ids[:2]:
        host.await_output(job_id, "up")

    assert host.finish("true")["state"] == "succeeded"
    assert [host.show(job_id)["state"] for job_id in ids] == ["running"] * 2 + ["queued"] * 2


def test_a_usage_limit_pauses_the_agent_across_runs_until_the_operator_ends_it(host, remote):
    script = "[ $EXECUTOR_ATTEMPT != 1 ] || { echo out of quota; exit 1; }; touch edit"
    host.configure(agent(script, usage_limit_pattern="quota"))
    job_id = host.submit(repo=remote.url, agent="mine", prompt="go", max_attempts=1)

    host.once()
    assert "mine is paused until" in host.once().stderr
    [attempt] = host.show(job_id)["attempts"]
    assert (attempt["error_kind"], attempt["charged"]) == ("usage_limit", False)

    host.start()
    host.ctl("unpause")
    assert host.wait(job_id)["state"] == "succeeded"


def test_a_missing_agent_is_named_only_once_a_job_needs_it(host, remote):
    host.configure('[agents.mine]\nargv = ["no-such-agent"]\n')
    assert host.once().stderr == ""
    job_id = host.submit(repo=remote.url, agent="mine", prompt="go")

    assert "no-such-agent is not on the supervisor's PATH" in host.once().stderr
    assert host.show(job_id)["attempts"] == []


def test_what_an_agent_does_not_declare_is_refused_before_launch(host, remote):
    host.configure(agent("touch edit"))
    wishes = [
        {"model": "m"},
        {"posture": "read_only"},
        {"optional_watchers": ["x"]},
        {"max_cost": 1},
    ]
    ids = [host.submit(repo=remote.url, agent="mine", prompt="go", **wish) for wish in wishes]

    host.once()

    for job in map(host.show, ids):
        assert (job["state"], job["error_kind"]) == ("failed", "unsupported")
        assert [a["classification"] for a in job["attempts"]] == ["not_launched"]
    for field, value in (("agent", "nobody"), ("posture", "reckless")):
        refused = host.ctl(
            "submit", "--repo", remote.url, "--prompt", "go", f"--{field}", value, code=2
        )
        assert f"{field}: " in refused.stderr


def test_a_spec_review_forwards_a_valid_verdict_and_fails_without_one(host, remote):
    scripts = [
        """touch edit
        echo '{"verdict": "revise", "findings": ["Vague."]}' > "$EXECUTOR_RESULT_FILE" """,
        """echo '{"verdict": "maybe"}' > "$EXECUTOR_RESULT_FILE" """,
        'ln -s /etc/passwd "$EXECUTOR_RESULT_FILE"',
        "true",
    ]
    job = {"type": "spec_review", "repo": remote.url, "prompt": "A spec", "max_attempts": 1}
    ids = [host.submit(script, **job) for script in scripts]

    host.once()

    valid, *invalid = map(host.show, ids)
    assert valid["state"] == "succeeded"
    assert valid["attempts"][0]["result"] == {
        "verdict": "revise",
        "summary": "",
        "findings": ["Vague."],
    }
    assert [job["error_kind"] for job in invalid] == ["invalid_result"] * 3
    assert remote.git("branch", "--format=%(refname:short)") == "main"


def test_watch_tells_the_stream_in_words_and_logs_stays_raw(host):
    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls \x1b[2J"}}
    said = {"type": "text", "text": "Looking around."}
    line = json.dumps({"type": "assistant", "message": {"content": [said, call]}})
    job = host.finish(argv=["printf", "%s\nplain\n", line])

    assert host.ctl("watch", job["id"]).stdout.splitlines()[:3] == [
        "Looking around.",
        r"> Bash: ls \x1b[2J",
        "plain",
    ]
    assert host.ctl("logs", job["id"]).stdout == f"{line}\nplain\n"


def test_watch_opens_a_tmux_window_for_each_running_job(host, tmp_path_factory):
    require("tmux")
    host.env["TMUX_TMPDIR"] = str(tmp_path_factory.mktemp("t"))

    def tmux(*args):
        return subprocess.run(["tmux", *args], env=host.env, capture_output=True, text=True).stdout

    host.start()
    for job_id in [host.submit(f"echo hello {n}; exec sleep 600") for n in (1, 2)]:
        host.await_output(job_id, "hello")

    host.ctl("watch", "--tmux")

    until(lambda: "hello 2" in tmux("capture-pane", "-p", "-t", "executor:job-2"))
    assert tmux("list-windows", "-F", "#W").split() == ["job-1", "job-2"]
    server = int(tmux("display-message", "-p", "#{pid}"))
    host.ctl("cancel", 1, 2)
    until(lambda: not alive(server))
