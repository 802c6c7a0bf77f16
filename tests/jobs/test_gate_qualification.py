from tests.support.gitea import OUTSIDER

CHECK = '[[checks]]\nname = "tests"\nrun = "{}"\n'
DEFERRED = '[[checks]]\nname = "slow"\nrun = "false"\ndefer_to_ci = true\n'


def only_attempt(host, job_id):
    [attempt] = host.show(job_id)["attempts"]
    return attempt


def test_a_plain_remote_qualifies_only_if_setup_and_declared_checks_pass(host, make_remote):
    ready = make_remote(
        {
            ".gitignore": "built\n",
            ".executor.toml": 'setup = ["touch built"]\n' + CHECK.format("test -e built"),
        }
    )
    gaps = {
        "No checks are declared": "",
        "The check `tests`": CHECK.format("false"),
        "The setup command": 'setup = ["false"]\n' + CHECK.format("true"),
        "changed while the checks ran": CHECK.format("echo >> .executor.toml"),
        "Every check is deferred": DEFERRED,
    }
    good = host.submit(type="gate_qualification", repo=ready.url)
    bad = {
        gap: host.submit(type="gate_qualification", repo=make_remote({".executor.toml": text}).url)
        for gap, text in gaps.items()
    }

    host.once()

    assert host.show(good)["state"] == "succeeded", host.show(good)
    verification = only_attempt(host, good)["evidence"]["verification"]
    assert (verification["verdict"], verification["tested_head"]) == ("passed", ready.head("main"))
    for gap, job_id in bad.items():
        assert only_attempt(host, job_id)["error_kind"] == "not_qualified"
        assert gap in only_attempt(host, job_id)["error_message"]


def test_with_a_forge_the_token_must_work_and_the_named_ci_checks_exist(host, make_gitea, tmp_path):
    gitea = make_gitea({".executor.toml": CHECK.format("true") + DEFERRED})
    read_only = tmp_path / "read-only-token"
    read_only.write_text(gitea.server.new_token(OUTSIDER, "read:repository"))
    host.configure(gitea.table() + gitea.table("locked", forge_token_file=str(read_only)))
    gitea.protect(checks=["build*"])
    absent = host.submit(type="gate_qualification", repo="app")
    host.once()
    gitea.status(gitea.head("main"), "success", "build linux")
    gitea.status(gitea.head("main"), "pending", "slow")
    present = host.submit(type="gate_qualification", repo="app")
    locked = host.submit(type="gate_qualification", repo="locked")
    host.once()

    assert only_attempt(host, absent)["error_kind"] == "not_qualified"
    assert only_attempt(host, absent)["result"]["ci"]["missing"] == ["build*", "slow"]
    assert host.show(present)["state"] == "succeeded", host.show(present)
    assert only_attempt(host, locked)["error_kind"] == "not_qualified"
    assert "token" in only_attempt(host, locked)["error_message"]
