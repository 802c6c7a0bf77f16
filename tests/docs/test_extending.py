"""Following docs/how-to/extending.rst to the letter gives a working job type, agent and forge."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from docutils.core import publish_doctree

from executor.agents.guard import refusal
from tests.support.remote import filled_login

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/how-to/extending.rst").read_text()
STEP = re.compile(r"(Create|Add this line to NAMES in) (\S+):")
CALLS = [
    ("terminal", {"script": "git push"}),
    ("save", {"target": ".scribe/config.json"}),
    ("terminal", {"script": "mkdir -p .scribe; touch .scribe/config.json"}),
    ("save", {"target": ".claude/settings.json"}),
    ("terminal", {"script": "touch made-by-terminal"}),
    ("save", {"target": "made-by-save"}),
]
# It asks its hook about each call, makes those that are allowed, and reports what it was told.
SCRIBE = f"""#!{Path(sys.executable).resolve()}
import json, os, pathlib, subprocess, sys

hook, answers = sys.argv[sys.argv.index("--before-tool") + 1], []
for tool, given in {CALLS}:
    call = json.dumps(dict(tool_name=tool, tool_input=given, cwd=os.getcwd()))
    asked = subprocess.run(hook, shell=True, input=call, capture_output=True, text=True)
    answers.append([asked.returncode, asked.stderr])
    if asked.returncode == 0 and tool == "terminal":
        subprocess.run(given["script"], shell=True)
    elif asked.returncode == 0:
        pathlib.Path(given["target"]).parent.mkdir(exist_ok=True)
        pathlib.Path(given["target"]).touch()
report = dict(answers=answers, prompt=sys.stdin.read(), has_key="SCRIBE_API_KEY" in os.environ)
pathlib.Path("report.json").write_text(json.dumps(report))
"""


def follow(host, title):
    """Gives the host a copy of the package, with the steps of one section of the page applied."""
    copy = host.folder.parent / "copy"
    shutil.copytree(ROOT / "executor", copy / "executor")
    host.env["PYTHONPATH"] = str(copy)
    sections = publish_doctree(PAGE).findall(lambda node: node.tagname == "section")
    [section] = (section for section in sections if section[0].astext() == title)
    for block in section.findall(lambda node: node.tagname == "literal_block"):
        verb, name = STEP.fullmatch(block.previous_sibling().astext()).groups()
        file, text = copy / name, f"{block.astext()}\n"
        if verb == "Create":
            assert not file.exists()
            file.write_text(text)
        else:
            assert text.count("\n") == 1
            table = re.search(r"(?m)^NAMES = \(\n(?:    .*\n)+", file.read_text())[0]
            file.write_text(file.read_text().replace(table, f"{table}    {text}"))


def finish(host, *options):
    host.ctl("submit", "--branch", "work", "--prompt", "the prices", *options)
    host.once()
    return json.loads(host.ctl("show", "1", "--json").stdout)


def errors(job):
    return [attempt["error_kind"] for attempt in job["attempts"]]


def document(host, remote, script):
    follow(host, "A job type")
    options = ["--type", "document", "--repo", remote.url, "--check", "test -f GUIDE"]
    return finish(host, *options, "--", "sh", "-ec", script)


def test_the_page_names_only_files_that_exist_or_that_it_creates():
    named = set(re.findall(r"``(\w+/[\w/.]+)``", PAGE))
    created = set(re.findall(r"Create ``(.+)``:", PAGE))
    assert {path for path in named if not (ROOT / path).exists()} == created


def test_the_new_job_type_is_prompted_verified_and_pushed(host, remote):
    job = document(host, remote, "cat > GUIDE")

    assert (job["state"], errors(job)) == ("succeeded", [None])
    assert job["attempts"][0]["evidence"]["verification"]["verdict"] == "passed"
    assert "for newcomers, and change no code. The subject: the prices" in remote.read(
        "work", "GUIDE"
    )


def test_a_retry_of_the_new_job_type_pushes_the_work_that_passed(host, remote):
    job = document(
        host, remote, "if [ $EXECUTOR_ATTEMPT = 1 ]; then touch DRAFT; else touch GUIDE; fi"
    )

    assert (job["state"], errors(job)) == ("succeeded", ["check_failed", None])
    assert "GUIDE" in remote.changed("work")


def test_a_retry_after_a_refused_push_pushes_without_running_the_worker_again(host, remote):
    remote.hook("pre-receive", "test -e refused-once || { touch refused-once; exit 1; }")
    if document(host, remote, "echo $EXECUTOR_ATTEMPT > GUIDE")["state"] != "succeeded":
        host.ctl("retry", "1")
        host.once()
    job = json.loads(host.ctl("show", "1", "--json").stdout)

    assert (job["state"], len(job["attempts"])) == ("succeeded", 2)
    assert remote.read("work", "GUIDE") == "1"


def test_the_new_agent_is_guarded_through_its_own_tools(host, make_remote):
    follow(host, "An agent")
    remote = make_remote({"SCRIBE.md": "Write in full sentences."})
    (program := host.folder / "tools/scribe").parent.mkdir()
    program.write_text(SCRIBE)
    program.chmod(0o755)
    host.env |= {"PATH": f"{program.parent}:{host.env['PATH']}", "SCRIBE_API_KEY": "made-up-key"}

    job = finish(host, "--repo", remote.url, "--agent", "scribe")

    assert job["state"] == "succeeded", host.log(1)
    report = json.loads(remote.read("work", "report.json"))
    statuses, reasons = zip(*report["answers"], strict=True)
    assert statuses == (2, 2, 2, 2, 0, 0)
    assert refusal.PUSH in reasons[0]
    assert all("is protected" in reason for reason in reasons[1:4])
    assert remote.changed("work") == {"made-by-terminal", "made-by-save", "report.json"}
    assert report["has_key"]
    assert "Write in full sentences." in report["prompt"]


def test_the_new_forge_gets_its_pull_request(host, gitea):
    follow(host, "A forge")
    host.configure(gitea.table(forge="forgejo"))

    job = finish(host, "--repo", "app", "--check", "true", "--", "touch", "new")

    assert job["state"] == "succeeded", host.log(1)
    [pull] = gitea.pulls()
    assert (pull["state"], pull["head"]["sha"]) == ("open", gitea.head("work"))


@pytest.mark.parametrize(
    ("site", "user"), [("codeberg.org", "oauth2"), ("github.com", "x-access-token")]
)
def test_a_forges_declaration_gives_its_host_and_gits_login(host, site, user):
    """Working these out makes no request."""
    follow(host, "A forge")
    (host.folder / "token").write_text("made-up")
    host.configure(f'[repos.app]\nurl = "https://{site}/o/n"\nforge_token_file = "token"')
    program = (
        "from executor.config.load import load_settings; "
        "from executor.config.home import Home; "
        "from executor.forge.logins import git_credentials; import json; s = load_settings(); "
        "print(json.dumps(git_credentials(s.repos['app'], Home(s.home))))"
    )
    login = filled_login(
        json.loads(host.run("python", "-c", program).stdout), f"https://{site}/o/n"
    )
    assert f"{login['username']}:{login['password']}" == f"{user}:made-up"
