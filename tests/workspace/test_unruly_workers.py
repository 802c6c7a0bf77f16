import ctypes
import os

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 24, 1, 2
COMMIT = 'c() { echo "$2" > "$1"; git add "$1"; git commit -qm "$1"; }\n'
CONFLICT = "git checkout -qb side; c README side; git checkout -q -; c README mine; c later 1\n"


def heed_file_modes():
    """Root would otherwise read whatever a worker locks."""
    for capability in (CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH):
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)


def interrupt(host, remote, branch, first, then="true"):
    script = f"""{COMMIT}if [ $EXECUTOR_ATTEMPT = 1 ]; then {first}\necho done$?; exit 1; fi
                 cat; git status; {then}"""
    return host.submit(script, repo=remote.url, branch=branch, max_attempts=2, resumable=True)


def test_no_damage_to_the_worktree_loses_an_edit(host, remote):
    damage = {
        "deleted": "rm -rf .git",
        "replaced": "rm -rf .git; echo nonsense > .git",
        "emptied": "rm -rf .git/objects/*",
        "headless": "echo nonsense > .git/HEAD",
        "misconfigured": "echo '[' > .git/config",
        "locked": "touch .git/index.lock .git/HEAD.lock",
        "hidden": "git update-index --assume-unchanged README",
        "nested": "git init -q dir; (cd dir; git add .)",
        "closed-folder": "chmod 0 dir",
        "closed-file": "chmod 0 dir/new",
        "closed-git": "chmod 0 .git .",
        "read-only": "touch dir/.env; chmod -R a-w .",
    }
    work = "c kept 1; echo edited > README; mkdir dir; echo 1 > dir/new; "
    jobs = {name: interrupt(host, remote, name, work + harm) for name, harm in damage.items()}

    host.once(preexec_fn=heed_file_modes)

    for name, job in jobs.items():
        assert "done0" in host.log(job), name
        assert host.show(job)["state"] == "succeeded", (name, host.show(job))
        assert remote.changed(name) == {"kept", "README", "dir/new"}, name


def test_a_worker_that_removes_its_worktree_does_not_wedge_the_job(host, remote):
    job = interrupt(host, remote, "b", 'rm -rf "$PWD"', "git checkout .; touch new")

    host.once()

    assert (host.show(job)["state"], remote.changed("b")) == ("succeeded", {"new"})


def test_a_half_done_rebase_is_undone_with_every_commit_and_edit_in_reach(host, remote):
    then = "git show set-aside/rebase:README | grep -x resolved"
    jobs = {
        way: interrupt(
            host,
            remote,
            way,
            f"{CONFLICT}git rebase --{way} side || echo resolved > README; touch new",
            then,
        )
        for way in ("merge", "apply")
    }

    host.once()

    for way, job in jobs.items():
        assert host.show(job)["state"] == "succeeded", host.show(job)
        assert (remote.changed(way), remote.read(way, "README")) == (
            {"README", "later", "new"},
            "mine",
        )
        assert "refs/set-aside/rebase" in host.log(job, 2)


def test_work_that_head_does_not_lead_to_is_set_aside_and_named(host, remote):
    cases = {
        "merge": (CONFLICT + "git merge side || touch new", "README", "side"),
        "stash": ("echo stashed > README; git stash", "README", "stashed"),
        "heads/away": ("c file mine; git checkout -q --detach origin/main", "file", "mine"),
        "autostash": (
            CONFLICT + "echo dirty > later; git rebase --autostash side || true",
            "later",
            "dirty",
        ),
    }
    jobs = {
        name: interrupt(
            host,
            remote,
            name.removeprefix("heads/"),
            first,
            f"git show set-aside/{name}:{path} | grep -x {text}; touch z",
        )
        for name, (first, path, text) in cases.items()
    }

    host.once()

    for name, job in jobs.items():
        assert host.show(job)["state"] == "succeeded", host.show(job)
        assert f"refs/set-aside/{name}" in host.log(job, 2)
    assert "new" in remote.changed("merge")


def test_a_clean_exit_in_the_middle_of_a_conflict_publishes_nothing(host, remote):
    on = {"repo": remote.url, "max_attempts": 1}
    jobs = {
        name: host.submit(f"{COMMIT}{CONFLICT}git {name} side || true", branch=name, **on)
        for name in ("merge", "rebase", "cherry-pick")
    }

    host.once()

    for name, job in jobs.items():
        assert f"a {name} half done" in host.show(job)["attempts"][0]["error_message"]
        assert remote.head(name) is None


def test_odd_file_names_survive_a_checkpoint(host, remote):
    names = ["-rf", "a b", "line\nbreak", "tab\t", '"quoted"', "*", ":(top)x", "é", "back\\slash"]
    touch = " ".join(f"'./{name}'" for name in names)
    interrupt(host, remote, "b", f"touch {touch} \"$(printf '\\377')\"")

    host.once()

    assert remote.changed("b") == {*names, os.fsdecode(b"\xff")}


def test_untracked_env_files_reach_no_worker_check_or_commit(host, make_remote, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / ".env").write_text("mine")
    policy = 'setup = ["touch .env.local"]'
    remote = make_remote({".env.example": "", ".gitignore": ".env.local", ".executor.toml": policy})
    script = f"""test ! -e .env.local; test -z "$(git status --porcelain)"
                 mkdir sub; touch .env sub/.env.prod; git add .env
                 ln -s {outside} link; ln -s {outside}/.env .env.link"""
    check = 'test "$(find . -name ".env*")" = ./.env.example'

    job = host.finish(script, repo=remote.url, branch="b", checks=[check], max_attempts=1)

    assert (job["state"], remote.changed("b")) == ("succeeded", {"link"})
    assert (outside / ".env").read_text() == "mine"


def test_a_reused_worktree_shows_nothing_of_the_last_job(host, make_remote):
    remote = make_remote({"README": "", ".gitignore": "junk"})
    host.configure(slots=1)
    litter = 'pwd; touch junk stray "$EXECUTOR_ARTIFACTS/a"; chmod +x README; git tag t; false'
    look = 'pwd; test -z "$(git status -s --ignored; git tag; ls "$EXECUTOR_ARTIFACTS")"'
    first, second = (host.submit(script, repo=remote.url) for script in (litter, look))

    host.once()

    assert host.show(second)["state"] == "succeeded"
    assert host.log(first).split("\n")[0] == host.log(second).split("\n")[0]
