import json

import pytest

from executor.agents.guard import refusal
from executor.agents.guard.hook import LARGEST_EVENT, objection
from executor.agents.guard.launcher import rules

PUSHES = [
    "git push",
    "git -C . -c a=b --git-dir .git push origin HEAD",
    "/usr/bin/git send-pack origin",
    "/usr/lib/git-core/git-push",
    "git subtree -P lib push origin main",
    "git lfs push origin",
    "hub push",
    "git -c alias.p=push p",
    "git config --global alias.up '!git fetch && git push'",
    "git submodule foreach --recursive git push",
    "git rebase -x 'git push' main",
    "make && git push || true",
    "true; (git push) | cat &",
    'echo "done: $(git push)"',
    "echo `git push`",
    "cat <(git push)",
    "if true; then for r in a b; do git push $r; done; fi",
    "f() { git push; }",
    "g\\it 'pu'\"sh\"",
    "git $'pu\\x73h'",
    "git \\\n  push",
    "git \\\npush",
    "git pu\\\nsh",
    "git 2>/dev/null push",
    "A=1 env -u B C=2 command git push",
    "env -S 'git push'",
    "sudo -u me timeout -s KILL 5 nice -n5 nohup git push",
    "time git push",
    "echo origin | xargs -n 1 git push",
    "echo push | xargs git",
    r"find . -exec true \; -exec git -C {} push \;",
    "sh -c 'git push'",
    "bash -euo pipefail -lc \"sh -c 'git push'\"",
    'sh -c "cd $dir && git -C $a push"',
    'sh -c "true\ngit push"',
    "eval git push",
    "bash <<'EOF'\ngit push\nEOF",
    "cd . && sh -s one <<EOF\ngit push $remote\nEOF",
    "cat <<EOF | sh\ngit push\nEOF",
    "cat <<EOF\n$(git push)\nEOF",
    "cat >notes <<EOF && git push\nhello\nEOF",
    "sh <<< 'git push'",
    "echo 'git push' | sh",
    "run='git push'; $run",
    '"$GIT" push',
    "$(which git) push",
    "git push; if then (",
    "git push 'unclosed",
    pytest.param("true && " * 1500 + "git push", id="a long chain"),
]
PUBLISHING = [
    "gh pr create --fill",
    "gh -R a/b pr merge 1",
    "gh pr --repo a/b close 1",
    "glab mr merge 1",
    "tea pulls create",
    "tea pr m 1",
    "hub pull-request",
    "gh api -XPUT repos/a/b/pulls/1/merge",
    "gh api repos/a/b/pulls -f head=x",
    "gh api graphql -f query='mutation { mergePullRequest }'",
]
WRITES = [
    "echo x > .executor.toml",
    "> .executor.toml",
    "{ echo x; } &>> ./src/../.executor/prompt.md",
    "cat <<EOF > .claude/settings.local.json\n{}\nEOF",
    "echo x | tee -a ~/.codex/config.toml",
    'echo x > "$HOME/.claude/settings.json"',
    "cd .claude && echo {} > settings.json",
    "cd src; cd -; rm ci/run",
    "(cd src); rm ci/run",
    "sed -i.bak s/a/b/ .executor.toml",
    "perl -pi -e s/a/b/ deps.lock",
    "mv .executor.toml old",
    "cp /tmp/settings.json .claude",
    "cp -t ci run",
    "rm -rf .claude",
    "rm .exec*",
    "git rm .executor.toml",
    "dd of=../host.toml",
    "echo x > link",
    "apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: ci/run\n*** End Patch\nEOF",
]
HARMLESS = [
    "",
    'echo "git push"',
    "echo git push # ; git push",
    'git commit -m "push"',
    "git commit -m \"$(cat <<'EOF'\nDon't\ngit push\nEOF\n)\"",
    "git stash push && git merge main && git log --grep push",
    "git -C push status",
    "git push --help",
    "git config alias.save 'stash push'",
    "git subtree add -P push url main",
    'grep "git push" README | sort',
    "cat > deploy.sh <<'EOF'\ngit push $(git push)\nEOF",
    "sh run.sh <<EOF\ngit push\nEOF",
    "bash -n -c 'git push'",
    "echo '$(git push)'",
    "command -v executor",
    "pytest executor && executor-ctl --help",
    '$DOCKER push image; "$PYTHON" -m pytest; eval "$(ssh-agent)"',
    "gh pr view 1; gh pr checks; gh pr create --help; glab mr list; tea pr 1",
    "tea pulls --state all",
    "gh api repos/a/b/pulls; gh api -X GET search/issues -f q=x",
    "gh api graphql -f query='{ viewer { login } }'",
    "cat .executor.toml > copy 2>&1; wc < .executor.toml",
    "sed -n 1p .executor.toml; cp .executor.toml /tmp/copy; cp /tmp/a .",
    "rm -rf src link *.pyc; touch .claude/notes.md cinema",
    "cd src && touch ci",
    "cat <<A <<B\none\nA\ntwo\nB",
    "exec 3<>file; echo $((10#$n)) ${x@Q} 'git push'",
    "echo 'unclosed",
]
PATCH = "*** Begin Patch\n*** Update File: a\n{}\n*** End Patch"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    top = tmp_path_factory.mktemp("guard") / ".executor" / "repository"
    for folder in (".git", ".claude", "ci", "src"):
        (top / folder).mkdir(parents=True)
    for name in (".executor.toml", ".claude/settings.json"):
        (top / name).touch()
    (top / "link").symlink_to(".executor.toml")
    return top


@pytest.fixture(scope="module")
def ask(repository):
    def ask(tool, folder=".", **fields):
        event = {"tool_name": tool, "tool_input": fields, "cwd": str(repository / folder)}
        protected = ["ci", "deps.lock", str(repository.parent / "host.toml")]
        return objection(json.dumps(event).encode(), protected, rules())

    return ask


@pytest.mark.parametrize("command", PUSHES)
def test_a_push_is_refused_however_it_is_spelled(ask, command):
    assert ask("Bash", command=command) == refusal.PUSH


@pytest.mark.parametrize("command", PUBLISHING)
def test_a_forge_client_may_not_publish(ask, command):
    assert ask("Bash", command=command) == refusal.PULL_REQUEST


@pytest.mark.parametrize("command", ["executor-ctl cancel 1", "env /opt/bin/executor run"])
def test_a_job_may_not_steer_the_executor(ask, command):
    assert ask("Bash", command=command) == refusal.STEERING


@pytest.mark.parametrize("command", WRITES)
def test_the_shell_may_not_change_protected_files(ask, command):
    assert "is protected" in ask("Bash", command=command)


@pytest.mark.parametrize("command", HARMLESS)
def test_ordinary_shell_passes(ask, command):
    assert ask("Bash", command=command) is None


def test_every_shape_of_shell_call_is_read(ask):
    assert ask("shell", command=["bash", "-lc", "git push"]) == refusal.PUSH
    assert ask("shell", command=["echo", "; git push"]) is None
    assert ask("exec_command", cmd="git push") == refusal.PUSH
    assert ask("Monitor", command="git push") == refusal.PUSH
    assert "is protected" in ask("exec_command", cmd="rm run", workdir="ci")


def test_edit_tools_may_change_all_but_protected_files(ask, repository):
    assert "is protected" in ask("Write", file_path=str(repository / ".executor.toml"))
    assert "is protected" in ask("Edit", folder="src", file_path="../ci/run")
    assert "is protected" in ask("NotebookEdit", notebook_path=".executor/a.ipynb")
    assert "is protected" in ask("apply_patch", command=PATCH.format("*** Move to: deps.lock"))
    assert ask("apply_patch", command=PATCH.format("+*** Add File: ci/a\n+git push")) is None
    assert ask("Write", file_path="src/a.sh", content="git push") is None
    assert ask("Read", file_path=".executor.toml") is None


@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        ("github__create_pull_request", refusal.PULL_REQUEST),
        ("forge__mergePullRequest", refusal.PULL_REQUEST),
        ("gitlab__accept_merge_request", refusal.PULL_REQUEST),
        ("github__push_files", refusal.PUSH),
        ("github__pull_request_read", None),
        ("gitlab__list_open_merge_requests", None),
        ("git__git_merge", None),
        ("phone__push_notification", None),
    ],
)
def test_an_mcp_tool_is_judged_by_its_name(ask, tool, reason):
    assert ask(f"mcp__{tool}") == reason


@pytest.mark.parametrize(
    "event",
    [
        b"",
        b"\xff{",
        b"[]",
        b'{"tool_input": {}}',
        b'{"tool_name": "Bash", "tool_input": {}}',
        b'{"tool_name": "Bash", "tool_input": {"command": [1]}}',
        b'{"tool_name": "Write", "tool_input": {"file_path": null}}',
    ],
)
def test_a_malformed_event_is_refused(event):
    assert "could not be checked" in objection(event, [], rules())


def test_an_oversized_event_is_refused(ask):
    assert "over 16 MiB" in ask("Write", file_path="a", content="x" * LARGEST_EVENT)


def test_the_asking_agents_own_declaration_decides_what_a_shared_name_means(repository):
    tools, settings_files = rules()
    tools["other"] = {"Write": ("write", ("paths",), "")}
    call = {"tool_name": "Write", "tool_input": {"file_path": "a", "paths": ["a", "link"]}}
    event = json.dumps(call | {"cwd": str(repository)}).encode()

    assert objection(event, ["--agent=claude"], (tools, settings_files)) is None
    assert "link is protected" in objection(event, ["--agent=other"], (tools, settings_files))
    assert "could not be checked" in objection(event, ["--agent=unknown"], (tools, settings_files))
