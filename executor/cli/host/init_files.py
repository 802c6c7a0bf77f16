"""This module holds the text of the files that `executor init` writes, and adds to settings."""

import codecs
import json
import os
import re
from pathlib import Path

import tomlkit
from tomlkit.items import InlineTable

from executor.config.policy import Policy
from executor.model.job import Check

SETTINGS = """\
# This host's settings. Each line that is commented out shows an example.
# After a change, run `executor doctor`, and `executor-ctl reload` if a supervisor runs.

# Attempts at once. By default the number of CPUs.
# slots = 4

# Which jobs run in the sandbox: "agents" (the default), "all" or "off".
# sandbox = "all"

# Variables that jobs get from the supervisor, beside PATH, HOME, the locale and proxies.
# pass_env = ["JAVA_HOME"]

# Claude Code and Codex need no table. With one, you can cap what they spend, in dollars.
# [agents.claude]
# max_job_cost = 5
# max_daily_cost = 50

# Jobs name this repository with --repo. They start from its url, and push their branches there.
{repo}
# The agent of a job that names no worker. By default "claude".
# agent = "codex"

# With a token, jobs open pull requests. The forge is "github" or "gitea".
# forge = "github"
# forge_token_file = "forge.token"
"""

POLICY = """\
# How jobs set up and check this repository. It is read from the base branch, so commit it.

# Runs before the worker and before the checks. It may make only ignored or kept files.
setup = {setup}

# What stays warm between jobs and is never committed. Patterns are as in .gitignore.
keep = {keep}

# Formatters, run before the executor commits.
fix = []

# Paths that a worker may not change, such as ".github/".
protected = []

# A commit is pushed only if every check passes on it. The timeouts come out of the worker's time.
{checks}"""

# An empty list would say that the repository has no checks on purpose.
NO_CHECKS = """\
# [[checks]]
# name = "tests"
# run = "make test"
# timeout = "15m"
"""


def settings_text(name: str, url: str) -> str:
    """Returns a settings file that names one repository."""
    return SETTINGS.format(repo=repo_table(name, url))


def repo_table(name: str, url: str) -> str:
    """Returns the table by which the settings name a repository."""
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)
    return f"[repos.{key}]\nurl = {_toml(url)}\n"


def add_repo(file: Path, name: str, url: str) -> None:
    """Adds a repository to a settings file, and leaves every other line as it is."""
    # The file is changed in place, so it keeps its owner, its mode and any link to it.
    with file.open("r+b") as stream:
        before = stream.read()
        text = before.decode("utf-8-sig")
        document = tomlkit.parse(text)
        if isinstance(repos := document.get("repos"), InlineTable):  # No later table may extend it.
            repos[name] = tomlkit.inline_table().add("url", url)
            text = document.as_string()
        else:
            # tomlkit would put the table between the next one and the comment above that.
            added = ("\n" if text.endswith("\n") else "\n\n") + repo_table(name, url)
            text += added.replace("\n", "\r\n") if "\r\n" in text else added
        mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        after = mark + text.encode()
        try:
            # With the room taken first, a full disk cannot leave half a table.
            os.posix_fallocate(stream.fileno(), 0, len(after))
        except OSError:
            stream.truncate(len(before))
            raise
        stream.seek(0)
        stream.write(after)
        stream.truncate()


def policy_text(policy: Policy) -> str:
    """Returns a `.executor.toml` with the policy's setup, kept paths and checks."""
    checks = "\n".join(map(_check_table, policy.checks or ())) or NO_CHECKS
    return POLICY.format(setup=_list(policy.setup), keep=_list(policy.keep), checks=checks)


def _check_table(check: Check) -> str:
    lines = ["[[checks]]", f"name = {_toml(check.name)}", f"run = {_toml(check.run)}"]
    if check.timeout:
        minutes, seconds = divmod(check.timeout, 60)
        lines.append(f'timeout = "{check.timeout:g}s"' if seconds else f'timeout = "{minutes:g}m"')
    return "\n".join([*lines, ""])


def _list(items: list[str]) -> str:
    if len(line := f"[{', '.join(map(_toml, items))}]") <= 80:
        return line
    return "[\n" + "".join(f"    {_toml(item)},\n" for item in items) + "]"


def _toml(text: str) -> str:
    """Writes a string as JSON, which TOML can read as long as it has no surrogate pairs."""
    if '"' in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=False)
