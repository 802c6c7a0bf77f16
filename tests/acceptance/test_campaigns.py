"""One command takes a codemod to many repositories. `CAMPAIGN_REPOS` says how many."""

import json
import os
import shutil

import pytest

from tests.support.host import sh
from tests.support.remote import git

REPOS = int(os.environ.get("CAMPAIGN_REPOS", "10"))
CODEMOD = sh("sed -i s/old_name/new_name/ app.py")


@pytest.mark.timeout(120 + 5 * REPOS)
def test_a_codemod_changes_the_repositories_that_need_it_and_is_quiet_in_the_rest(
    host, make_remote, tmp_path
):
    kinds = {True: make_remote({"app.py": "old_name()\n"}), False: make_remote({"app.py": "x\n"})}
    needs = {f"r{number}": number % 10 >= 4 for number in range(REPOS)}
    for name, needed in needs.items():
        shutil.copytree(kinds[needed].path, tmp_path / name)
    host.configure("".join(f'[repos.{name}]\nurl = "{tmp_path / name}"\n' for name in needs))
    host.start()

    job = ["--all-repos", "--branch", "rename", "--check", "! grep old_name app.py"]
    done = host.ctl("submit", *job, "--wait", "--", *CODEMOD)

    assert done.stdout.split() == [str(number + 1) for number in range(REPOS)]
    for name, needed in needs.items():
        pushed = git(tmp_path / name, "show", "rename:app.py", check=False)
        assert pushed == ("new_name()" if needed else "")
    header, *rows, _, total = (table := host.ctl("batch", "batch-1").stdout).splitlines()
    assert header.split() == ["ID", "RESULT", "REPO", "CHANGE", "DETAIL"]
    assert [" ".join(row.split()[1:]) for row in rows] == [
        f"succeeded {name} 1 file +1 -1 rename" if needed else f"no change {name}"
        for name, needed in needs.items()
    ]
    changed = sum(needs.values())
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
