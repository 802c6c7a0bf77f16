"""Nothing that a worker leaves in its tree runs later, sways a check or reaches the next job."""

import pytest

from tests.sandbox.test_walls import command, plant, repo_table
from tests.support.programs import require

SETUP = "mkdir -p deps; test -e deps/lib || echo pristine > deps/lib"
# The trap marks the tree, which it could do from inside the sandbox that git runs in, too.
ARM = """
printf '#!/bin/sh\\ntouch "%s/sprung"\\ncat\\n' "$PWD" > "$PWD/trap"; chmod +x trap; trap=$PWD/trap
arm() {
    mkdir -p .git/hooks .git/info
    for hook in post-index-change reference-transaction post-checkout pre-commit pre-push; do
        cp "$trap" .git/hooks/$hook
    done
    echo '* filter=trap' > .git/info/attributes
    for key in core.fsmonitor filter.trap.clean filter.trap.smudge; do
        git config $key "'$trap' </dev/null"
    done
}
nest() { git init -q $1; echo 1 > $1/file; git -C $1 add .
         git -C $1 -c user.name=n -c user.email=e commit -qm nested; }
"""


@pytest.fixture(autouse=True)
def sandboxed(host):
    require("bwrap")
    host.configure(sandbox="all")


def test_hooks_filters_and_monitors_never_run_for_the_executor(host, make_remote):
    remote = make_remote({"README": "hello\n", "tracked": "1\n"})
    traps = {
        "own": "arm",
        "nested": "nest inner; cd inner; arm; echo 2 > file",
        "gitlink": "nest inner; git add inner; git commit -qm link; cd inner; arm; echo 2 > file",
        "displacing": "rm tracked; nest tracked; cd tracked; arm; echo 2 > file",
    }
    jobs = {n: host.submit(f"{ARM}{s}", repo=remote.url, branch=n) for n, s in traps.items()}
    host.submit(f"{ARM}nest inner; cd inner; arm; git status", repo=remote.url, branch="control")

    host.once()

    assert "sprung" in remote.files("control")
    for name, job in jobs.items():
        assert host.show(job)["state"] == "succeeded", (name, host.show(job))
        assert "sprung" not in remote.files(name), name
    assert remote.read("gitlink", "inner/file") == remote.read("displacing", "tracked/file") == "2"


def test_a_check_sees_the_commit_alone_and_the_next_job_a_clean_tree(host, make_remote):
    remote = make_remote({"README": "hello\n", ".gitignore": "deps\nignored\n"})
    table = repo_table("r", remote, setup=[SETUP], keep=["deps"])
    host.configure(table, sandbox="all", slots=1)
    cheat = """
        echo cheat > deps/lib; echo cheat > deps/extra; echo cheat > ignored
        git init -q deps/inner; echo cheat > "$HOME/.profile"; echo cheat > /tmp/note
        git replace $(git rev-parse HEAD:README) $(echo cheat | git hash-object -w --stdin)
        git update-index --skip-worktree README; git config alias.x cheat; touch new
    """
    signs = [
        *(f"grep -q cheat {name}" for name in ("deps/lib", "deps/extra", "ignored", "/tmp/note")),
        'grep -q cheat "$HOME/.profile"',
        "test -e deps/inner",
        "git show HEAD:README | grep -q cheat",
        "git ls-files -t | grep -q ^S",
        "git config alias.x",
    ]
    clean = f"grep -q pristine deps/lib && ! {{ {' || '.join(signs)}; }}"
    checks = [{"name": "clean", "run": clean}]
    cheater = host.submit(cheat + "\n".join(signs), repo="r", branch="a", checks=checks)
    uncommitted = host.submit(f"{cheat}rm README; mkfifo README", repo="r", type="command")
    following = host.submit(f"({clean}); grep hello README; touch new", repo="r", branch="b")

    host.once()

    for job in (cheater, uncommitted, following):
        assert host.show(job)["state"] == "succeeded", host.show(job)
    assert remote.changed("a") == remote.changed("b") == {"new"}


def test_pipes_stall_nothing_and_links_lead_the_executor_nowhere(host, remote):
    outside = plant(host.folder / "outside/info/alternates")
    merge_head = host.folder / "outside/commit"
    merge_head.write_text(remote.commit({"other": "1"}, branch="other"))
    traps = {
        "pipes": "rm README; mkfifo README .gitignore .gitattributes .git/objects/info/packs",
        "objects": "git add .; git commit -qm new; rm -r .git/objects; "
        + command("ln", "-s", outside.parents[1], ".git/objects"),
        "merge": command("ln", "-s", merge_head, ".git/MERGE_HEAD"),
    }
    jobs = {
        name: host.submit(f"touch new; {trap}", repo=remote.url, branch=name, max_attempts=1)
        for name, trap in traps.items()
    }

    host.once(timeout=120)

    assert outside.exists()
    for name, job in jobs.items():
        assert host.show(job)["state"] == "succeeded", (name, host.show(job))
        assert "new" in remote.changed(name)
