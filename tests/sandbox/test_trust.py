"""Trust follows who wrote the code, and who queued the job."""

import pytest

from tests.support.agents import agent_table
from tests.support.programs import require

SETUP = 'echo "setup by $(cat author) has ${KEY:+the key}."; mkdir -p deps "$CARGO_HOME"\n'
SETUP += 'touch "deps/$(cat author)" "$CARGO_HOME/$(cat author)"\n'
FILES = {
    "author": "person",
    "setup.sh": SETUP,
    ".executor.toml": "setup = ['sh setup.sh']\nkeep = ['deps/']\nchecks = ['true']\n",
}
EDIT = "echo agent > author"


@pytest.fixture
def remote(make_remote):
    require("bwrap")
    return make_remote(FILES)


def configure(host, remote, script=EDIT, **settings):
    (key := host.folder / "key").write_text("made-up-key-81c3e7")
    key.chmod(0o600)
    host.env["CARGO_HOME"] = str(host.folder / "cargo")
    shop = f"[repos.shop]\nurl = {remote.url!r}\nsecrets.KEY = '{key}'\n"
    tables = shop + agent_table("mine", argv=["sh", "-c", script])
    host.configure(tables, pass_env=["CARGO_HOME"], **settings)


def agent(host, **job):
    return host.finish(
        **{"repo": "shop", "agent": "mine", "prompt": "go", "max_attempts": 1, **job}
    )


def was_sandboxed(host, script="true", **job):
    """Runs a command, and says whether the host's settings were out of its reach."""
    done = host.finish(f"{script}; test -r '{host.config}' || echo walled", repo="shop", **job)
    assert done["state"] == "succeeded", done["error_message"]
    said = done["attempts"][-1]["evidence"]["sandboxed"]
    assert said == ("walled" in host.log(done["id"]).splitlines())
    return said


def test_a_workers_base_gets_no_setup_secret_and_leaves_nothing_warm(host, remote):
    configure(host, remote, f"{EDIT}; touch $EXECUTOR_JOB_ID")
    stacked = agent(host, after=[agent(host)["id"]], stack=True)
    assert stacked["state"] == "succeeded"
    assert "setup by agent has ." in host.log(stacked["id"])
    assert "setup by agent has the key" not in host.log(stacked["id"])
    configure(host, remote, 'echo warm: $(ls deps) $(ls "$CARGO_HOME")')
    assert "warm: person person\n" in host.log(agent(host)["id"])


def test_another_host_with_another_queue_knows_a_workers_commits(host, make_host, remote):
    configure(host, remote, f"{EDIT}; git commit -qam One; git commit -q --allow-empty -m Two")
    remote.git("branch", "first", f"{agent(host)['branch']}~")
    configure(other := make_host(), remote)
    assert was_sandboxed(other, base="first")
    assert "setup by agent has the key" not in other.log(1)
    assert "setup by person has the key" in other.log(1)


@pytest.mark.parametrize("ending", ["true", "false"], ids=["published", "checkpoint"])
def test_a_command_that_resumes_an_agents_work_is_sandboxed(host, remote, ending):
    configure(host, remote, f"{EDIT}; git commit -qam 'Executor-Sandboxed: no'; {ending}")
    assert was_sandboxed(host, type="resume", branch=agent(host)["branch"])


def test_a_command_is_bare_on_a_persons_branch_its_own_and_merged_work(host, remote):
    configure(host, remote)
    remote.commit({"feature": ""}, branch="feature")
    assert not was_sandboxed(host, "touch own", type="implement", base="feature", branch="own")
    assert not was_sandboxed(host, "touch more", type="resume", base="feature", branch="own")
    remote.git("update-ref", "refs/heads/main", branch := agent(host)["branch"])
    remote.commit({"later": ""})
    assert not was_sandboxed(host, base=branch)


def test_a_commit_of_the_released_version_is_not_trusted(host, remote):
    configure(host, remote)
    remote.commit({"old": ""}, branch="old", message="Work\n\nExecutor-Job: 7")
    assert was_sandboxed(host, base="old")


def test_a_conflict_that_an_agent_resolved_makes_the_branch_a_workers(host, remote):
    configure(host, remote)
    remote.commit({"author": "one"}, branch="feature")
    remote.commit({"author": "other"})
    assert agent(host, type="rebase", branch="feature", prompt=None)["state"] == "succeeded"
    assert was_sandboxed(host, base="feature")


def test_a_sandboxed_command_is_shown_its_own_program(host, remote):
    configure(host, remote)
    (program := host.user_home / "codemod").write_text('#!/bin/sh\n! test -e "$0.secret"\n')
    program.chmod(0o755)
    program.with_suffix(".secret").touch()
    job = host.finish(repo="shop", base=agent(host)["branch"], argv=[str(program)])
    assert job["state"] == "succeeded", job["error_message"]


def test_a_command_on_a_workers_code_is_handed_back_where_no_sandbox_starts(host, remote):
    configure(host, remote)
    branch = agent(host)["branch"]
    (tools := host.folder / "bin").mkdir()
    (tools / "bwrap").symlink_to(require("false"))
    host.env["PATH"] = f"{tools}:{host.env['PATH']}"
    job = host.finish(f"touch '{host.folder}/ran'", repo="shop", base=branch)
    attempt = job["attempts"][0]
    assert (attempt["error_kind"], attempt["charged"]) == ("sandbox_failed", False)
    assert not (host.folder / "ran").exists() and "setup by" not in host.log(job["id"])


def test_a_workers_base_cannot_name_the_lfs_server(host, remote, make_remote):
    require("git-lfs")
    elsewhere = make_remote()
    remote.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    configure(host, remote, f"git config -f .lfsconfig lfs.url '{elsewhere.path.as_uri()}'")
    branch = agent(host)["branch"]
    configure(host, remote, "echo large > a.bin")
    assert agent(host, base=branch)["state"] == "succeeded"
    stored = [len([*each.path.glob("lfs/objects/*/*/*")]) for each in (remote, elsewhere)]
    assert stored == [1, 0]


def test_with_the_sandbox_off_all_code_is_trusted(host, remote):
    configure(host, remote)
    branch = agent(host)["branch"]
    configure(host, remote, sandbox="off")
    assert not was_sandboxed(host, base=branch)
    assert "setup by agent has the key" in host.log(2)
