"""One command takes a codemod to many repositories. `CAMPAIGN_REPOS` says how many."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.gitea import shared_server
from tests.support.host import sh
from tests.support.trackers import site_on

REPOS = int(os.environ.get("CAMPAIGN_REPOS", "5"))
CODEMOD = sh("if [ -e app.py ]; then sed -i s/old_name/new_name/ app.py; fi")
NEEDS_IT = {f"r{number}": number % 5 >= 2 for number in range(REPOS)}  # Four in ten do not.


@pytest.fixture(params=["github", "gitea"])
def sites(request, tmp_path):
    """Gives the repositories on one kind of forge, by name."""
    if request.param == "gitea":
        shared_server()  # Or each thread would start one.
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:

        def make(name):
            site = stack.enter_context(site_on(request.param, tmp_path / name))
            if NEEDS_IT[name]:
                site.remote.commit({"app.py": "old_name()\n"})
            return site

        yield dict(zip(NEEDS_IT, pool.map(make, NEEDS_IT), strict=True))


def repo_table(name, site):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in site.settings.items())
    return f"[repos.{name}]\n{''.join(lines)}"


def pull_url(site):
    if site.settings["forge"] == "gitea":
        return site.remote.pulls()[0]["html_url"]
    return f"{site.settings['forge_url']}/pull/1"


@pytest.mark.timeout(120 + 10 * REPOS)
def test_a_codemod_opens_a_pull_request_where_it_is_needed_and_is_quiet_in_the_rest(host, sites):
    host.configure("".join(repo_table(name, site) for name, site in sites.items()))
    host.start()

    job = ["--all-repos", "--branch", "rename", "--check", "! grep old_name app.py"]
    done = host.ctl("submit", *job, "--wait", "--", *CODEMOD)

    assert done.stdout.split() == [str(number + 1) for number in range(REPOS)]
    expected = []
    for name, site in sites.items():
        if NEEDS_IT[name]:
            assert site.pulls() == {"rename": 1}
            assert site.remote.read("rename", "app.py") == "new_name()"
            expected.append(f"succeeded {name} 1 file +1 -1 {pull_url(site)}")
        else:
            assert (site.pulls(), site.remote.git("branch", "--list", "rename")) == ({}, "")
            expected.append(f"no change {name}")
    header, *rows, _, total = (table := host.ctl("batch", "batch-1").stdout).splitlines()
    assert header.split() == ["ID", "RESULT", "REPO", "CHANGE", "DETAIL"]
    assert [" ".join(row.split()[1:]) for row in rows] == expected
    changed = sum(NEEDS_IT.values())
    assert total == f"batch-1: {REPOS} jobs: {changed} succeeded, {REPOS - changed} no change."
    assert table in done.stderr
    jobs = json.loads(host.ctl("list", "--batch", "batch-1", "--limit", 0, "--json").stdout)
    assert [(len(job["attempts"]), job["attention"]) for job in jobs] == [(1, [])] * REPOS


def test_a_batch_is_waited_for_mended_and_retried_as_one(host, make_remote):
    good, bad = make_remote({"app.py": "old_name()\n"}), make_remote({"other": "x\n"})
    host.configure(f'[repos.good]\nurl = "{good.url}"\n[repos.bad]\nurl = "{bad.url}"\n')
    job = ["--repo", "bad", "--repo", "good", "--branch", "b", "--max-attempts", 1]
    edit = sh(r"sed -i s/old/new/ app.py; printf '\0' > 'a é.bin'")
    host.ctl("submit", *job, "--batch", "rename it", "--", *edit)
    assert "queued" in host.ctl("wait", "--batch", "rename it", "--timeout", 0, code=124).stdout
    host.once()

    lines = host.ctl("wait", "--batch", "rename it", code=1).stdout.splitlines()
    assert [line.split()[:3] for line in lines[1:3]] == [
        ["2", "succeeded", "good"],
        ["1", "failed", "bad"],
    ]
    assert lines[-1] == "$ executor-ctl retry --batch 'rename it'"
    assert host.ctl("diff", 2, "--stat").stdout.splitlines() == [
        "binary  a é.bin",
        "+1 -1   app.py",
        "2 files +1 -1",
    ]

    bad.commit({"app.py": "old\n"})
    assert "Queued 1 job" in host.ctl("retry", "--batch", "rename it").stderr
    host.ctl("cancel", "--batch", "rename it")
    listed = json.loads(host.ctl("list", "--repo", bad.url, "--json").stdout)
    assert [(job["id"], job["state"]) for job in listed] == [(1, "cancelled")]
