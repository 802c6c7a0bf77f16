"""Git's credential helper, a GitHub App's tokens, and what `doctor` finds wrong with a login."""

import hashlib
import json
import re

import pytest

from executor.config.settings import RepoSettings
from executor.forge import open_forge
from executor.forge.logins import git_credentials
from executor.host.forge_doctor import forge_gaps
from executor.model.errors import AttemptError, ErrorKind
from executor.model.records import replace
from tests.support.follows import assert_merged, follow_of
from tests.support.gitea import BOT
from tests.support.github import GitHubWorld
from tests.support.github_state import Rules
from tests.support.programs import require
from tests.support.remote import filled_login, git

JOB = {"type": "implement", "repo": "app", "checks": ["true"], "branch": "work"}


@pytest.fixture
def github(tmp_path):
    with GitHubWorld(tmp_path / "github") as world:
        yield world


def settings_from(host, table):
    host.configure(table)
    return host.settings.repos["app"]


def gaps(host, table):
    return [gap.text for gap in forge_gaps(settings_from(host, table))]


def rights_in(texts):
    return re.findall(r"lacks `(.*?)`", "\n".join(texts))


def test_git_gets_the_token_for_the_forges_host_and_for_no_other(host, tmp_path):
    (file := tmp_path / "it's a token").write_text("made-up\n")
    repo = RepoSettings(url="git@forge.invalid:o/n", forge="gitea", forge_token_file=str(file))
    variables = git_credentials(repo, host.home)

    assert "made-up" not in json.dumps(variables)
    assert filled_login(variables, "https://forge.invalid/o/library.git")["password"] == "made-up"
    for other in ("https://other.invalid", "http://forge.invalid", "https://forge.invalid:8443"):
        assert filled_login(variables, f"{other}/o/n") == {}


def test_a_replaced_token_serves_a_private_submodule_and_lfs_and_is_stored_nowhere(
    host, make_gitea
):
    require("git-lfs")
    app, library = make_gitea(private=True), make_gitea({"lib": "private\n"}, private=True)
    modules = f'[submodule "library"]\npath = library\nurl = ../{library.name}.git\n'
    app.commit({".gitmodules": modules, ".gitattributes": "*.bin filter=lfs -text\n"})
    git(app.clone, "update-index", "--add", "--cacheinfo", f"160000,{library.head('main')},library")
    git(app.clone, "commit", "-qm", "Add the library")
    git(app.clone, "push", "-q", app.url, "HEAD:main")
    (host.user_home / ".gitconfig").write_text("[credential]\nhelper = store\n")
    app.token_file.write_text(old := app.server.new_token(BOT, "write:repository"))
    host.configure(app.table())
    host.start()
    wait = f"echo waiting; until [ -e '{host.folder}/go' ]; do sleep 0.05; done"
    job_id = host.submit(f"cp library/lib large.bin; {wait}", max_attempts=1, **JOB)
    host.await_output(job_id, "waiting\n")

    tokens = app.server.api("GET", f"/users/{BOT}/tokens", user=BOT)
    [id] = [each["id"] for each in tokens if old.endswith(each["token_last_eight"])]
    app.server.api("DELETE", f"/users/{BOT}/tokens/{id}", user=BOT)
    app.token_file.write_text(app.server.token)
    (host.folder / "go").touch()
    job = host.wait(job_id)

    assert job["state"] == "succeeded", job["error_message"]
    oid = hashlib.sha256(b"private\n").hexdigest()
    assert oid in app.read("work", "large.bin")
    assert list(app.server.folder.glob(f"**/lfs/{oid[:2]}/{oid[2:4]}/*"))
    assert not (host.user_home / ".git-credentials").exists()


def test_a_submodule_that_only_the_worker_names_is_not_fetched_with_the_token(host, make_gitea):
    app, other = make_gitea(), make_gitea(private=True)
    host.configure(app.table())
    script = f"""printf '[submodule "s"]\\npath = s\\nurl = ../{other.name}.git\\n' > .gitmodules
        mkdir s; git update-index --add --cacheinfo 160000,{other.head("main")},s
        git add .gitmodules; git commit -qm Add"""
    job = host.finish(script, max_attempts=1, **JOB)
    assert job["error_kind"] == "unfetchable"
    assert "could not read Username" in job["error_message"]


def test_an_app_takes_a_job_to_its_merge_on_one_token_and_no_sandbox_has_a_login(host, github):
    require("bwrap")
    host.configure(github.app_table(has_ci=False, approvals=0), sandbox="all")
    host.start()
    script = f"""env > seen; git config --list >> seen
        cat '{github.folder}/app.pem' '{host.home.app_tokens}'/* >> seen || true"""
    job_id = host.submit(script, until="merged", **JOB)
    assert_merged(host, follow_of(host, job_id))

    assert not re.search("ghs_|PRIVATE KEY|git_helper", github.remote.read("main", "seen"))
    assert len(github.repository.app_tokens) == 1
    assert [file.stat().st_mode & 0o077 for file in host.home.app_tokens.iterdir()] == [0]


def test_an_apps_token_is_renewed_before_it_ends_and_once_it_is_refused(host, github):
    repo, tokens = settings_from(host, github.app_table()), github.repository.app_tokens
    forge = open_forge(repo, host.home)
    github.repository.token_lifetime = 300
    forge.check_access()
    github.repository.token_lifetime = 3600
    login = filled_login(git_credentials(repo, host.home), github.repository.url)
    forge.check_access()
    assert list(tokens)[1:] == [login["password"]]
    assert login["username"] == "x-access-token"

    tokens.clear()
    forge.check_access()
    assert len(tokens) == 1


def test_an_app_that_cannot_log_in_says_why(host, github, tmp_path):
    repo = settings_from(host, github.app_table())
    github.repository.is_installed = False
    changes = {
        "is not installed on acme/widgets": {},
        "Check app_id": {"app_id": "8"},
        "must be the .pem file": {"key_file": github.token_file("write")},
        "cannot be read": {"key_file": str(tmp_path / "missing")},
    }
    for words, change in changes.items():
        with pytest.raises(AttemptError, match=words) as caught:
            list(forge_gaps(replace(repo, github_app=replace(repo.github_app, **change))))
        assert caught.value.kind is ErrorKind.FORGE_REFUSED


def test_each_permission_that_a_login_lacks_is_named_and_nothing_is_changed(host, github):
    table = github.table(forge_token_file=github.token_file("write", "fine-grained"))
    assert gaps(host, table) == gaps(host, github.app_table()) == []
    lacks = {
        ("contents", "read"): ["Contents: write"],
        ("pull_requests", "read"): ["Pull requests: write"],
        ("statuses", "none"): ["Commit statuses: read"],
        ("actions", "read"): ["Actions: write"],
        ("actions", "none"): ["Actions: read", "Actions: write"],
        ("issues", "none"): ["Issues: read"],
    }
    for (permission, level), named in lacks.items():
        github.repository.withheld = {permission: level}
        assert rights_in(gaps(host, table)) == named
    github.repository.withheld = {"checks": "none"}
    assert rights_in(gaps(host, github.app_table())) == ["Checks: read"]
    assert not github.repository.pulls


def test_a_merge_method_is_held_against_the_switches_and_both_kinds_of_rule(host, github):
    state, advice = github.repository, 'Set merge_method = "squash" or "rebase".'
    state.merge_methods.remove("merge")
    assert advice in gaps(host, github.table())[0]
    state.merge_methods.add("merge")
    for rules in (state.protections, state.rulesets):
        rules["main"] = Rules(linear=True)
        assert advice in gaps(host, github.table())[0]
        assert gaps(host, github.table(merge_method="squash")) == []
        rules.clear()


def test_doctor_names_what_gitea_would_refuse(host, gitea):
    assert gaps(host, gitea.table()) == []
    gitea.api("PATCH", "", {"has_pull_requests": True, "allow_merge_commits": False})
    gitea.protect(enable_merge_whitelist=True)
    gitea.token_file.write_text(gitea.server.new_token(BOT, "read:repository"))
    host.configure(gitea.table(labels=["robot"]))

    said = host.run("executor", "doctor", code=1).stdout

    assert rights_in([said]) == ["write:repository", "read:issue", "write:issue"]
    assert '"merge" is switched off for main' in said and "may not merge into main" in said
    assert "Let this key or token write" in said
    assert gitea.pulls() == []


def test_an_ssh_alias_is_named_with_the_forge_url_to_set(host, tmp_path, monkeypatch):
    (config := tmp_path / "ssh").write_text("Host github-Work\n  HostName github.com\n")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"{require('ssh')} -F '{config}'")
    table = '[repos.app]\nurl = "git@github-Work:o/n.git"\nforge = "github"\nforge_token_file = "t"'
    [gap] = gaps(host, table)
    assert "ssh alias for github.com" in gap and 'forge_url = "https://github.com"' in gap
